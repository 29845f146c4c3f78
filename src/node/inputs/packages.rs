//! Reads the .deb and .rpm files that the spec's `packages` lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::plan::HostFile;
use nodebake_core::platform::{OsFamily, keywords};
use nodebake_core::read_once::ReadOnce;

use super::host::{file_name, files_at, unreadable};
use crate::node::Node;
use crate::release::Version;

keywords! { PackageKind { Deb = ".deb", Rpm = ".rpm" } }

pub struct Package {
    pub file: HostFile,
    pub kind: PackageKind,
}

impl Package {
    /// Whether the file is named `NAME_VERSION…`, `NAME-VERSION…`, or just `NAME.deb` or
    /// `NAME.rpm`.
    pub fn is_named(&self, name: &str) -> bool {
        let file = file_name(&self.file.path);
        let rest = file.strip_prefix(name);
        let version = rest.and_then(|rest| rest.strip_prefix(['_', '-']));
        // The kind prints as its file extension.
        rest == Some(&self.kind.to_string())
            || version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
    }

    /// Returns what follows `name` and its separator in the file's name: usually the version, the
    /// architecture and the extension.
    pub fn version(&self, name: &str) -> String {
        file_name(&self.file.path)
            .chars()
            .skip(name.len() + 1)
            .collect()
    }

    /// Whether the file's name has this version.
    pub fn is_of(&self, version: &Version) -> bool {
        let (major, minor, patch) = version.triple();
        let wanted = format!("{major}.{minor}.{patch}");
        let file = file_name(&self.file.path);
        file.split(['_', '-', '~', '+']).any(|part| part == wanted)
    }
}

impl PackageKind {
    /// Whether a base of this family can install the package. An unknown family accepts both kinds.
    pub fn suits(self, family: OsFamily) -> bool {
        !matches!(
            (self, family),
            (Self::Deb, OsFamily::Redhat) | (Self::Rpm, OsFamily::Debian)
        )
    }
}

/// Reads each package once, however often it is named.
pub fn read(node: &Node, cache: &ReadOnce<PathBuf, Package>) -> Result<Vec<Arc<Package>>> {
    let mut packages = BTreeMap::new();
    for (index, path) in node.spec.packages.iter().enumerate() {
        let spec_location = node.place(&["packages", &index.to_string()]);
        let path = node.cluster.spec.host_path(path);
        let files = files_at(&path, &[".deb", ".rpm"], &spec_location)?;
        if files.is_empty() {
            refuse!(
                "{spec_location}: {} holds no .deb or .rpm file; put them directly in it",
                path.display()
            );
        }
        for file in files {
            let real = file.canonicalize();
            let real = real.map_err(|error| unreadable(&spec_location, &file, &error))?;
            // The real path finds duplicates. The package keeps the given path, as its file name
            // matters.
            packages.insert(
                real,
                cache.get(file, |file| identify_package(file, &spec_location))?,
            );
        }
    }
    Ok(packages.into_values().collect())
}

/// Tells a .deb from an .rpm by the file's first bytes.
fn identify_package(path: &Path, spec_location: &str) -> Result<Package> {
    let failed = |error| unreadable(spec_location, path, &error);
    let metadata = path.metadata().map_err(failed)?;
    let mut magic = Vec::new();
    if metadata.is_file() {
        let read = File::open(path).and_then(|file| file.take(32).read_to_end(&mut magic));
        read.map_err(failed)?;
    }
    let kinds: [(&[u8], _); 2] = [
        (b"!<arch>\ndebian-binary", PackageKind::Deb),
        (b"\xed\xab\xee\xdb", PackageKind::Rpm),
    ];
    let kind = kinds.iter().find(|(start, _)| magic.starts_with(start));
    let (_, kind) = kind.ok_or_else(|| {
        bad_input!(
            "{spec_location}: {} is not a .deb or .rpm package; download it again",
            path.display()
        )
    })?;
    Ok(Package {
        file: HostFile::new(path, &metadata),
        kind: *kind,
    })
}
