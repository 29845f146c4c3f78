//! The files of the user's own that a node's spec names.

mod packages;
mod toml_file;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::IgnoredAny;

use super::{file_name, files_in, unreadable};
use crate::document::display_keys;
use crate::error::bad_input;
use crate::node::Node;
use crate::plan::HostFile;
use crate::spec::Script;
use packages::Package;
use toml_file::TomlFile;

#[derive(Default)]
pub struct UserFiles {
    /// For each item of `files`, what its `source` holds, by path below it. The source's own is empty.
    pub sources: Vec<Vec<(String, Source)>>,
    /// Each add-on manifest's name and text, in the order to apply them.
    pub addons: Vec<(String, String)>,
    /// The external etcd's CA certificate, client certificate and key.
    pub etcd_client: Option<[String; 3]>,
    pub packages: Vec<Package>,
    /// Each `run` script's name and text.
    pub scripts: Vec<(String, String)>,
    /// `containerd.configFile`.
    pub containerd: Option<TomlFile>,
}

pub enum Source {
    Directory,
    File { file: HostFile, executable: bool },
    Link(String),
}

impl UserFiles {
    pub fn read(node: &Node) -> Result<Self> {
        let spec = &node.cluster.spec;
        let containerd = node.spec.containerd.config_file.as_ref().map(|path| {
            let place = node.place(&["containerd", "configFile"]);
            TomlFile::read(&spec.host_path(path), &place)
        });
        let mut files = Self {
            packages: packages::read(node)?,
            scripts: scripts(node)?,
            containerd: containerd.transpose()?,
            ..Self::default()
        };
        for (index, file) in node.spec.files.iter().enumerate() {
            let place = || node.place(&["files", &index.to_string(), "source"]);
            let source = file
                .source
                .as_ref()
                .map(|source| walk(&spec.host_path(source), &place()));
            files.sources.push(source.transpose()?.unwrap_or_default());
        }
        if !node.spec.is_control_plane() || !node.cluster.is_static() {
            return Ok(files);
        }
        for (index, path) in spec.cluster.addons.iter().enumerate() {
            let place = spec.place(&["cluster", "addons", &index.to_string()]);
            for manifest in manifests(spec.host_path(path), &place)? {
                files
                    .addons
                    .push((file_name(&manifest), read_manifest(&manifest, &place)?));
            }
        }
        if let Some(etcd) = &spec.cluster.etcd.external {
            let pem =
                |key, path| crate::pki::read_pem(spec, &["cluster", "etcd", "external", key], path);
            files.etcd_client = Some([
                pem("ca", &etcd.ca)?,
                pem("cert", &etcd.cert)?,
                pem("key", &etcd.key)?,
            ]);
        }
        Ok(files)
    }

    pub fn package(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.is_named(name))
    }
}

/// A script is read as text, since a shell takes a CR or a byte order mark for part of a command.
fn scripts(node: &Node) -> Result<Vec<(String, String)>> {
    let read = |(index, script): (usize, &Script)| {
        let keys = ["run", &index.to_string()];
        match (&script.content, &script.source) {
            (Some(text), None) => Ok((display_keys(keys), text.replace("\r\n", "\n"))),
            (None, Some(path)) => crate::text::read(&node.cluster.spec.host_path(path))
                .map(|text| (path.display().to_string(), text))
                .map_err(|error| node.fault(&keys, error)),
            _ => Err(node.fault(&keys, "give exactly one of `content` and `source`")),
        }
    };
    node.spec.run.iter().enumerate().map(read).collect()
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
            std::fs::File::open(path).map_err(failed)?;
            let file = HostFile {
                path: path.to_owned(),
                size: metadata.len(),
            };
            Source::File {
                file,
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

fn manifests(path: PathBuf, place: &str) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let mut files = files_in(&path).map_err(|error| unreadable(place, &path, &error))?;
    files.retain(|file| {
        [".yaml", ".yml", ".json"]
            .iter()
            .any(|end| file_name(file).to_lowercase().ends_with(end))
    });
    Ok(files)
}

/// A manifest that does not parse would keep first boot retrying for ever.
fn read_manifest(path: &Path, place: &str) -> Result<String> {
    let text = crate::text::read(path).map_err(|error| bad_input!("{place}: {error}"))?;
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_multiple_with_options::<IgnoredAny, Vec<_>>(&text, options)
        .map_err(|error| bad_input!("{place}: {} is not valid YAML: {error}", path.display()))?;
    Ok(text)
}
