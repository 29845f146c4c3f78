//! Records what the base has at the paths that a Plan writes, so that a later bake can undo this
//! one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use nodebake_core::contents::Contents;
use nodebake_core::error::refuse;
use nodebake_core::facts::Facts;
use nodebake_core::plan::{Access, Action, Content, FileKind, ImagePath, Outline};
use nodebake_core::platform::Os;
use nodebake_core::record::{Record, Replaced};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, Kind, ReadFs};
use nodebake_core::secrets::{self, Secrecy};

pub struct BaseFiles<'a> {
    /// The base's filesystem, as it was before any earlier bake.
    pub fs: &'a dyn ReadFs,
    pub facts: &'a Facts,
}

impl BaseFiles<'_> {
    /// Completes the record of `outline`, and returns the actions that write backup copies of
    /// replaced files.
    pub fn note_replaced(
        &self,
        record: &mut Record,
        outline: &Outline,
        contents: &Contents,
    ) -> Result<Vec<Action>> {
        // A file may be replaced in order to remove a secret, so only a few settings files are
        // backed up.
        let settings = self.facts.settings.keys();
        let mut worth_keeping: BTreeSet<&str> =
            settings.map(|path| contents.real_path(path)).collect();
        for path in &outline.discarded {
            worth_keeping.remove(contents.real_path(path.as_str()));
        }
        let mut copies = Vec::new();
        let paths = record.paths().filter(|_| self.facts.os == Os::Linux);
        for path in paths.cloned().collect::<Vec<_>>() {
            let is_kept = worth_keeping.contains(path.as_str());
            let Some(mut original) = self.original(&path, is_kept)? else {
                continue;
            };
            if let Replaced::File { is_empty, .. } = &mut original {
                *is_empty |= outline.plan.cleans(Path::new(&path))?;
            }
            if let Replaced::File {
                is_kept: true,
                mode,
                ..
            } = original
            {
                let copy = Record::copy_of(&path)?;
                for folder in copy.ancestors() {
                    if !self.fs.exists(folder.as_path())? {
                        record
                            .access
                            .insert(folder.to_string(), Access::root(0o755));
                        record.directories.insert(folder.to_string());
                    }
                }
                copies.push(self.copy(&path, copy, mode)?);
            }
            record.replaced.insert(path, original);
        }
        for name in record.accounts.clone() {
            if rootfs::uid(self.fs, &name)?.is_some() {
                record.accounts.remove(&name);
            }
        }
        Ok(copies)
    }

    fn original(&self, real: &str, is_kept: bool) -> Result<Option<Replaced>> {
        let Some(stat) = self.fs.stat_if_reachable(Path::new(real))? else {
            return Ok(None);
        };
        // A file that an earlier bake replaced without keeping a copy only seems to be empty.
        let earlier = self
            .facts
            .record
            .as_ref()
            .and_then(|record| record.replaced.get(real));
        let is_lost = earlier.is_some_and(Replaced::is_lost);
        Ok(match stat.kind {
            Kind::Link => {
                let target = self.fs.read_link(Path::new(real))?;
                target.to_str().map(|target| Replaced::Link(target.into()))
            }
            Kind::File => Some(Replaced::File {
                uid: stat.uid,
                gid: stat.gid,
                mode: stat.mode,
                is_kept: is_kept && !is_lost,
                is_empty: stat.size == 0 && !is_lost,
            }),
            Kind::Directory | Kind::Other => None,
        })
    }

    fn copy(&self, original: &str, path: ImagePath, mode: u32) -> Result<Action> {
        let bytes = self.fs.bytes(original)?.unwrap_or_default();
        let is_secret = mode & 0o004 == 0 || secrets::is_in_text(&String::from_utf8_lossy(&bytes));
        Ok(Action::File {
            path,
            access: Access::root(0o600),
            content: Content::Bytes(bytes),
            kind: FileKind::of(&Secrecy::known_if(is_secret)),
        })
    }
}

/// Refuses a bake that would need a file which the `superseded` bake replaced without keeping a copy.
pub fn check_restorable(superseded: &Record, outline: &Outline, contents: &Contents) -> Result<()> {
    let written: BTreeSet<&str> = contents
        .paths()
        .chain(outline.claims().map(|claim| claim.path.as_str()))
        .collect();
    let lost = superseded
        .replaced
        .iter()
        .filter(|(_, original)| original.is_lost());
    for (path, _) in lost.filter(|(path, _)| !written.contains(path.as_str())) {
        if !outline.plan.cleans(Path::new(path))? {
            refuse!(
                "the base is a baked image, and its earlier bake replaced {path} without keeping a copy. This bake does not write that file, and cannot restore the original; bake from the original base, or add the file to `files`"
            );
        }
    }
    Ok(())
}

/// Reports the packages and scripts of the earlier bake that stay in the image although the new
/// `record` does not list them.
pub fn report_what_stays(superseded: &Record, record: &Record, report: &dyn Reporter) {
    let lines_of = |record: &Record, name: &str| -> BTreeSet<String> {
        let setting = record
            .settings
            .as_ref()
            .and_then(|settings| settings.get(name));
        let lines = setting.and_then(|setting| setting.lines.as_ref());
        lines.into_iter().flat_map(|lines| lines.texts()).collect()
    };
    let lasting = superseded
        .settings
        .iter()
        .flatten()
        .filter(|(_, setting)| setting.is_lasting);
    let staying: Vec<&str> = lasting
        .map(|(name, _)| name.as_str())
        .filter(|name| !lines_of(superseded, name).is_subset(&lines_of(record, name)))
        .collect();
    if !staying.is_empty() {
        report.notice(&format!(
            "the base is a baked image, and the changes that its earlier bake made for these settings remain: {}. For an image without those changes, bake from the original base",
            staying.join(", ")
        ));
    }
}
