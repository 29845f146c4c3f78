//! Reads apt's sources in either format, and writes their safe fields as one deb822 file.

use std::collections::BTreeMap;

use anyhow::Result;
use deb822_lossless::Deb822;

use super::resolver::{ExtraRepository, PackageResolver, is_plain_web};

/// A stanza's fields, by their names in lower case.
type Source = BTreeMap<String, String>;

/// The fields that are copied, besides the address and the suites. All others are dropped, such as `Trusted`, with which apt would
/// check no signature.
const KEPT: [&str; 3] = ["components", "architectures", "check-valid-until"];

/// One suite of one repository.
pub struct Suite {
    /// The name of the file that lists it, for messages.
    pub file: String,
    pub is_of_base: bool,
    pub url: String,
    pub name: String,
    /// The other fields of its stanza, as lines.
    fields: String,
}

impl Suite {
    pub fn stanza(&self) -> String {
        let Self {
            url, name, fields, ..
        } = self;
        format!("types: deb\nuris: {url}\nsuites: {name}\n{fields}\n")
    }
}

/// The suites of the base and of the spec that may be used.
pub fn suites(resolver: &PackageResolver) -> Result<Vec<Suite>> {
    let base = resolver.from.base;
    let mut suites = Vec::new();
    if resolver.from.settings.base_repositories {
        let mut files = vec!["/etc/apt/sources.list".into()];
        files.extend(base.entries("/etc/apt/sources.list.d")?);
        for file in files {
            let name = file.to_string_lossy();
            for source in parse(&name, &base.text(&file)?.unwrap_or_default()) {
                let place = format!("{name} in the base");
                suites.extend(suites_of(resolver, &place, &source, None)?);
            }
        }
    }
    for suite in &mut suites {
        suite.is_of_base = true;
    }
    for extra in resolver.extra_repositories(&["list", "sources"])? {
        let key = extra.key.as_ref().map(|path| path.display().to_string());
        let (name, sources) = match &extra.file {
            Some((name, text)) => (name.as_str(), parse(name, text)),
            None => ("osPackages.repositories", vec![of_settings(&extra)]),
        };
        if sources.is_empty() {
            return Err(resolver.fault(format!("{name} holds no `deb` source; correct it")));
        }
        for source in sources {
            suites.extend(suites_of(resolver, name, &source, key.clone())?);
        }
    }
    Ok(suites)
}

fn of_settings(ExtraRepository { settings, .. }: &ExtraRepository) -> Source {
    let suite = settings.suite.as_deref().unwrap_or("/");
    let components = match Vec::from_iter(settings.components.iter().map(|component| &**component))
    {
        none if none.is_empty() && !suite.ends_with('/') => "main".to_owned(),
        components => components.join(" "),
    };
    let url = settings.url.iter().map(|url| url.0.clone()).collect();
    let fields = [
        ("uris", url),
        ("suites", suite.to_owned()),
        ("components", components),
    ];
    fields.map(|(name, value)| (name.to_owned(), value)).into()
}

/// The enabled sources of binary packages. apt reads only files with these extensions.
fn parse(name: &str, text: &str) -> Vec<Source> {
    match name.to_lowercase().rsplit('.').next() {
        Some("list") => text.lines().filter_map(one_line).collect(),
        Some("sources") => {
            let is_used = |source: &Source| {
                let is_off = source
                    .get("enabled")
                    .is_some_and(|word| nodebake_core::values::switch(word) == Some(false));
                !is_off && words(source, "types").any(|kind| kind == "deb")
            };
            deb822(text).into_iter().filter(is_used).collect()
        }
        _ => Vec::new(),
    }
}

fn one_line(line: &str) -> Option<Source> {
    let (kind, rest) = line
        .split('#')
        .next()?
        .trim()
        .split_once(char::is_whitespace)?;
    let (options, rest) = match rest.trim_start().strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => ("", rest),
    };
    let options = options
        .split_whitespace()
        .filter_map(|option| option.split_once('='));
    let mut source = Source::from_iter(options.map(|(name, value)| {
        (
            if name == "arch" {
                "architectures"
            } else {
                name
            }
            .to_owned(),
            value.replace(',', " "),
        )
    }));
    let mut words = rest.split_whitespace();
    source.insert("uris".into(), words.next()?.into());
    source.insert("suites".into(), words.next()?.into());
    source.insert("components".into(), Vec::from_iter(words).join(" "));
    (kind == "deb").then_some(source)
}

