//! Asks apt which files to install.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::facts::packages::DPKG_STATUS;
use nodebake_core::plan::PackageFile;
use nodebake_core::tool::ToolOutput;

use super::apt_sources;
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
const BAD_SIGNATURE: [&str; 6] = [
    "NO_PUBKEY",
    "BADSIG",
    "KEYSIG",
    "not signed",
    "signature",
    "not have a Release file",
];

struct Apt<'a> {
    resolver: &'a PackageResolver<'a>,
    config: PathBuf,
}

pub fn choose(resolver: &PackageResolver) -> Result<Vec<PackageFile>> {
    let apt = Apt::set_up(resolver)?;
    apt.run("apt-get", &["update", "-qq"])?
        .map_err(|output| apt.explain_update(&output))?;
    let verb: &[_] = if resolver.request.upgrade {
        &["upgrade", "--with-new-pkgs"]
    } else {
        &["install"]
    };
    let names: Vec<_> = resolver.names_and_holds().collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let flags = [
        "--yes",
        "--quiet",
        "--print-uris",
        "--no-remove",
        "--allow-downgrades",
        "--",
    ];
    let words = [verb, &flags, &names].concat();
    let output = apt.run("apt-get", &words)?;
    let output = output.or_else(|output| Err(apt.explain_install(&output)?))?;
    let lines = output.lines().filter(|line| line.starts_with('\''));
    lines.map(|line| apt.file(line)).collect()
}

impl<'a> Apt<'a> {
    /// Sets `Dir`, so that apt reads neither this machine's settings nor the base's. Either could
    /// make apt run commands.
    fn set_up(resolver: &'a PackageResolver) -> Result<Self> {
        let base = resolver.from.base;
        let arch = resolver.from.arch;
        let sources = apt_sources::rewritten(resolver)?;
        if sources.is_empty() {
            return Err(resolver.fault(
                "the base names no repository that can be used; add one under `repositories`",
            ));
        }
        resolver.write("etc/apt/sources.list.d/all.sources", sources)?;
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

    fn explain_install(&self, output: &str) -> Result<anyhow::Error> {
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
        Ok(
            match self.resolver.request.install.iter().find(is_unknown) {
                Some(wanted) => {
                    let known = self.run("apt-cache", &["pkgnames"])?.unwrap_or_default();
                    self.resolver.unknown(wanted, &known)
                }
                None => self.resolver.conflict(output),
            },
        )
    }
}
