//! Reads `.repo` files, and writes their safe fields as one file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use configparser::ini::Ini;

use super::dnf_variables::Variables;
use super::resolver::{PackageResolver, is_plain_web};

type Repo = BTreeMap<String, String>;

/// The folders in which the base's dnf finds repositories. Only dnf 5 reads the last.
const FOLDERS: [&str; 3] = [
    "/etc/yum.repos.d",
    "/etc/distro.repos.d",
    "/usr/share/dnf5/repos.d",
];

/// A repository that dnf is given.
pub struct Section {
    pub id: String,
    /// The URLs of its keys. A `file:` URL names a copy in the private folder.
    pub keys: Vec<String>,
    lines: String,
}

impl Section {
    pub fn text(&self) -> String {
        format!("[{}]\n{}\n", self.id, self.lines)
    }
}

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

/// Returns every repository to use.
pub fn sections(resolver: &PackageResolver, variables: &Variables) -> Result<Vec<Section>> {
    let base = resolver.from.base;
    let mut files = Vec::new();
    let mut paths = Vec::new();
    for folder in FOLDERS {
        paths.extend(base.entries(folder)?);
    }
    for file in paths {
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
    let mut sections = Vec::new();
    for RepoFile { name, text, key } in files {
        for (id, repo) in parse(resolver, &name, &variables.expand(&text))? {
            let key = key
                .as_ref()
                .map(|path| format!("file://{}", path.display()));
            let id = id.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let id = format!("{id}-{}", sections.len());
            sections.extend(section(resolver, &name, id, &repo, key)?);
        }
    }
    Ok(sections)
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

/// Returns a repository's section, or `None` if it has no address that may be used. `key` replaces
/// the repository's own keys.
fn section(
    resolver: &PackageResolver,
    file: &str,
    id: String,
    repo: &Repo,
    key: Option<String>,
) -> Result<Option<Section>> {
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
        // Only some versions of dnf check what they merely download, so nodebake checks each file.
        ("gpgcheck", "0".into()),
    ]
    .into_iter()
    .chain(kept);
    let lines = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}={value}\n"));
    let lines = lines.collect();
    Ok(Some(Section { id, keys, lines }))
}