fn deb822(text: &str) -> Vec<Source> {
    // apt takes a line of white space for an empty one.
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    let (file, _errors) = Deb822::from_str_relaxed(&lines.join("\n"));
    let field = |(name, value): (String, String)| {
        // A lone dot stands for an empty line, as in a key that is written out.
        let lines = value
            .lines()
            .map(|line| if line == "." { "" } else { line });
        (name.to_lowercase(), lines.collect::<Vec<_>>().join("\n"))
    };
    let stanzas = file.paragraphs();
    stanzas
        .map(|stanza| stanza.items().map(field).collect())
        .collect()
}

fn words<'a>(source: &'a Source, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    source
        .get(field)
        .into_iter()
        .flat_map(|value| value.split_whitespace())
}

/// Returns each suite of the source at each usable URL. `key` replaces the source's own keys.
fn suites_of(
    resolver: &PackageResolver,
    file: &str,
    source: &Source,
    key: Option<String>,
) -> Result<Vec<Suite>> {
    let mut urls = Vec::new();
    for url in words(source, "uris") {
        let list = url
            .strip_prefix("mirror+file:")
            .map(|path| resolver.from.base.text(path));
        let list = list
            .transpose()?
            .flatten()
            .unwrap_or_else(|| url.to_owned());
        let mut candidates = list
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        match candidates.find(|url| is_plain_web(url)) {
            Some(url) => urls.push(resolver.mirror(url)),
            None => resolver.report_skipped(file),
        }
    }
    if urls.is_empty() {
        return Ok(Vec::new());
    }
    let keys = key.map_or_else(|| keys(resolver, source), Ok)?;
    let kept = KEPT.map(|field| (field, Vec::from_iter(words(source, field)).join(" ")));
    let fields = [("signed-by", keys)].into_iter().chain(kept);
    let lines = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}: {value}\n"));
    let fields: String = lines.collect();
    let mut suites = Vec::new();
    for url in urls {
        suites.extend(words(source, "suites").map(|name| Suite {
            file: file.to_owned(),
            is_of_base: false,
            url: url.clone(),
            name: name.to_owned(),
            fields: fields.clone(),
        }));
    }
    Ok(suites)
}

/// Returns the new value of `Signed-By`, with its keys copied to the private folder. The source's
/// value is either an inline key, or a list of fingerprints and of paths in the base.
fn keys(resolver: &PackageResolver, source: &Source) -> Result<String> {
    let value = source.get("signed-by").map_or("", |value| value.trim());
    if value.starts_with("-----BEGIN") {
        return Ok(resolver
            .key(format!("{value}\n").as_bytes())?
            .display()
            .to_string());
    }
    let key = |word: &str| match word
        .trim_end_matches('!')
        .chars()
        .all(|c| c.is_ascii_hexdigit())
    {
        true => Ok(word.to_owned()),
        false => Ok(resolver.key_of_base(word)?.display().to_string()),
    };
    let words = value
        .split([',', ' ', '\t', '\n'])
        .filter(|word| !word.is_empty());
    Ok(words.map(key).collect::<Result<Vec<_>>>()?.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stanzas_are_read_as_people_write_them() {
        let text = "# A comment.\r\nTYPES: deb\r\nURIs: https://a.example/debian#main\n# Suites: old\nSuites: one\n two\n \t\n\n\
            Types:deb deb-src\nSigned-By:\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n  mQ==\n\t-----END PGP PUBLIC KEY BLOCK-----\n\n\
            Types: deb\nEnabled: no";
        let sources = parse("a.sources", text);
        assert_eq!(sources.len(), 2);
        assert_eq!(sources[0]["uris"], "https://a.example/debian#main");
        assert_eq!(
            words(&sources[0], "suites").collect::<Vec<_>>(),
            ["one", "two"]
        );
        let key =
            "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nmQ==\n-----END PGP PUBLIC KEY BLOCK-----";
        assert_eq!(sources[1]["signed-by"].trim(), key);
    }
}
