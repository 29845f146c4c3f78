//! Asks apt which files to install.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::facts::packages::DPKG_STATUS;
use nodebake_core::plan::{PackageFile, PackageSet};
use nodebake_core::tool::ToolOutput;

use super::apt_sources::{self, Suite};
use super::choosing::{self, Manager};
use super::resolver::PackageResolver;

const OPTIONS: [(&str, &str); 9] = [
    ("APT::Install-Recommends", "false"),
    // A name with a `.` or `+` is otherwise tried as a regular expression.
    ("APT::Cmd::Pattern-Only", "true"),
    // Which updates are held back would depend on this machine's ID.
    ("APT::Get::Always-Include-Phased-Updates", "true"),
    ("APT::Update::Error-Mode", "any"),
    // apt's own user cannot enter the folder.
    ("APT::Sandbox::User", "root"),
    ("Acquire::ForceHash", "SHA256"),
    ("Acquire::Languages", "none"),
    ("Acquire::Retries", "2"),
    ("Debug::NoLocking", "true"),
];

/// Phrases in apt's output that indicate a missing or invalid signature.
const BAD_SIGNATURE: [&str; 5] = ["NO_PUBKEY", "BADSIG", "KEYSIG", "not signed", "signature"];

struct Apt<'a> {
    resolver: &'a PackageResolver<'a>,
    config: PathBuf,
}

pub fn choose(resolver: &PackageResolver) -> Result<PackageSet> {
    let apt = Apt::set_up(resolver)?;
    let removed = apt.remove()?;
    choosing::answer(resolver, removed, || apt.update().map(|()| apt))
}

impl Manager for Apt<'_> {
    fn files_for(&self, names: &BTreeSet<String>) -> Result<Vec<PackageFile>> {
        let verb: &[_] = if self.resolver.request.upgrade {
            &["upgrade", "--with-new-pkgs"]
        } else {
            &["install"]
        };
        let wanted: Vec<_> = names.iter().map(String::as_str).collect();
        let output = self.print_uris(verb, &wanted)?;
        let output = output.or_else(|output| Err(self.explain_install(names, &output)?))?;
        let lines = output.lines().filter(|line| line.starts_with('\''));
        lines.map(|line| self.file(line)).collect()
    }

    fn can_install(&self, name: &str) -> Result<bool> {
        Ok(self.print_uris(&["install"], &[name])?.is_ok())
    }
}

/// Whether the `output` of an update shows that the server has no such suite.
fn is_missing(suite: &Suite, output: &str) -> bool {
    let name = if suite.name == "/" { "" } else { &suite.name };
    let ending = format!(" {} {name} Release", suite.url.trim_end_matches('/'));
    let mut pairs = output.lines().zip(output.lines().skip(1));
    pairs.any(|(line, cause)| {
        let status = cause.split_whitespace().next();
        line.starts_with("Err:") && line.ends_with(&ending) && matches!(status, Some("404" | "410"))
    })
}

impl<'a> Apt<'a> {
    /// Sets `Dir`, so that apt reads neither this machine's settings nor the base's. Either could
    /// make apt run commands.
    fn set_up(resolver: &'a PackageResolver) -> Result<Self> {
        let base = resolver.from.base;
        let arch = resolver.from.arch;
        for file in [DPKG_STATUS, "/etc/apt/trusted.gpg", "/etc/apt/preferences"] {
            if let Some(bytes) = base.bytes(file)? {
                resolver.write(file, bytes)?;
            }
        }
        for dir in ["/etc/apt/trusted.gpg.d", "/etc/apt/preferences.d"] {
            resolver.copy_files(dir, dir)?;
        }
        for dir in [
            "etc/apt/apt.conf.d",
            "etc/apt/sources.list.d",
            "var/lib/apt/lists/partial",
            "var/cache/apt/archives/partial",
        ] {
            resolver.folder(dir)?;
        }
        let own = [
            ("Dir", resolver.path("")?.display().to_string()),
            (
                "Dir::State::status",
                resolver.path(DPKG_STATUS)?.display().to_string(),
            ),
            (
                "Acquire::https::CAInfo",
                resolver.certificates()?.display().to_string(),
            ),
            ("APT::Architecture", arch.to_string()),
            ("APT::Architectures::", arch.to_string()),
        ];
        let options = own
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .chain(OPTIONS);
        let config: String = options
            .map(|(name, value)| format!("{name} \"{value}\";\n"))
            .collect();
        Ok(Self {
            resolver,
            config: resolver.write("apt.conf", config)?,
        })
    }

