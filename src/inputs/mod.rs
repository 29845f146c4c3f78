//! The files of the user's own that a node's spec names.

pub mod host;
mod manifests;
mod packages;
mod toml_file;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

pub use manifests::images_in;

use crate::document::display_keys;
use crate::error::bad_input;
use crate::node::Node;
use crate::plan::HostFile;
use crate::read_once::ReadOnce;
use crate::spec::Script;
use host::{files_at, unreadable};
use manifests::Addon;
use packages::Package;
use toml_file::TomlFile;

#[derive(Default)]
pub struct UserFiles {
    /// For each item of `files`, what its `source` holds, by path below it. The source's own is empty.
    pub sources: Vec<Arc<Vec<(String, Source)>>>,
    /// In the order to apply them.
    pub addons: Vec<Arc<Addon>>,
    /// The external etcd's CA certificate, client certificate and key.
    pub etcd_client: Option<[Arc<String>; 3]>,
    pub packages: Vec<Arc<Package>>,
    /// Each `run` script's name and text.
    pub scripts: Vec<(String, Arc<String>)>,
    /// `containerd.configFile`.
    pub containerd: Option<Arc<TomlFile>>,
}

/// Reads the files of any number of nodes, each file once.
#[derive(Default)]
pub struct Reader {
    sources: ReadOnce<PathBuf, Vec<(String, Source)>>,
    addons: ReadOnce<PathBuf, Addon>,
    pems: ReadOnce<PathBuf, String>,
    packages: ReadOnce<PathBuf, Package>,
    scripts: ReadOnce<PathBuf, String>,
    tomls: ReadOnce<PathBuf, TomlFile>,
}

pub enum Source {
    Directory,
    File { file: HostFile, executable: bool },
    Link(String),
}

impl UserFiles {
    pub fn package(&self, name: &str) -> Option<&Arc<Package>> {
        self.packages.iter().find(|package| package.is_named(name))
    }
}

impl Reader {
    pub fn read(&self, node: &Node) -> Result<UserFiles> {
        let spec = &node.cluster.spec;
        let containerd = node.spec.containerd.config_file.as_ref().map(|path| {
            let place = node.place(&["containerd", "configFile"]);
            self.tomls
                .get(spec.host_path(path), |path| TomlFile::read(path, &place))
        });
        let mut files = UserFiles {
            packages: packages::read(node, &self.packages)?,
            scripts: self.scripts(node)?,
            containerd: containerd.transpose()?,
            ..UserFiles::default()
        };
        for (index, file) in node.spec.files.iter().enumerate() {
            let place = || node.place(&["files", &index.to_string(), "source"]);
            let read = |source| {
                self.sources
                    .get(spec.host_path(source), |it| walk(it, &place()))
            };
            files.sources.push(
                file.source
                    .as_ref()
                    .map(read)
                    .transpose()?
                    .unwrap_or_default(),
            );
        }
        if !node.spec.is_control_plane() || !node.cluster.is_static() {
            return Ok(files);
        }
        for (index, path) in spec.cluster.addons.iter().enumerate() {
            let place = spec.place(&["cluster", "addons", &index.to_string()]);
            for path in files_at(&spec.host_path(path), &[".yaml", ".yml", ".json"], &place)? {
                files
                    .addons
                    .push(self.addons.get(path, |path| Addon::read(path, &place))?);
            }
        }
        if let Some(etcd) = &spec.cluster.etcd.external {
            let pem = |key, path: &PathBuf| {
                let keys = ["cluster", "etcd", "external", key];
                self.pems
                    .get(path.clone(), |path| crate::pki::read_pem(spec, &keys, path))
            };
            files.etcd_client = Some([
                pem("ca", &etcd.ca)?,
                pem("cert", &etcd.cert)?,
                pem("key", &etcd.key)?,
            ]);
        }
        Ok(files)
    }

    /// A script is read as text, since a shell takes a CR or a byte order mark for part of a command.
    fn scripts(&self, node: &Node) -> Result<Vec<(String, Arc<String>)>> {
        let read = |(index, script): (usize, &Script)| {
            let keys = ["run", &index.to_string()];
            match (&script.content, &script.source) {
                (Some(text), None) => Ok((display_keys(keys), text.replace("\r\n", "\n").into())),
                (None, Some(path)) => (self.scripts)
                    .get(node.cluster.spec.host_path(path), |it| {
                        crate::text::read(it)
                    })
                    .map(|text| (path.display().to_string(), text))
                    .map_err(|error| node.fault(&keys, error)),
                _ => Err(node.fault(&keys, "give exactly one of `content` and `source`")),
            }
        };
        node.spec.run.iter().enumerate().map(read).collect()
    }
}

/// Links inside a folder are copied as links, so nothing outside the folder is read.
fn walk(root: &Path, place: &str) -> Result<Vec<(String, Source)>> {
    let root = root
        .canonicalize()
        .map_err(|error| unreadable(place, root, &error))?;
    let describe = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        let entry = entry.map_err(|error| unreadable(place, &root, &error))?;
        let path = entry.path();
        let failed = |error: std::io::Error| unreadable(place, path, &error);
        let text = |path: &Path| {
            path.to_str()
                .map(str::to_owned)
                .ok_or_else(|| bad_input!("{place}: the name {path:?} is not UTF-8; rename it"))
        };
        let metadata = path.symlink_metadata().map_err(failed)?;
        let source = if metadata.is_dir() {
            Source::Directory
        } else if metadata.is_symlink() {
            Source::Link(text(&path.read_link().map_err(failed)?)?)
        } else if metadata.is_file() {
            let readable = rustix::fs::access(path, rustix::fs::Access::READ_OK);
            readable.map_err(|error| failed(error.into()))?;
            Source::File {
                file: HostFile::new(path, &metadata),
                executable: metadata.permissions().mode() & 0o100 != 0,
            }
        } else {
            return Err(bad_input!(
                "{place}: {} is a device, socket or pipe; remove it",
                path.display()
            ));
        };
        Ok((text(path.strip_prefix(&root)?)?, source))
    };
    walkdir::WalkDir::new(&root)
        .sort_by_file_name()
        .into_iter()
        .map(describe)
        .collect()
}
