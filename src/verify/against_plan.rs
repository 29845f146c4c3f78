//! Where an image differs from an Outline. No finding quotes a secret.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::outcome::Finding;
use super::survey::Survey;
use crate::digest::Digest;
use crate::error::BadInput;
use crate::plan::{
    Access, Action, Content, Edit, ImagePath, Outline, Packages, Reference, Unresolved,
};
use crate::platform::Os;
use crate::rootfs::{self, Acl, Kind, ReadFs, Stat};
use crate::secrets::mask_text;
use crate::steps::CIPHERS_ANNOTATION;

const MAX_SHOWN_BYTES: u64 = 256 << 10;
const MAX_SHOWN_LINES: usize = 40;
const OTHER_CONTENT: &str = "has other content";

/// `on_windows` has what a Windows engine found by comparing the Plan itself.
pub fn differences(
    survey: &Survey,
    outline: &Outline,
    on_windows: Option<Result<Vec<Finding>>>,
) -> Result<Vec<Finding>> {
    let mut comparison = Comparison {
        survey,
        fs: survey.fs,
        outline,
        is_booted: survey.is_booted()?,
        findings: Vec::new(),
    };
    match on_windows {
        Some(findings) => comparison.findings = findings?,
        None => (outline.plan.actions()).try_for_each(|action| comparison.action(action))?,
    }
    unresolved(outline).try_for_each(|file| comparison.unresolved(file))?;
    if let (Packages::Named { names, .. }, Some(facts)) = (&outline.packages, survey.facts) {
        for name in names.iter().filter(|name| !facts.installed.has(name)) {
            comparison.note(name, "is not installed");
        }
    }
    Ok(comparison.findings)
}

/// The files whose content the spec, the state and the lock file do not settle.
pub fn not_compared(outline: &Outline) -> Vec<Finding> {
    let unknown =
        unresolved(outline).filter(|it| !matches!(it.reference, Reference::LockedProgram(..)));
    let unknown = unknown.map(|it| Finding::new(&it.path, format!("that needs {}", it.reference)));
    let problem =
        "their annotations nodebake/inputs and nodebake/ciphers come from those credentials";
    let has_pods = lacks_credentials(outline) && outline.plan.os == Os::Linux;
    unknown
        .chain(has_pods.then(|| Finding::new("static pods", problem)))
        .collect()
}

/// The record is left out: release 0.1.0 wrote none, and it has a check of its own.
fn unresolved(outline: &Outline) -> impl Iterator<Item = &Unresolved> {
    (outline.unresolved.iter()).filter(|it| it.reference != Reference::Record)
}

fn lacks_credentials(outline: &Outline) -> bool {
    unresolved(outline).any(|it| matches!(it.reference, Reference::Credential | Reference::Secret))
}

struct Comparison<'a> {
    survey: &'a Survey<'a>,
    fs: &'a dyn ReadFs,
    outline: &'a Outline,
    is_booted: bool,
    findings: Vec<Finding>,
}

