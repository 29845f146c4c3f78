//! The binaries and container images that steps place, found before any step runs.

mod archive;
mod program;
mod reference;
mod user_files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use archive::ImageArchive;
pub use reference::normalize;
pub use user_files::{Source, UserFiles};

use crate::error::bad_input;
use crate::node::Node;
use crate::plan::HostFile;
use program::Program;

/// How far to go in finding artifacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Read nothing. Every binary is a stand-in.
    NamesOnly,
    /// Read what the spec names. What it does not name is a stand-in.
    Local,
    /// Find everything, or fail.
    Complete,
}

pub struct Artifacts {
    lookup: Lookup,
    binaries: Option<Folder>,
    /// `None` when the spec names no images.
    pub archives: Option<Vec<ImageArchive>>,
}

struct Folder {
    path: PathBuf,
    /// Where the spec names it.
    place: String,
    programs: BTreeMap<String, Program>,
}

impl Artifacts {
    /// The result serves every node of the same platform and Kubernetes version.
    pub fn find(node: &Node, lookup: Lookup) -> Result<Self> {
        if lookup == Lookup::NamesOnly {
            return Ok(Self {
                lookup,
                binaries: None,
                archives: None,
            });
        }
        let spec = &node.cluster.spec;
        let platform = format!("{}/{}", node.spec.os, node.arch);
        let own = spec.artifacts.for_platform(node.spec.os, node.arch);
        let binaries = own.and_then(|own| own.binaries.as_ref());
        let images = own.and_then(|own| own.images.as_ref());
        let place = |is_own: bool, key| match is_own {
            true => spec.place(&["artifacts", &platform, key]),
            false => spec.place(&["artifacts", key]),
        };
        let host_path = |path: &PathBuf| {
            spec.host_path(
                path.to_string_lossy()
                    .replace("{version}", &node.version.to_string()),
            )
        };

        let binaries_place = place(binaries.is_some(), "binaries");
        let binaries = binaries.or(spec.artifacts.binaries.as_ref()).map(host_path);
        let images_place = place(images.is_some(), "images");
        let images = images.or(spec.artifacts.images.as_ref());
        Ok(Self {
            lookup,
            binaries: binaries
                .map(|path| Folder::read(path, binaries_place))
                .transpose()?,
            archives: images
                .map(|paths| archives(paths.iter().map(host_path), &images_place, node))
                .transpose()?,
        })
    }

    /// A program that the node cannot do without.
    pub fn binary(&self, node: &Node, name: &str) -> Result<HostFile> {
        match (self.optional_binary(node, name)?, &self.binaries) {
            (Some(file), _) => Ok(file),
            (None, Some(Folder { path, place, .. })) => Err(bad_input!(
                "{place}: {} has no `{name}`; put it there, or leave binaries out with --skip-tags artifacts",
                path.display()
            )),
            (None, None) if self.lookup == Lookup::Complete => Err(node.cluster.spec.fault(
                &["artifacts", "binaries"],
                format!("node {} needs `{name}`; name a folder that holds it, or leave binaries out with --skip-tags artifacts", node.name),
            )),
            (None, None) => Ok(HostFile { path: name.into(), size: 0 }),
        }
    }

    pub fn optional_binary(&self, node: &Node, name: &str) -> Result<Option<HostFile>> {
        let Some(folder) = &self.binaries else {
            return Ok(None);
        };
        let program = folder.programs.get(name);
        let file = program
            .map(|program| program.for_platform(node.spec.os, node.arch))
            .transpose();
        file.map_err(|cause| bad_input!("{}: {cause}", folder.place))
    }
}

impl Folder {
    fn read(path: PathBuf, place: String) -> Result<Self> {
        let files = files_in(&path).map_err(|error| unreadable(&place, &path, &error))?;
        let mut programs = BTreeMap::new();
        for file in files {
            let program =
                Program::read(&file).map_err(|error| unreadable(&place, &file, &error))?;
            programs.insert(file_name(&file), program);
        }
        Ok(Self {
            path,
            place,
            programs,
        })
    }
}

fn archives(
    paths: impl Iterator<Item = PathBuf>,
    place: &str,
    node: &Node,
) -> Result<Vec<ImageArchive>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            let all = files_in(&path).map_err(|error| unreadable(place, &path, &error))?;
            let is_archive = |file: &PathBuf| {
                let name = file_name(file).to_lowercase();
                [".tar", ".tar.gz", ".tgz", ".oci"]
                    .iter()
                    .any(|end| name.ends_with(end))
            };
            files.extend(all.into_iter().filter(is_archive));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files.dedup();
    let read = |file: &PathBuf| {
        ImageArchive::read(file)
            .and_then(|archive| archive.for_platform(node.spec.os, node.arch))
            .map_err(|error| bad_input!("{place}: {}: {error:#}", file.display()))
    };
    files.iter().map(read).collect()
}

/// The files directly in a folder, and links to files, in order of name. Hidden ones are left out.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.is_file() && !file_name(file).starts_with('.'));
    files.sort();
    Ok(files)
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn unreadable(place: &str, path: &Path, error: &dyn std::error::Error) -> anyhow::Error {
    bad_input!(
        "{place}: cannot read {}: {error}; correct the path, which is relative to the spec",
        path.display()
    )
}
