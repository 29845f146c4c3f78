//! What the `source` of an item of `files` holds.

use std::fmt::Display;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::executable::{HEADER_BYTES, Header};
use nodebake_core::plan::HostFile;
use nodebake_core::publish;
use nodebake_core::report::Cancellation;
use nodebake_core::secrets;

use super::host::unreadable;
use crate::node::Node;
use crate::node::pki;

/// A larger file is neither a key nor a component's configuration, so its content is not inspected.
const MAX_INSPECTED_BYTES: u64 = 1 << 20;
const SETTINGS_EXTENSIONS: [&str; 6] = ["conf", "json", "manifest", "toml", "yaml", "yml"];

pub enum Source {
    Directory { mode: u32 },
    File(SourceFile),
    Link(String),
}

pub struct SourceFile {
    pub file: HostFile,
    pub mode: u32,
    pub has_private_key: bool,
    pub header: Header,
    /// A large file's digest is computed only if a pod mounts the file.
    digest: OnceLock<Digest>,
    /// The text is empty unless a component might read the file as its settings.
    pub text: String,
}

impl SourceFile {
    /// `start` has the file's first bytes, which are all of them if `is_complete`.
    fn new(
        file: HostFile,
        mode: u32,
        start: Vec<u8>,
        is_complete: bool,
        is_settings: bool,
    ) -> Self {
        Self {
            file,
            mode,
            has_private_key: secrets::has_private_key(&start) && is_complete,
            header: Header::of(&start),
            digest: if is_complete {
                Digest::of(&start).into()
            } else {
                OnceLock::new()
            },
            text: String::from_utf8(start)
                .ok()
                .filter(|_| is_complete && is_settings)
                .unwrap_or_default(),
        }
    }

    pub fn digest(&self) -> Result<Digest> {
        if let Some(digest) = self.digest.get() {
            return Ok(digest.clone());
        }
        let (digest, _) = Digest::of_file(&self.file.open()?, &Cancellation::default())?;
        Ok(self.digest.get_or_init(|| digest).clone())
    }
}

/// Each entry by its path below `root`. Links inside a folder are copied as links, so nothing
/// outside the folder is read.
pub fn walk(root: &Path, state: &Path, place: &str) -> Result<Vec<(String, Source)>> {
    let shown = root.display();
    let root = (root.canonicalize()).map_err(|error| unreadable(place, root, &error))?;
    let holds_state = |state: &Path| {
        bad_input!(
            "{place}: {shown} would bring the state {} into the image, with the cluster's private keys; name only what the node needs",
            state.display()
        )
    };
    if future_real_path(state).is_some_and(|real| real.starts_with(&root)) {
        return Err(holds_state(state));
    }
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
        let mode = metadata.permissions().mode();
        if entry.depth() > 0 && publish::is_secret_output(path, &metadata) {
            refuse!(
                "{place}: {shown} holds {}, an output of nodebake with private keys or tokens in it; move that out, or name only what the node needs",
                path.display()
            );
        }
        let source = if metadata.is_dir() {
            Source::Directory { mode }
        } else if metadata.is_symlink() {
            Source::Link(text(&path.read_link().map_err(failed)?)?)
        } else if metadata.is_file() {
            let file = HostFile::new(path, &metadata);
            let (start, is_complete) = start_of(&file).map_err(failed)?;
            if secrets::is_state(&start) {
                return Err(holds_state(path));
            }
            let is_settings = entry.depth() == 0 || has_settings_extension(path);
            Source::File(SourceFile::new(file, mode, start, is_complete, is_settings))
        } else {
            refuse!(
                "{place}: {} is a device, socket or pipe; remove it",
                path.display()
            );
        };
        Ok((text(path.strip_prefix(&root)?)?, source))
    };
    let entries = walkdir::WalkDir::new(&root).sort_by_file_name();
    entries.into_iter().map(describe).collect()
}

fn has_settings_extension(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| SETTINGS_EXTENSIONS.iter().any(|known| extension == *known))
}

/// Refuses a key that opens the state. On a node that is not of the control plane, it also refuses
/// the spec's own CA key and its key to etcd.
pub fn check_rights(
    node: &Node,
    name: &dyn Display,
    text: &str,
    place: impl Fn() -> String,
) -> Result<()> {
    let spec = &node.cluster.spec;
    if secrets::age_keys(text)
        .iter()
        .any(|key| spec.state.is_opened_by(key))
    {
        refuse!(
            "{}: {name} holds the age key that decrypts the state, which no node may hold; move it out, or name only what the node needs",
            place()
        );
    }
    if node.spec.is_control_plane() {
        return Ok(());
    }
    let of_ca = spec.pki.ca.iter().map(|ca| (&ca.key, "pki.ca.key"));
    let of_etcd =
        (spec.cluster.etcd.external.iter()).map(|etcd| (&etcd.key, "cluster.etcd.external.key"));
    for (key, setting) in of_ca.chain(of_etcd) {
        if secrets::has_private_key(text.as_bytes())
            && pki::read_pem(spec, &[], key).is_ok_and(|key| text.contains(key.trim()))
        {
            refuse!(
                "{}: {name} is the key in {setting}, which only the control plane may hold; move it out, or name only what the node needs",
                place()
            );
        }
    }
    Ok(())
}

/// The first bytes of a large file, or all of a small one; and whether they are all.
fn start_of(file: &HostFile) -> std::io::Result<(Vec<u8>, bool)> {
    let is_complete = file.size <= MAX_INSPECTED_BYTES;
    let mut start = Vec::new();
    let limit = if is_complete {
        MAX_INSPECTED_BYTES
    } else {
        HEADER_BYTES
    };
    std::fs::File::open(&file.path)?
        .take(limit)
        .read_to_end(&mut start)?;
    Ok((start, is_complete))
}

/// Returns the real path that `path` will have once its missing folders are created.
fn future_real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let found = |part: &Path| {
        Some(
            part.canonicalize()
                .ok()?
                .join(path.strip_prefix(part).ok()?),
        )
    };
    path.ancestors().find_map(found)
}
