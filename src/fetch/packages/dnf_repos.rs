//! Reads `.repo` files, and writes their safe fields as one file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use configparser::ini::Ini;
use regex::{Captures, Regex};

use super::resolver::{PackageResolver, is_plain_web};

type Repo = BTreeMap<String, String>;

/// A `.repo` file of the base or of the spec.
struct RepoFile {
    /// The name that messages use.
    name: String,
    text: String,
    /// The spec's key, which replaces those that the file names.
    key: Option<PathBuf>,
}

/// These fields are kept. All others are dropped, such as `gpgcheck` and those that name files.
const KEPT: [&str; 7] = [
    "repo_gpgcheck",
    "priority",
    "cost",
    "exclude",
    "excludepkgs",
    "includepkgs",
    "module_hotfixes",
];

/// Returns the text of one `.repo` file with every repository to use. `variables` has `releasever`
/// and `basearch`.
pub fn rewritten(
    resolver: &PackageResolver,
    mut variables: BTreeMap<String, String>,
) -> Result<String> {
    let base = resolver.from.base;
    for file in [
        base.entries("/etc/yum/vars")?,
        base.entries("/etc/dnf/vars")?,
    ]
    .concat()
    {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let text = base.text(&file)?.unwrap_or_default();
        variables.insert(name.into(), text.lines().next().unwrap_or_default().into());
    }
    let mut files = Vec::new();
    for file in base.entries("/etc/yum.repos.d")? {
        if resolver.from.settings.base_repositories
            && file
                .extension()
                .is_some_and(|extension| extension == "repo")
        {
            let name = format!("{} in the base", file.display());
            let text = base.text(&file)?.unwrap_or_default();
            files.push(RepoFile {
                name,
                text,
                key: None,
            });
        }
    }
    for extra in resolver.extra_repositories(&["repo"])? {
        let url = extra
            .settings
            .url
            .iter()
            .map(|url| format!("[extra]\nbaseurl={url}\n"));
        let (name, text) = extra
            .file
            .unwrap_or(("osPackages.repositories".into(), url.collect()));
        files.push(RepoFile {
            name,
            text,
            key: extra.key,
        });
    }
    let variable = Regex::new(r"\$\{?(\w+)\}?")?;
    let mut sections = Vec::new();
    for RepoFile { name, text, key } in files {
        let text = variable.replace_all(&text, |found: &Captures| {
            variables.get(&found[1]).cloned().unwrap_or_default()
        });
        for (id, repo) in parse(resolver, &name, &text)? {
            let key = key
                .as_ref()
                .map(|path| format!("file://{}", path.display()));
            let id = id.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let lines = section(resolver, &name, &repo, key)?;
            sections.extend(lines.map(|lines| format!("[{id}-{}]\n{lines}", sections.len())));
        }
    }
    Ok(sections.join("\n"))
}

/// Returns the enabled repositories of one file, by their IDs.
fn parse(resolver: &PackageResolver, name: &str, text: &str) -> Result<BTreeMap<String, Repo>> {
    // Rocky and AlmaLinux have their own address in a comment, beside a list of mirrors.
    let lines = text.lines().map(|line| {
        let bare = line.trim_start_matches(['#', ' ']);
        let url = bare.strip_prefix("baseurl=");
        if url.is_some_and(|url| resolver.has_mirror(url)) {
            bare
        } else {
            line
        }
    });
    let mut ini = Ini::new();
    ini.set_multiline(true);
    let sections = ini.read(lines.collect::<Vec<_>>().join("\n"));
    let sections =
        sections.map_err(|cause| resolver.fault(format!("{name} is not a .repo file: {cause}")))?;
    let repos = sections.into_iter().map(|(id, fields)| {
        let with_values = fields
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        (id, with_values.collect::<Repo>())
    });
    let is_enabled = |repo: &Repo| {
        repo.get("enabled")
            .is_none_or(|value| nodebake_core::values::switch(value) != Some(false))
    };
    Ok(repos.filter(|(_, repo)| is_enabled(repo)).collect())
}

/// Returns a repository's lines, or `None` if it has no address that may be used. `key` replaces
/// the repository's own keys.
fn section(
    resolver: &PackageResolver,
    file: &str,
    repo: &Repo,
    key: Option<String>,
) -> Result<Option<String>> {
    let words = |field: &str| {
        let words = repo
            .get(field)
            .into_iter()
            .flat_map(|value| value.split([',', ' ', '\t', '\n']));
        words.filter(|word| !word.is_empty()).collect::<Vec<_>>()
    };
    let first = |field| words(field).into_iter().find(|url| is_plain_web(url));
    let list = ["metalink", "mirrorlist"]
        .into_iter()
        .find_map(|field| Some((field, first(field)?.to_owned())));
    let address = match (first("baseurl"), list) {
        (Some(url), _) => ("baseurl", resolver.mirror(url)),
        (None, Some(list)) => list,
        (None, None) => {
            resolver.report_skipped(file);
            return Ok(None);
        }
    };
    let mut keys: Vec<_> = key.clone().into_iter().collect();
    for url in words("gpgkey").into_iter().filter(|_| key.is_none()) {
        match url.strip_prefix("file:") {
            Some(path) => keys.push(format!("file://{}", resolver.key_of_base(path)?.display())),
            None => keys.extend(is_plain_web(url).then(|| resolver.mirror(url))),
        }
    }
    let kept = KEPT.map(|field| (field, words(field).join(" ")));
    let fields = [
        address,
        ("gpgkey", keys.join(" ")),
        ("gpgcheck", "1".into()),
    ]
    .into_iter()
    .chain(kept);
    let lines = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}={value}\n"));
    Ok(Some(lines.collect()))
}
