//! The programs and image archives that the spec names on this machine.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::oci;
use nodebake_core::plan::{HostFile, ImageArchive};
use nodebake_core::platform::{Arch, Os};
use nodebake_core::read_once::ReadOnce;

use super::folder::Folder;
use crate::node::Node;
use crate::node::inputs::host::files_at;

pub const CNI_FOLDER: &str = "cni";

/// Each folder and archive is read once, for all nodes of all specs.
#[derive(Default)]
pub struct ReadArtifacts {
    folders: ReadOnce<PathBuf, Folder>,
    archives: ReadOnce<PathBuf, ImageArchive>,
}

/// The local artifacts of one spec.
pub struct LocalArtifacts {
    read: Arc<ReadArtifacts>,
    /// The artifacts that were found, by platform and Kubernetes version.
    found: ReadOnce<(Os, Option<Arch>, String), Local>,
}

/// The local artifacts of one node.
#[derive(Default)]
pub struct Local {
    pub binaries: Option<Arc<Folder>>,
    pub plugins: Option<Arc<Folder>>,
    /// This is `None` when the spec names no images.
    pub archives: Option<Vec<ImageArchive>>,
}

impl Local {
    pub fn image_names(&self) -> impl Iterator<Item = &str> {
        let images = self
            .archives
            .iter()
            .flatten()
            .flat_map(|archive| &archive.contents.images);
        images.map(|image| &*image.name)
    }

    pub fn program_names(&self) -> BTreeSet<&str> {
        let names = self
            .binaries
            .iter()
            .flat_map(|folder| folder.programs.keys());
        names.map(String::as_str).collect()
    }
}

impl LocalArtifacts {
    pub fn new(read: Arc<ReadArtifacts>) -> Self {
        Self {
            read,
            found: ReadOnce::default(),
        }
    }

    pub fn of(&self, node: &Node) -> Result<Arc<Local>> {
        let key = (node.spec.os, node.settled_arch(), node.version.to_string());
        self.found.get(key, |_| self.find(node))
    }

    fn find(&self, node: &Node) -> Result<Local> {
        let spec = &node.cluster.spec;
        let own = node.own_artifacts();
        let by_arch = [&spec.artifacts.linux_amd64, &spec.artifacts.linux_arm64];
        let depends_on_arch = by_arch
            .iter()
            .any(|artifacts| artifacts.binaries.is_some() || artifacts.images.is_some());
        let mut local = Local::default();
        if depends_on_arch && node.settled_arch().is_none() {
            return Ok(local);
        }
        let platform = format!("{}/{}", node.spec.os, node.arch);
        let place = |is_own: bool, key| {
            if is_own {
                spec.place(&["artifacts", &platform, key])
            } else {
                spec.place(&["artifacts", key])
            }
        };
        let host_path = |path: &PathBuf| spec.artifact_path(path, node.version);
        let binaries = own.and_then(|own| own.binaries.as_ref());
        if let Some(path) = binaries.or(spec.artifacts.binaries.as_ref()).map(host_path) {
            let place = place(binaries.is_some(), "binaries");
            let read = |path| {
                self.read
                    .folders
                    .get(path, |path| Folder::read(path, place.clone()))
            };
            let plugins = Some(path.join(CNI_FOLDER)).filter(|folder| folder.is_dir());
            local.plugins = plugins.map(read).transpose()?;
            local.binaries = Some(read(path)?);
        }
        let images = own.and_then(|own| own.images.as_ref());
        if let Some(paths) = images.or(spec.artifacts.images.as_ref()) {
            let place = place(images.is_some(), "images");
            local.archives = Some(self.archives(paths.iter().map(host_path), &place, node)?);
        }
        Ok(local)
    }

    fn archives(
        &self,
        paths: impl Iterator<Item = PathBuf>,
        place: &str,
        node: &Node,
    ) -> Result<Vec<ImageArchive>> {
        let mut files = BTreeSet::new();
        for path in paths {
            let found = files_at(&path, &[".tar", ".tar.gz", ".tgz", ".oci"], place)?;
            if found.is_empty() {
                refuse!(
                    "{place}: {} holds no .tar, .tar.gz, .tgz or .oci file, so the node would not even have the pause image; add the archives, or write `images: []` to preload none",
                    path.display()
                );
            }
            files.extend(found);
        }
        let read = |file: &PathBuf| {
            let archive = self
                .read
                .archives
                .get(file.clone(), |file| read_archive(file));
            archive
                .and_then(|archive| only_for_platform(&archive, node.spec.os, node.settled_arch()))
                .map_err(|error| bad_input!("{place}: {}: {error:#}", file.display()))
        };
        files.iter().map(read).collect()
    }
}

pub fn read_archive(path: &Path) -> Result<ImageArchive> {
    let file = File::open(path)
        .context("cannot read it; correct the path, which is relative to the spec")?;
    Ok(ImageArchive {
        file: HostFile::new(path, &file.metadata()?),
        contents: oci::Archive::read(file)?,
    })
}

/// Returns the archive with only the builds for the platform, if the architecture is known.
pub fn only_for_platform(
    archive: &ImageArchive,
    os: Os,
    arch: Option<Arch>,
) -> Result<ImageArchive> {
    let mut archive = archive.clone();
    if let Some(arch) = arch {
        archive.contents = archive.contents.for_platform(os, arch)?;
    }
    Ok(archive)
}