impl Comparison<'_> {
    fn note(&mut self, subject: impl Display, problem: impl Display) {
        self.findings.push(Finding::new(subject, problem));
    }

    fn action(&mut self, action: &Action) -> Result<()> {
        match action {
            // A directory of the base keeps its own owner and mode, so those are not compared.
            Action::Directory { path, .. } => _ = self.find(path, Kind::Directory)?,
            Action::File {
                path,
                access,
                content,
                ..
            } => {
                if let Some(stat) = self.file(path, access)?
                    && !self.holds(path, stat.size, content)?
                {
                    let difference = if action.is_secret() {
                        Vec::new()
                    } else {
                        self.difference(path, stat.size, content)?
                    };
                    self.findings.push(Finding {
                        difference,
                        ..Finding::new(path, OTHER_CONTENT)
                    });
                }
            }
            Action::Link { path, target } => {
                let found = self
                    .find(path, Kind::Link)?
                    .map(|(real, _)| self.fs.read_link(&real));
                if let Some(found) = found.transpose()?.filter(|it| it != Path::new(target)) {
                    self.note(path, format!("leads to {}, not {target}", found.display()));
                }
            }
            // These leave nothing that the Plan could name, or are Windows' to compare.
            Action::Packages(_)
            | Action::Prepare { .. }
            | Action::Run { .. }
            | Action::Windows(_) => {}
            Action::Account(account) if self.fs.exists(rootfs::sysusers_file(account))? => {}
            // A boot makes the logs, the machine ID and the keys that a bake removes.
            _ if self.is_booted
                && (action.removes()
                    || matches!(
                        action,
                        Action::Edit {
                            edit: Edit::Truncate | Edit::ForgetName,
                            ..
                        }
                    )) => {}
            _ => self.undone(action)?,
        }
        Ok(())
    }

    /// Its place, owner and mode are known, and a locked program's digest too.
    fn unresolved(&mut self, file: &Unresolved) -> Result<()> {
        if let Some(path) = file.claim()
            && self.file(path, &file.access)?.is_some()
            && let Reference::LockedProgram(_, locked) = &file.reference
            && self.survey.digest(path.as_str())?.as_ref() != Some(locked)
        {
            self.note(path, OTHER_CONTENT);
        }
        Ok(())
    }

    /// Edits, removals and accounts change nothing the second time, unless something has undone them.
    fn undone(&mut self, action: &Action) -> Result<()> {
        let changes = match rootfs::changes(self.fs, &self.outline.plan, &[action]) {
            Err(error) if error.is::<BadInput>() => {
                self.note("the image", error);
                return Ok(());
            }
            changes => changes?,
        };
        let spared = self.outline.unresolved.iter().filter_map(Unresolved::claim);
        let spared = spared.map(|path| self.fs.resolve_parent(path.as_path()));
        let spared = spared.collect::<Result<Vec<_>>>()?;
        for path in &changes.removals {
            if !spared.iter().any(|it| it.starts_with(path)) {
                self.note(path.display(), "should not be there");
            }
        }
        let edited = changes.rewrites.iter().map(|(path, _)| path);
        for path in edited.chain(changes.creations.iter().map(|new| &new.path)) {
            self.note(path.display(), "lacks the change that a bake makes to it");
        }
        Ok(())
    }

    /// What is at `path`, with its real path, if it is of the `wanted` kind. If not, that is noted.
    fn find(&mut self, path: &ImagePath, wanted: Kind) -> Result<Option<(PathBuf, Stat)>> {
        let name = |kind| match kind {
            Kind::Directory => "a directory",
            Kind::File => "a file",
            Kind::Link => "a link",
            Kind::Other => "a device, socket or pipe",
        };
        let real = match wanted {
            Kind::Directory => self.fs.resolve(path.as_path())?,
            _ => self.fs.resolve_parent(path.as_path())?,
        };
        match self.fs.stat_if_reachable(&real)? {
            Some(stat) if stat.kind == wanted => return Ok(Some((real, stat))),
            Some(stat) => self.note(
                path,
                format!("is {}, not {}", name(stat.kind), name(wanted)),
            ),
            None => self.note(path, "is missing"),
        }
        Ok(None)
    }

    /// Compares all but the content. `None` if there is no such file.
    fn file(&mut self, path: &ImagePath, access: &Access) -> Result<Option<Stat>> {
        let found = self.find(path, Kind::File)?;
        let Some((real, stat)) = found.as_ref().filter(|_| self.survey.os == Os::Linux) else {
            return Ok(found.map(|(_, stat)| stat));
        };
        let Access {
            uid, gid, readers, ..
        } = access;
        if !self.survey.has_owner(*stat, *uid, *gid) {
            self.note(
                path,
                format!("is owned by {}:{}, not {uid}:{gid}", stat.uid, stat.gid),
            );
        }
        let mut acl = Acl::from_mode(access.mode);
        for reader in readers {
            let uid = self
                .outline
                .plan
                .uid(reader)
                .or(rootfs::uid(self.fs, reader)?);
            uid.into_iter().for_each(|uid| acl.add_reader(uid, false));
        }
        let mode = acl.mode() | access.mode & 0o7000;
        let its_acl = self.fs.acl(real)?.unwrap_or(Acl::from_mode(stat.mode));
        if stat.mode != mode {
            self.note(path, format!("has mode {:04o}, not {mode:04o}", stat.mode));
        } else if its_acl != acl {
            let users = Vec::from_iter(its_acl.readers());
            self.note(
                path,
                format!("has an ACL for the users {users:?}, and should have one for {readers:?}"),
            );
        }
        Ok(Some(*stat))
    }

    /// Someone may have added a password to a file that had none.
    fn difference(&self, path: &ImagePath, size: u64, content: &Content) -> Result<Vec<String>> {
        let mut wanted = Vec::new();
        if size.max(content.size()) > MAX_SHOWN_BYTES {
            return Ok(Vec::new());
        }
        content.copy_to(&mut wanted, &Default::default())?;
        let found = self.fs.bytes(path.as_path())?.unwrap_or_default();
        let [Ok(wanted), Ok(found)] =
            [wanted, found].map(|it| String::from_utf8(it).map(|it| mask_text(&it, &[])))
        else {
            return Ok(Vec::new());
        };
        let diff = similar::TextDiff::from_lines(&wanted, &found)
            .unified_diff()
            .context_radius(1)
            .to_string();
        Ok(diff
            .lines()
            .take(MAX_SHOWN_LINES)
            .map(str::to_owned)
            .collect())
    }

    fn holds(&self, path: &ImagePath, size: u64, content: &Content) -> Result<bool> {
        let expected = match content {
            Content::Bytes(bytes)
                if lacks_credentials(self.outline) && size <= 2 * content.size() =>
            {
                let found = self.fs.bytes(path.as_path())?.unwrap_or_default();
                return Ok(less_credentials(&found).eq(less_credentials(bytes)));
            }
            _ if size != content.size() => return Ok(false),
            Content::Bytes(bytes) => Digest::of(bytes),
            Content::Host(file) => Digest::of_file(&file.open()?, &Default::default())?.0,
        };
        Ok(self.survey.digest(path.as_str())? == Some(expected))
    }
}

/// A static pod carries a digest of the certificates that it reads, and the names of its ciphers.
fn less_credentials(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let keys = ["nodebake/inputs", CIPHERS_ANNOTATION].map(str::as_bytes);
    text.split(|byte| *byte == b'\n').filter(move |line| {
        !keys
            .iter()
            .any(|key| line.trim_ascii_start().starts_with(key))
    })
}
