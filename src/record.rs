//! The record in each image: what nodebake put there. It holds no secret, and no secret's digest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::document::versioned_json;
use crate::plan::{Action, Digests, Edit, Entry, FileKind, ImagePath, Outline, Subject, windows};
use crate::platform::Os;

const FORMAT_VERSION: u32 = 1;

/// What lies in this folder does not outlast a boot, and so is not recorded.
pub const VOLATILE: &str = "/run/nodebake";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// `None` in the record of an earlier release.
    pub node: Option<Subject>,
    /// Of nodebake, Kubernetes, and the other releases whose versions are known.
    pub versions: BTreeMap<String, String>,
    pub files: BTreeMap<String, RecordedFile>,
    /// Each link's target.
    pub links: BTreeMap<String, String>,
    /// The file that defines each service. Windows has its services in the registry.
    pub services: BTreeMap<String, Option<String>>,
    /// For each name that a container image has on the node, the archive that holds it.
    pub images: BTreeMap<String, String>,
    /// The step that made each path, Windows service or account. With the rest, a later bake can
    /// undo this one.
    pub steps: BTreeMap<String, String>,
    /// The accounts and directories that the base did not have.
    pub accounts: BTreeSet<String>,
    pub directories: BTreeSet<String>,
    /// For each file of the base that was edited, the edit that undoes that.
    pub edits: BTreeMap<String, Edit>,
    /// The files and links of the base that were replaced.
    pub replaced: BTreeMap<String, Replaced>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Replaced {
    /// If it `is_kept`, its bytes are in the image, at [`Record::copy_of`] its path.
    #[serde(rename_all = "camelCase")]
    File {
        uid: u32,
        gid: u32,
        mode: u32,
        is_kept: bool,
    },
    Link(String),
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

    /// Where an image keeps the file of the base that was at `path`.
    pub fn copy_of(path: &str) -> Result<ImagePath> {
        ImagePath::new(format!(
            "/etc/nodebake/replaced/{:.16}",
            Digest::of(path).hex()
        ))
    }

    /// Its files and links.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.files.keys().chain(self.links.keys())
    }

    /// The part that the steps made which pass `wanted`.
    pub fn of_steps(&self, wanted: impl Fn(&str) -> bool) -> Self {
        self.only(|key| self.steps.get(key).is_some_and(|step| wanted(step)))
    }

    /// What an image holds once `outline` is written over what is left of an `earlier` bake.
    /// It does not yet say what the base had.
    pub fn of(
        outline: &Outline,
        digests: &Digests,
        versions: BTreeMap<String, String>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let kept = earlier.map(|earlier| earlier.kept_by(outline));
        let mut record = kept.transpose()?.unwrap_or_default();
        record.version = FORMAT_VERSION;
        record.node.clone_from(&outline.subject);
        record.directories.clear();
        if record.steps.is_empty() {
            record.versions.clear();
        }
        record.versions.extend(versions);
        for Entry { step, action } in &outline.plan.entries {
            let key = match action {
                Action::File { path, .. } if path.as_path().starts_with(VOLATILE) => continue,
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
                    path.as_str()
                }
                Action::Link { path, target }
                | Action::Windows(windows::Action::DirectoryLink { path, target }) => {
                    record.links.insert(path.to_string(), target.clone());
                    path.as_str()
                }
                Action::Edit { path, edit } => {
                    let Some(reverse) = edit.reverse() else {
                        continue;
                    };
                    record.edits.insert(path.to_string(), reverse);
                    path.as_str()
                }
                Action::Account(account) => {
                    record.accounts.insert(account.name.clone());
                    &account.name
                }
                Action::Windows(windows::Action::Service(service)) => service.name,
                _ => continue,
            };
            record.steps.insert(key.to_owned(), (*step).to_owned());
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
        Ok(self.only(stays))
    }

    /// The part whose paths and names pass `stays`.
    fn only(&self, stays: impl Fn(&str) -> bool) -> Self {
        let mut kept = self.clone();
        kept.files.retain(|path, _| stays(path));
        kept.links.retain(|path, _| stays(path));
        (kept.services).retain(|name, file| stays(file.as_ref().unwrap_or(name)));
        kept.images.retain(|_, archive| stays(archive));
        kept.steps.retain(|key, _| stays(key));
        kept.accounts.retain(|name| stays(name));
        kept.edits.retain(|path, _| stays(path));
        kept.replaced.retain(|path, _| stays(path));
        kept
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
