//! `nodebake-ca.txt`, beside the spec: which CAs each cluster has. It is committed, and so tells a
//! checkout that lacks the state, or has another cluster's, from one that starts a new cluster.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish;
use serde::{Deserialize, Serialize};

use super::State;
use crate::node::network::RememberedNetwork;
use crate::node::pki::{Authority, Pair};
use crate::spec::{NetworkPlugin, Spec};

/// The extension is `.txt`, because Ansible ignores such a file in a folder of inventories.
const FILE: &str = "nodebake-ca.txt";
const VERSION: u32 = 1;
const HEADING: &str = "# Written by nodebake. Commit it: it holds no secret, and keeps a checkout from making a second CA.\n";

/// One cluster's part of the file.
pub struct Fingerprints {
    pub path: PathBuf,
    spec: String,
    name: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    clusters: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    name: String,
    spec: String,
    /// This lets a checkout with no state plan the same pod network. An older file may lack it.
    #[serde(default, rename = "networkPlugin")]
    network_plugin: Option<NetworkPlugin>,
    /// The SHA-256 of each certificate, as `openssl x509 -fingerprint -sha256` gives it.
    #[serde(flatten)]
    authorities: BTreeMap<Authority, Digest>,
}

/// The file, as it was at one moment.
pub struct Known<'a> {
    own: &'a Fingerprints,
    entries: Vec<Entry>,
}

fn fingerprint(ca: &Pair) -> Option<Digest> {
    Some(Digest::of(pem::parse(&ca.cert).ok()?.contents()))
}

impl Entry {
    /// Counts the entry's CAs that the state has, whether they sign or are only trusted.
    fn shared_with(&self, state: &State) -> usize {
        let has = |(authority, digest): &(&Authority, &Digest)| {
            let pairs = [
                state.authorities.get(authority),
                state.other_authority(**authority),
            ];
            (pairs.into_iter().flatten()).any(|ca| fingerprint(ca).as_ref() == Some(digest))
        };
        self.authorities.iter().filter(has).count()
    }
}

impl Fingerprints {
    pub fn of(spec: &Spec) -> Self {
        let file = spec.file.as_deref().and_then(Path::file_name);
        Self {
            path: spec.host_path(FILE),
            spec: file.unwrap_or_default().to_string_lossy().into_owned(),
            name: spec.cluster.name.to_string(),
        }
    }

    /// Reads the file. Call this before reading the state, because a concurrent run writes the
    /// state first.
    pub fn read(&self) -> Result<Known<'_>> {
        let name = self.path.display();
        let mut stored = Stored::default();
        if self.path.exists() {
            let text = nodebake_core::text::read(&self.path)?;
            stored = toml::from_str(&text).map_err(|error| {
                let before = error.span().and_then(|span| text.get(..span.start));
                let line = before.unwrap_or_default().matches('\n').count() + 1;
                bad_input!(
                    "{name}:{line}: {}; restore it from version control",
                    error.message()
                )
            })?;
            if stored.version != VERSION {
                refuse!(
                    "{name}: its format is version {}, not {VERSION}; upgrade nodebake",
                    stored.version
                );
            }
        }
        Ok(Known {
            own: self,
            entries: stored.clusters,
        })
    }

    /// Writes the state's fingerprints to the file, and returns whether the file has changed.
    pub fn note(&self, state: &State) -> Result<bool> {
        let authorities = state.authorities.iter();
        let own = Entry {
            name: self.name.clone(),
            spec: self.spec.clone(),
            network_plugin: state.cluster.network_plugin(),
            authorities: authorities
                .filter_map(|(authority, ca)| Some((*authority, fingerprint(ca)?)))
                .collect(),
        };
        let folder = File::open(publish::parent(&self.path))?;
        // Some network filesystems cannot lock a folder. The write is atomic either way.
        let _ = folder.lock();
        let mut clusters = self.read()?.entries;
        let is_piped = !self.spec.is_empty() && !self.path.with_file_name(&self.spec).is_file();
        if own.authorities.is_empty() || clusters.contains(&own) || is_piped {
            return Ok(false);
        }
        clusters.retain(|entry| {
            !self.is_own(entry) && (entry.name == self.name || entry.shared_with(state) == 0)
        });
        // Other specs of this cluster follow a rotation too.
        for other in clusters
            .iter_mut()
            .filter(|entry| entry.shared_with(state) > 0)
        {
            other.authorities.clone_from(&own.authorities);
        }
        clusters.push(own);
        clusters.sort_by(|a, b| (&a.name, &a.spec).cmp(&(&b.name, &b.spec)));
        let text = toml::to_string(&Stored {
            version: VERSION,
            clusters,
        })?;
        publish::update_file(&self.path, format!("{HEADING}{text}").as_bytes()).map(|()| true)
    }

    /// Whether the entry is this spec's. An entry whose spec file is gone counts as this spec's,
    /// from before a rename.
    fn is_own(&self, entry: &Entry) -> bool {
        entry.name == self.name && (entry.spec == self.spec || !self.has_spec(entry))
    }

    fn has_spec(&self, entry: &Entry) -> bool {
        self.path.with_file_name(&entry.spec).exists()
    }
}

