//! The node's paths that a static pod sees.

use std::path::Path;

use anyhow::Result;
use nodebake_core::digest::Hasher;
use nodebake_core::plan::FileKind;
use nodebake_core::plan::{Outline, Reference};
use nodebake_core::secrets::Secrecy;

use super::{NamedPath, Use};
use crate::node::steps::user_files::UserFile;
use crate::node::steps::{Context, Entries};

pub struct Volume {
    pub host: String,
    pub inside: String,
    /// A hostPath type. An empty one makes no check.
    pub kind: &'static str,
    pub writable: bool,
}

#[derive(Default, derive_more::Deref)]
pub struct Volumes(Vec<Volume>);

impl Volumes {
    pub fn add(&mut self, host: &str, inside: &str, kind: &'static str, writable: bool) {
        self.0.retain(|volume| volume.inside != inside);
        self.0.push(Volume {
            host: host.to_owned(),
            inside: inside.to_owned(),
            kind,
            writable,
        });
    }

    fn covering(&self, path: &str) -> impl Iterator<Item = &Volume> {
        self.iter()
            .filter(move |volume| Path::new(path).starts_with(&volume.host))
    }

    fn mount(&mut self, path: &str, kind: &'static str, writable: bool) {
        if !self
            .covering(path)
            .any(|volume| volume.inside == volume.host && (volume.writable || !writable))
        {
            self.add(path, path, kind, writable);
        }
    }

    /// Mounts the paths that the user's settings name, and the further paths that those files name.
    pub fn mount_named(&mut self, cx: &Context, named: &[NamedPath]) {
        for NamedPath { path, usage, keys } in named {
            // A path below such a mount is the pod's own name for something else.
            if self.iter().any(|volume| {
                volume.inside != volume.host && Path::new(path).starts_with(&volume.inside)
            }) {
                continue;
            }
            let is_of_base = self.covering(path).any(|volume| {
                volume.kind == "DirectoryOrCreate" && volume.host != cx.node.layout.certs
            });
            if *usage != Use::WritesDirectory && !is_of_base {
                cx.expect(path, keys);
            }
            let kind = if *usage == Use::ReadsFile {
                "File"
            } else {
                "DirectoryOrCreate"
            };
            self.mount(path, kind, *usage == Use::WritesDirectory);
        }
        let mut pending: Vec<_> = named.iter().map(|named| named.path.clone()).collect();
        let mut others: Vec<_> = UserFile::all(cx)
            .take_while(|_| !named.is_empty())
            .collect();
        while let Some(path) = pending.pop() {
            let Some(file) = others.extract_if(.., |file| file.path == path).next() else {
                continue;
            };
            let words = file
                .text()
                .split(|c: char| c.is_whitespace() || "\"',{}[]".contains(c));
            for word in words.filter(|word| !word.is_empty()) {
                // A file may name a socket, such as that of a KMS plugin.
                if let Some((folder, _)) = word
                    .strip_prefix("unix:///")
                    .and_then(|socket| socket.rsplit_once('/'))
                {
                    self.mount(&format!("/{folder}"), "DirectoryOrCreate", true);
                }
                let named = Path::new(&path).with_file_name("").join(word);
                for other in others
                    .iter()
                    .filter(|other| Path::new(&other.path) == named)
                {
                    self.mount(&other.path, "File", false);
                    pending.push(other.path.clone());
                }
            }
        }
    }

    /// Returns a credential or a secret that the pod reads but whose content is not available, if there is one.
    pub fn unknown_input(&self, cx: &Context, outline: &Outline) -> Option<Reference> {
        let is_mounted = |path: &str| self.covering(path).next().is_some();
        let own = outline.unresolved.iter().find(|file| {
            matches!(file.reference, Reference::Credential | Reference::Secret(_))
                && is_mounted(file.path.as_str())
        });
        let mut of_user = UserFile::all(cx).filter(|file| is_mounted(&file.path));
        own.map(|file| file.reference.clone()).or_else(|| {
            of_user.find_map(|file| match file.secrecy() {
                Secrecy::Withheld(sources) => Some(Reference::Secret(sources)),
                Secrecy::Public | Secrecy::Known => None,
            })
        })
    }

    /// The digest changes with any file that the pod reads, so an overlay on a running node restarts the pod.
    /// The API shows the digest, so a secret is hashed only together with a private key, which no one can guess.
    pub fn digest_of_inputs(&self, cx: &Context, out: &Entries) -> Result<String> {
        let is_mounted = |path: &str| self.covering(path).next().is_some();
        let own = |wanted: FileKind| {
            let files = out
                .files()
                .filter(move |file| file.kind == wanted && is_mounted(file.path));
            files.map(|file| file.bytes)
        };
        let mut hasher = Hasher::default();
        own(FileKind::Configuration).for_each(|bytes| hasher.update(bytes));
        let key =
            own(FileKind::Secret).find(|bytes| nodebake_core::secrets::has_private_key(bytes));
        for file in UserFile::all(cx).filter(|file| is_mounted(&file.path)) {
            let salt = if file.secrecy().is_secret() {
                key
            } else {
                Some(&[][..])
            };
            if let Some(salt) = salt {
                hasher.update(salt);
                hasher.update(file.digest()?.hex());
            }
        }
        // The pod's configuration may hold a password of the user's.
        let settings =
            own(FileKind::Secret).filter(|bytes| !nodebake_core::secrets::has_private_key(bytes));
        for (key, settings) in settings.filter_map(|bytes| Some((key?, bytes))) {
            hasher.update(key);
            hasher.update(settings);
        }
        Ok(hasher.finish().to_string())
    }
}
