//! What a base has at the paths that a Plan writes. With that, a later bake can undo this one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::facts::Facts;
use crate::plan::{Access, Action, Content, FileKind, ImagePath, Outline};
use crate::platform::Os;
use crate::record::{Record, Replaced};
use crate::report::Reporter;
use crate::report::Warning;
use crate::rootfs::{self, Kind, ReadFs};
use crate::steps::{Planned, USER_FILES};

pub struct Beneath<'a> {
    /// Without any earlier bake.
    pub fs: &'a dyn ReadFs,
    pub facts: &'a Facts,
}

impl Beneath<'_> {
    /// Completes the record, and returns the files that keep what is replaced.
    pub fn note(&self, record: &mut Record, outline: &Outline) -> Result<Vec<Action>> {
        let (mut copies, mut replaced) = (Vec::new(), BTreeMap::new());
        for path in record.paths().filter(|_| self.facts.os == Os::Linux) {
            if let Some((original, copy)) = self.original(path, record)? {
                replaced.insert(path.clone(), original);
                copies.extend(copy);
            }
        }
        let mut paths = record
            .paths()
            .map(ImagePath::new)
            .collect::<Result<Vec<_>>>()?;
        paths.push(ImagePath::new(Record::path(self.facts.os))?);
        paths.extend(copies.iter().filter_map(Action::path).cloned());
        let planned = outline
            .claims()
            .filter(|it| it.is_directory)
            .map(|it| it.path.clone());
        let mut dirs = BTreeSet::from_iter(planned.clone());
        dirs.extend(
            paths
                .into_iter()
                .chain(planned)
                .flat_map(|it| it.ancestors().collect::<Vec<_>>()),
        );
        for dir in dirs {
            if !self.fs.exists(dir.as_path())? {
                record.directories.insert(dir.to_string());
            }
        }
        for name in record.accounts.clone() {
            if rootfs::uid(self.fs, &name)?.is_some() {
                record.accounts.remove(&name);
            }
        }
        record.replaced = replaced;
        Ok(copies)
    }

    /// A file may be replaced to be rid of a secret in it. So only a few files of settings
    /// are kept, and only where nodebake's own steps replace them.
    fn original(&self, path: &str, record: &Record) -> Result<Option<(Replaced, Option<Action>)>> {
        let real = self.fs.resolve_parent(path)?;
        let Some(stat) = self.fs.stat_if_reachable(&real)? else {
            return Ok(None);
        };
        Ok(match stat.kind {
            Kind::Link => {
                let target = self.fs.read_link(&real)?;
                target.to_str().map(|it| (Replaced::Link(it.into()), None))
            }
            Kind::File => {
                let is_own = record
                    .steps
                    .get(path)
                    .is_some_and(|step| step != USER_FILES);
                let is_kept = is_own && self.facts.settings.contains_key(path);
                let copy = || {
                    anyhow::Ok(Action::File {
                        path: Record::copy_of(path)?,
                        access: Access::root(0o600),
                        content: Content::Bytes(self.fs.bytes(&real)?.unwrap_or_default()),
                        kind: if stat.mode & 0o004 == 0 {
                            FileKind::Secret
                        } else {
                            FileKind::Configuration
                        },
                    })
                };
                let (uid, gid, mode) = (stat.uid, stat.gid, stat.mode);
                Some((
                    Replaced::File {
                        uid,
                        gid,
                        mode,
                        is_kept,
                    },
                    is_kept.then(copy).transpose()?,
                ))
            }
            _ => None,
        })
    }
}

/// Of the base's files that an earlier bake replaced for good, and that some node now does not write.
pub fn warn_of_emptied(going: &Record, planned: &[Planned], report: &dyn Reporter) {
    for (path, replaced) in &going.replaced {
        let writes = |it: &Planned| it.outline.claims().any(|claim| claim.path.as_str() == path);
        if matches!(replaced, Replaced::File { is_kept: false, .. }) && !planned.iter().all(writes)
        {
            report.warn(Warning::new(path, "it is left empty, as an earlier bake replaced the base's and this one does not write it", "add it to `files`, or bake from the original base"));
        }
    }
}