impl Known<'_> {
    fn own_entry(&self) -> Option<&Entry> {
        let entries = || self.entries.iter();
        let exact =
            entries().find(|entry| entry.name == self.own.name && entry.spec == self.own.spec);
        exact.or_else(|| entries().find(|entry| self.own.is_own(entry)))
    }

    pub fn network(&self, spec: &Spec) -> Option<RememberedNetwork> {
        let mut names = spec.nodes.keys();
        Some(
            match (self.own_entry()?.network_plugin, names.next(), names.next()) {
                (Some(plugin), ..) => RememberedNetwork::Chosen(plugin),
                (None, Some(only), None) => RememberedNetwork::OfOnlyNode(only.to_string()),
                (None, ..) => RememberedNetwork::OfSeveralNodes,
            },
        )
    }

    /// The fingerprint of each of this cluster's CAs.
    pub fn authorities(&self) -> Vec<Digest> {
        let own = self.own_entry().into_iter();
        own.flat_map(|entry| entry.authorities.values().cloned())
            .collect()
    }

    /// Refuses the `state` in `dir` if it is not this cluster's.
    pub fn check(&self, state: &State, dir: &Path, accepts_changes: bool) -> Result<()> {
        let Fingerprints { path, name, .. } = self.own;
        let path = path.display();
        let dir = dir.display();
        let entries = || self.entries.iter();
        let own = self.own_entry();
        let owner = entries().find(|entry| entry.shared_with(state) > 0);
        let was = state.cluster.name().or(owner.map(|entry| &*entry.name));
        if let Some(was) = was.filter(|was| was != name && !accepts_changes) {
            refuse!(
                "{dir}: this is the state of the cluster `{was}`, but the spec is for `{name}`; give each cluster its own --state, or to rename the cluster, pass --accept-changes once"
            );
        }
        match (own, owner) {
            (Some(own), _) if own.shared_with(state) < own.authorities.len() => {
                let found = if state.authorities.is_empty() {
                    "there is no state here"
                } else {
                    "this state has different CAs, or is missing some"
                };
                refuse!(
                    "{dir}: {found}, but {path} says that the cluster `{name}` has its CAs already, and a node with others would never join; restore the cluster's state, or name it with --state. To start a new cluster, or after a rotation that was not committed, remove its entry from that file"
                )
            }
            (None, Some(owner)) if !accepts_changes => refuse!(
                "{dir}: this is the state of the cluster in {}; give each cluster its own --state and cluster.name, or if both specs describe the same cluster, pass --accept-changes once",
                owner.spec
            ),
            _ => Ok(()),
        }
    }
}
