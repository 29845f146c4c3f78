//! The binaries and container images that steps place.
//!
//! Local ones are found before any step runs. For a download, the first run of the steps gets a
//! stand-in and leaves a [`NeededDownload`]; once those are supplied, the steps run again.

mod folder;
mod program;
mod releases;
mod user_files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

pub use crate::oci::normalize;
pub use folder::Programs;
pub use releases::containerd_version;
pub use user_files::{Source, UserFiles};

use crate::error::{bad_input, refuse};
use crate::fetch::{Download, Downloads, Fetched, NeededDownload, Pull};
use crate::node::Node;
use crate::plan::HostFile;
use crate::spec::Downloadable;
use folder::Folder;
use releases::Maker;

const CNI_FOLDER: &str = "cni";
const SKIP: &str = "leave binaries out with --skip-tags artifacts";

/// How far to go in finding artifacts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// Read nothing. Every binary is a stand-in.
    NamesOnly,
    /// Read what the spec names, and what is locked and cached. The rest is stand-ins.
    Local,
    /// Find or download everything, or fail.
    Complete,
}

pub struct Artifacts {
    lookup: Lookup,
    binaries: Option<Folder>,
    plugins: Option<Folder>,
    /// The local archives. `None` when the spec names no images.
    pub archives: Option<Vec<ImageArchive>>,
    releases: BTreeMap<Download, Folder>,
    pulled: BTreeMap<Pull, ImageArchive>,
    wanted: Mutex<BTreeSet<NeededDownload>>,
}

