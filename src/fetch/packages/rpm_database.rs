//! A copy of the base's rpm database, and what this machine's rpm can tell from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::facts::packages::rpm;
use nodebake_core::tool::ToolOutput;

use super::resolver::PackageResolver;

pub struct RpmDatabase<'a> {
    resolver: &'a PackageResolver<'a>,
    /// The folder that dnf and rpm take for the root of the system.
    pub root: PathBuf,
    /// The database's folder, as seen from `root`.
    inner_path: String,
}

/// dnf must be root even to download, and root in a user namespace is enough.
pub fn as_root(program: &str) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", program]);
    command
}

impl<'a> RpmDatabase<'a> {
    /// Copies the base's database to where this machine's rpm looks for it.
    pub fn copy(resolver: &'a PackageResolver) -> Result<Self> {
        let dir = resolver.run(Command::new("rpm").args(["--eval", "%{_dbpath}"]), &[])?;
        let dir =
            dir.map_err(|output| anyhow!("rpm did not report the path of its database: {output}"))?;
        let inner_path = dir.trim().to_owned();
        let folder = resolver.folder(&format!("root{inner_path}"))?;
        rpm::copy_database(resolver.from.base, &folder)?;
        Ok(Self {
            resolver,
            root: resolver.folder("root")?,
            inner_path,
        })
    }

    /// Runs `rpm` or `rpmkeys` on the copy, for work that changes no installed file.
    fn run(&self, program: &str, words: &[&str]) -> Result<ToolOutput> {
        let mut command = Command::new(program);
        command.arg(format!(
            "--dbpath={}{}",
            self.root.display(),
            self.inner_path
        ));
        self.resolver.run(command.args(words), &[])
    }

    /// The version with which an installed package provides `name`, or else that package's own.
    pub fn provided_version(&self, name: &str) -> Result<Option<String>> {
        let format = "--queryformat=[%{PROVIDENAME}=%{PROVIDEVERSION}\n]=%{VERSION}\n";
        let Ok(output) = self.run("rpm", &["--query", format, "--whatprovides", name])? else {
            return Ok(None);
        };
        let pairs = output.lines().filter_map(|line| line.split_once('='));
        let mut versions =
            pairs.filter(|(own, version)| [name, ""].contains(own) && !version.is_empty());
        Ok(versions.next().map(|(_, version)| version.to_owned()))
    }

    /// Takes the request's packages, and those that depend on them, out of the copy, and returns
    /// their names.
    pub fn remove(&self) -> Result<BTreeSet<String>> {
        let mut removed = self.resolver.request.remove.clone();
        if removed.is_empty() {
            return Ok(removed);
        }
        while let Err(output) = self.forget(&removed)? {
            let dependents = (output.lines())
                .filter_map(|line| line.split_once(" is needed by (installed) "))
                .filter_map(|(_, package)| package.rsplitn(3, '-').nth(2));
            let known = removed.len();
            removed.extend(dependents.map(String::from));
            if removed.len() == known {
                return Err(self.resolver.cannot_remove(&output));
            }
        }
        Ok(removed)
    }

    /// Erases the packages from the copy alone, and runs none of their scripts. rpm changes nothing
    /// if another package needs one of them.
    fn forget(&self, names: &BTreeSet<String>) -> Result<ToolOutput> {
        let mut command = as_root("rpm");
        command.arg("--root").arg(&self.root);
        command.args(["--dbpath", &self.inner_path, "--erase", "--allmatches"]);
        command.args([
            "--justdb",
            "--noscripts",
            "--notriggers",
            "--noplugins",
            "--",
        ]);
        self.resolver.run(command.args(names), &[])
    }

    /// Adds every key in `bytes` to those that the base trusts. An `Err` inside is rpm's complaint.
    pub fn trust(&self, bytes: &[u8]) -> Result<ToolOutput> {
        let mut path = self.resolver.key(bytes)?;
        if path.extension().is_some_and(|extension| extension == "gpg") {
            path = self.resolver.key(armoured(bytes).as_bytes())?;
        }
        self.run("rpmkeys", &["--import", &path.to_string_lossy()])
    }

    /// Returns the names of the files that no trusted key has signed.
    pub fn unsigned(&self, files: &[PathBuf]) -> Result<Vec<String>> {
        // By default, rpm passes a file that has no signature at all.
        let mut words = vec![
            "--define=_pkgverify_level all",
            "--define=_pkgverify_flags 0",
            "--checksig",
        ];
        words.extend(files.iter().filter_map(|file| file.to_str()));
        let (Ok(output) | Err(output)) = self.run("rpmkeys", &words)?;
        let passed: BTreeSet<_> = (output.lines())
            .filter_map(|line| line.strip_suffix(": digests signatures OK"))
            .map(Path::new)
            .collect();
        let failed = files.iter().filter(|file| !passed.contains(file.as_path()));
        let names = failed.map(|file| file.file_name().unwrap_or_default().to_string_lossy());
        Ok(names.map(String::from).collect())
    }
}

/// Gives binary OpenPGP keys the ASCII armour of RFC 4880, without which rpm does not read them.
fn armoured(bytes: &[u8]) -> String {
    const LINE_BYTES: usize = 48;
    const CRC_START: u32 = 0xb7_04ce;
    const CRC_POLYNOMIAL: u32 = 0x186_4cfb;
    let mut crc = CRC_START;
    for byte in bytes {
        crc ^= u32::from(*byte) << 16;
        for _ in 0..8 {
            crc <<= 1;
            if crc & (1 << 24) != 0 {
                crc ^= CRC_POLYNOMIAL;
            }
        }
    }
    let lines = bytes
        .chunks(LINE_BYTES)
        .map(|chunk| BASE64_STANDARD.encode(chunk) + "\n");
    format!(
        "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{}={}\n-----END PGP PUBLIC KEY BLOCK-----\n",
        lines.collect::<String>(),
        BASE64_STANDARD.encode(&crc.to_be_bytes()[1..])
    )
}