    /// Takes the request's packages, and those that depend on them, out of the copy of the base's
    /// database, and returns their names. apt has no sources yet, so it can replace nothing.
    fn remove(&self) -> Result<BTreeSet<String>> {
        let resolver = self.resolver;
        if resolver.request.remove.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut words = vec!["remove", "--simulate", "--yes", "--quiet", "--"];
        words.extend(resolver.request.remove.iter().map(String::as_str));
        let output = match self.run("apt-get", &words)? {
            Ok(output) if !output.contains("essential packages will be removed") => output,
            Ok(output) | Err(output) => return Err(resolver.cannot_remove(&output)),
        };
        let removed: BTreeSet<_> = (output.lines())
            .filter_map(|line| line.strip_prefix("Remv ")?.split(' ').next())
            .map(String::from)
            .collect();
        let status = resolver.from.base.text(DPKG_STATUS)?.unwrap_or_default();
        let is_kept = |stanza: &&str| {
            let name = stanza
                .lines()
                .find_map(|line| line.strip_prefix("Package:"));
            name.is_none_or(|name| !removed.contains(name.trim()))
        };
        let kept: Vec<_> = status.split("\n\n").filter(is_kept).collect();
        resolver.write(DPKG_STATUS, kept.join("\n\n"))?;
        Ok(removed)
    }

    /// Reads the repositories. A suite of the base that its server has retired is passed over, unless
    /// that leaves none of the base's, which rather means that a mirror's address is wrong.
    fn update(&self) -> Result<()> {
        let suites = apt_sources::suites(self.resolver)?;
        if suites.is_empty() {
            return Err(self.resolver.no_repository());
        }
        let Err(output) = self.update_from(&suites)? else {
            return Ok(());
        };
        let (missing, kept): (Vec<_>, Vec<_>) =
            (suites.into_iter()).partition(|suite| is_missing(suite, &output));
        if missing.is_empty() {
            return Err(self.explain_update(&output));
        }
        let has_rest = kept.iter().any(|suite| suite.is_of_base);
        if let Some(suite) = missing.iter().find(|suite| !suite.is_of_base || !has_rest) {
            return Err(self.resolver.fault(format!(
                "{}: the server does not have the suite {}; correct the address or the suite, or name a mirror that has it in artifacts.mirrors.packages{}",
                suite.file,
                suite.name,
                self.resolver.quoted(&output)
            )));
        }
        for suite in &missing {
            self.resolver.report_retired(&suite.file, &suite.name);
        }
        let outcome = self.update_from(&kept)?;
        outcome
            .map(drop)
            .map_err(|output| self.explain_update(&output))
    }

    fn update_from(&self, suites: &[Suite]) -> Result<ToolOutput> {
        let sources: String = suites.iter().map(Suite::stanza).collect();
        (self.resolver).write("etc/apt/sources.list.d/all.sources", sources)?;
        self.run("apt-get", &["update", "--quiet"])
    }

    fn print_uris(&self, verb: &[&str], names: &[&str]) -> Result<ToolOutput> {
        let flags = [
            "--yes",
            "--quiet",
            "--print-uris",
            "--no-remove",
            "--allow-downgrades",
            "--",
        ];
        self.run("apt-get", &[verb, &flags, names].concat())
    }

    fn run(&self, program: &str, words: &[&str]) -> Result<ToolOutput> {
        let mut command = Command::new(program);
        self.resolver
            .run(command.args(words), &[("APT_CONFIG", &self.config)])
    }

    /// Parses a line such as `'URL' NAME_VERSION_ARCH.deb SIZE SHA256:HEX`.
    fn file(&self, line: &str) -> Result<PackageFile> {
        let read = || {
            let [url, file, size, digest] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let [name, version, _] = file.split('_').collect::<Vec<_>>().try_into().ok()?;
            Some(PackageFile {
                name: name.to_owned(),
                version: version.replace("%3a", ":"),
                url: url.trim_matches('\'').to_owned(),
                size: size.parse().ok()?,
                digest: digest.strip_prefix("SHA256:")?.parse().ok()?,
            })
        };
        let file = read().with_context(|| format!("apt gave no SHA-256 for a package: {line}"))?;
        Ok(PackageFile {
            url: self.resolver.upstream_url(&file.url)?,
            ..file
        })
    }

    fn explain_update(&self, output: &str) -> anyhow::Error {
        let resolver = self.resolver;
        if output.contains("is expired") || output.contains("not valid yet") {
            resolver.fault(format!(
                "a repository's Release file has expired, or is not valid yet; check this machine's clock, or name a current mirror in artifacts.mirrors.packages{}",
                resolver.quoted(output)
            ))
        } else if BAD_SIGNATURE.iter().any(|words| output.contains(words)) {
            resolver.bad_signature(output)
        } else {
            resolver.unreachable(output)
        }
    }

    fn explain_install(&self, names: &BTreeSet<String>, output: &str) -> Result<anyhow::Error> {
        let is_unknown = |wanted: &&String| {
            let (name, version) = wanted.split_once('=').unwrap_or((wanted, ""));
            let complaints = [
                format!("E: Unable to locate package {name}"),
                format!("E: Package '{name}' has no installation candidate"),
                format!("E: Version '{version}' for '{name}' was not found"),
            ];
            output
                .lines()
                .any(|line| complaints.iter().any(|complaint| complaint == line))
        };
        Ok(match names.iter().find(is_unknown) {
            Some(wanted) => {
                let known = self.run("apt-cache", &["pkgnames"])?.unwrap_or_default();
                self.resolver.unknown(wanted, &known)
            }
            None => self.resolver.conflict(output),
        })
    }
}