impl Artifacts {
    /// The result serves every node of the same platform and Kubernetes version.
    pub fn find(node: &Node, lookup: Lookup) -> Result<Self> {
        let mut found = Self {
            lookup,
            binaries: None,
            plugins: None,
            archives: None,
            releases: BTreeMap::new(),
            pulled: BTreeMap::new(),
            wanted: Mutex::default(),
        };
        if lookup == Lookup::NamesOnly {
            return Ok(found);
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
        if let Some(path) = binaries {
            let plugins = path.join(CNI_FOLDER);
            if plugins.is_dir() {
                found.plugins = Some(Folder::read(plugins, binaries_place.clone())?);
            }
            found.binaries = Some(Folder::read(path, binaries_place)?);
        }
        found.archives = images
            .map(|paths| archives(paths.iter().map(host_path), &images_place, node))
            .transpose()?;
        Ok(found)
    }

    /// A program that the node cannot do without, such as `kubelet`, `runc` or `crictl.exe`.
    pub fn binary(&self, node: &Node, name: &str) -> Result<HostFile> {
        let maker = Maker::of(name);
        if let Some(maker) = maker.filter(|maker| maker.is_downloaded(node)) {
            return match self.release(maker, node, name) {
                Some(release) => release
                    .get(node, name)?
                    .with_context(|| format!("{} holds no `{name}`", release.place)),
                None => Ok(stand_in(name)),
            };
        }
        match &self.binaries {
            Some(folder) => folder
                .get(node, name)?
                .ok_or_else(|| lacks(folder, &format!("`{name}`"), maker)),
            None if self.lookup == Lookup::Complete => Err(node.cluster.spec.fault(
                &["artifacts", "binaries"],
                format!(
                    "node {} needs `{name}`, which nodebake cannot download; name a folder that holds it, or {SKIP}",
                    node.name
                ),
            )),
            None => Ok(stand_in(name)),
        }
    }

    /// A program that is used if `binaries` holds it. It is never downloaded.
    pub fn optional_binary(&self, node: &Node, name: &str) -> Result<Option<HostFile>> {
        let folder = self.binaries.as_ref();
        folder.map_or(Ok(None), |folder| folder.get(node, name))
    }

    /// containerd, `ctr` and the shims.
    pub fn containerd(&self, node: &Node) -> Result<Programs> {
        let mut programs = BTreeMap::new();
        for name in releases::containerd_essentials(node.spec.os) {
            programs.insert(name.to_owned(), self.binary(node, name)?);
        }
        let folder = match Maker::Containerd.is_downloaded(node) {
            true => self.release(Maker::Containerd, node, ""),
            false => self.binaries.as_ref(),
        };
        if let Some(folder) = folder {
            programs.extend(folder.all(node, |name| name.starts_with("containerd-shim"))?);
        }
        Ok(programs.into_iter().collect())
    }

    pub fn cni_plugins(&self, node: &Node) -> Result<Programs> {
        let is_downloaded = Maker::Cni.is_downloaded(node);
        let folder = match is_downloaded {
            true => self.release(Maker::Cni, node, ""),
            false => self.plugins.as_ref(),
        };
        let plugins = folder.map(|folder| folder.all(node, |_| true));
        match (plugins.transpose()?, &self.binaries) {
            (Some(plugins), _) if !plugins.is_empty() => Ok(plugins),
            (_, Some(binaries)) if !is_downloaded => Err(lacks(
                binaries,
                &format!("subfolder `{CNI_FOLDER}` of CNI plugins"),
                Some(Maker::Cni),
            )),
            (Some(_), _) => anyhow::bail!("the downloaded CNI release holds no plugin"),
            (None, _) => Ok(releases::usual_plugins(node.spec.os)
                .iter()
                .map(|name| ((*name).to_owned(), stand_in(name)))
                .collect()),
        }
    }

    /// The archives to preload: the local ones, those of `pull`, and, where the spec lets images
    /// be downloaded, one for each name in `needed`, which the caller found in no local archive.
    pub fn images(
        &self,
        node: &Node,
        needed: impl IntoIterator<Item = String>,
    ) -> Vec<ImageArchive> {
        let spec = &node.cluster.spec.artifacts;
        let own = spec.for_platform(node.spec.os, node.arch);
        let listed = own
            .and_then(|own| own.pull.as_ref())
            .or(node.is_linux().then_some(&spec.pull));
        let is_local = self.binaries.is_some() || self.archives.is_some();
        let may_download = !is_local || spec.download.contains(&Downloadable::Images);
        let needed = needed.into_iter().filter(|_| may_download);
        let listed = listed.into_iter().flatten().map(ToString::to_string);
        let mut names: BTreeSet<_> = needed.chain(listed).map(|name| normalize(&name)).collect();
        let local = self.archives.iter().flatten();
        for image in local.clone().flat_map(|archive| &archive.images) {
            names.remove(&image.name);
        }
        let pulled = names.into_iter().map(|name| {
            let (os, arch) = (node.spec.os, node.arch);
            let pull = Pull { name, os, arch };
            self.pulled.get(&pull).cloned().unwrap_or_else(|| {
                self.want(NeededDownload::Image(pull.clone()));
                ImageArchive::stand_in(&pull.name)
            })
        });
        local.cloned().chain(pulled).collect()
    }

    /// What the steps have asked for so far, and got a stand-in for.
    pub fn wanted(&self) -> BTreeSet<NeededDownload> {
        let wanted = self.wanted.lock();
        wanted.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes what was wanted from `downloads`.
    pub fn supply(&mut self, downloads: &Downloads) -> Result<()> {
        for want in self.wanted() {
            let Some(Fetched { path, digest, .. }) = downloads.get(&want) else {
                continue;
            };
            match (want, path) {
                (NeededDownload::File(_), None) => {}
                (NeededDownload::File(download), Some(path)) => {
                    let place = download.name.clone();
                    let folder = match download.is_archive {
                        true => Folder::read(path.clone(), place)?,
                        false => Folder::of_one(program_name(&download), path, place)?,
                    };
                    self.releases.insert(download, folder);
                }
                (NeededDownload::Image(pull), path) => {
                    let mut archive = match path {
                        Some(path) => ImageArchive::read(path)
                            .and_then(|archive| archive.for_platform(pull.os, pull.arch))
                            .with_context(|| format!("reading the download of {}", pull.name))?,
                        None => ImageArchive::stand_in(&pull.name),
                    };
                    archive.pin = Some(digest.clone());
                    self.pulled.insert(pull, archive);
                }
            }
        }
        Ok(())
    }

    /// `None` until it is supplied.
    fn release(&self, maker: Maker, node: &Node, program: &str) -> Option<&Folder> {
        let download = maker.download(node, program);
        let release = self.releases.get(&download);
        if release.is_none() {
            self.want(NeededDownload::File(download));
        }
        release
    }

    fn want(&self, want: NeededDownload) {
        if self.lookup != Lookup::NamesOnly {
            let wanted = self.wanted.lock();
            wanted.unwrap_or_else(PoisonError::into_inner).insert(want);
        }
    }
}

/// runc's file is named after its architecture.
fn program_name(download: &Download) -> &str {
    match download.file_name() {
        name if name.starts_with("runc.") => "runc",
        name => name,
    }
}

fn stand_in(name: &str) -> HostFile {
    HostFile {
        path: name.into(),
        size: 0,
    }
}

fn lacks(folder: &Folder, what: &str, maker: Option<Maker>) -> anyhow::Error {
    let download = maker.map(|maker| format!(" add `{}` to artifacts.download,", maker.key()));
    bad_input!(
        "{}: {} has no {what}; put it there,{} or {SKIP}",
        folder.place,
        folder.path.display(),
        download.unwrap_or_default()
    )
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
            let found: Vec<_> = all.into_iter().filter(is_archive).collect();
            if found.is_empty() {
                let folder = path.display();
                refuse!(
                    "{place}: {folder} holds no .tar, .tar.gz, .tgz or .oci file, so not even the pause image; add the archives, or write `images: []` to preload none"
                );
            }
            files.extend(found);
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

#[derive(Clone, Debug)]
pub struct ImageArchive {
    pub file: HostFile,
    pub contents: crate::oci::Archive,
    /// For a download, its digest in the lock file, which is known even when the cache is empty.
    pub pin: Option<crate::digest::Digest>,
}

impl std::ops::Deref for ImageArchive {
    type Target = crate::oci::Archive;

    fn deref(&self) -> &Self::Target {
        &self.contents
    }
}

impl ImageArchive {
    fn stand_in(name: &str) -> Self {
        let images = vec![crate::oci::ContainerImage {
            name: name.to_owned(),
            variants: Vec::new(),
        }];
        let contents = crate::oci::Archive {
            gzipped: false,
            images,
            imported_size: 0,
        };
        Self {
            file: stand_in(name),
            contents,
            pin: None,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path)
            .context("cannot read it; correct the path, which is relative to the spec")?;
        let size = file.metadata()?.len();
        Ok(Self {
            file: HostFile {
                path: path.to_owned(),
                size,
            },
            contents: crate::oci::Archive::read(file)?,
            pin: None,
        })
    }

    pub fn for_platform(
        self,
        os: crate::platform::Os,
        arch: crate::platform::Arch,
    ) -> Result<Self> {
        Ok(Self {
            contents: self.contents.for_platform(os, arch)?,
            ..self
        })
    }
}
