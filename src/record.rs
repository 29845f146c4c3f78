//! The record in each image: what nodebake put there. It holds no secret, and no secret's digest.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::document::versioned_json;
use crate::plan::{Action, Digests, FileKind, Outline};
use crate::platform::Os;

const FORMAT_VERSION: u32 = 1;

/// What lies in this folder does not outlast a boot, and so is not recorded.
pub const VOLATILE: &str = "/run/nodebake";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Of nodebake, Kubernetes, and the other releases whose versions are known.
    pub versions: BTreeMap<String, String>,
    pub files: BTreeMap<String, RecordedFile>,
    /// Each link's target.
    pub links: BTreeMap<String, String>,
    /// The file that defines each service. Windows has its services in the registry.
    pub services: BTreeMap<String, Option<String>>,
    /// For each name that a container image has on the node, the archive that holds it.
    pub images: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedFile {
    pub kind: FileKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

impl Record {
    /// No setting moves it, so that it can be found with no spec.
    pub fn path(os: Os) -> &'static str {
        match os {
            Os::Linux => "/etc/nodebake/record.json",
            Os::Windows => "/nodebake/record.json",
        }
    }

    /// What an image holds once `outline` is written over a base with the `earlier` record.
    pub fn of(
        outline: &Outline,
        digests: &Digests,
        versions: BTreeMap<String, String>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let kept = earlier.map(|earlier| earlier.kept_by(outline));
        let mut record = kept.transpose()?.unwrap_or_default();
        record.version = FORMAT_VERSION;
        record.versions.extend(versions);
        for action in outline.plan.actions() {
            match action {
                Action::File { path, .. } if path.as_path().starts_with(VOLATILE) => {}
                Action::File {
                    path,
                    content,
                    kind,
                    ..
                } => {
                    let digest = (!action.is_secret())
                        .then(|| digests.of(content))
                        .transpose()?;
                    record.files.insert(
                        path.to_string(),
                        RecordedFile {
                            kind: *kind,
                            digest,
                        },
                    );
                }
                Action::Link { path, target } => {
                    record.links.insert(path.to_string(), target.clone());
                }
                _ => {}
            }
        }
        for (name, file) in &outline.services {
            record
                .services
                .insert(name.clone(), file.as_ref().map(ToString::to_string));
        }
        for (path, images) in &outline.plan.archives {
            let names = images
                .iter()
                .flat_map(|it| it.aliases.iter().chain([&it.name]));
            record
                .images
                .extend(names.map(|name| (name.clone(), path.to_string())));
        }
        Ok(record)
    }

    /// The part of this record that `outline` neither writes over nor removes.
    fn kept_by(&self, outline: &Outline) -> Result<Self> {
        let mut removals: Vec<(&Path, GlobMatcher)> = Vec::new();
        for action in outline.plan.actions() {
            if let Action::Remove { dir, names } = action {
                for name in names {
                    let glob = GlobBuilder::new(name).literal_separator(true).build()?;
                    removals.push((dir.as_path(), glob.compile_matcher()));
                }
            }
        }
        let written: HashSet<_> = outline.claims().map(|claim| claim.path.as_str()).collect();
        let stays = |path: &str| {
            let is_removed = |(dir, glob): &(&Path, GlobMatcher)| {
                let below = Path::new(path).strip_prefix(dir);
                below.is_ok_and(|below| below.ancestors().any(|it| glob.is_match(it)))
            };
            !written.contains(path) && !removals.iter().any(is_removed)
        };
        let mut kept = self.clone();
        kept.files.retain(|path, _| stays(path));
        kept.links.retain(|path, _| stays(path));
        kept.services
            .retain(|_, file| file.as_deref().is_none_or(stays));
        kept.images.retain(|_, archive| stays(archive));
        Ok(kept)
    }

    /// Messages call the file by `name`.
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let (what, remedy) = ("the image's record", "remove it, or bake the image again");
        versioned_json(bytes, 1..=FORMAT_VERSION, name, what, remedy)
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
