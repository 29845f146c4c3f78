//! Where an image differs from an Outline. No finding quotes a file, which may be a secret.

use std::path::Path;

use anyhow::Result;

use super::outcome::Finding;
use super::survey::Survey;
use crate::digest::Digest;
use crate::plan::{Access, Action, Content, ImagePath, Outline, Reference, Unresolved};
use crate::platform::Os;
use crate::rootfs::{self, Acl, Kind, Stat};

pub struct Comparison<'a> {
    pub survey: &'a Survey<'a>,
    pub outline: &'a Outline,
}

impl Comparison<'_> {
    pub fn differences(&self, on_windows: Option<Result<Vec<Finding>>>) -> Result<Vec<Finding>> {
        let mut findings = on_windows.unwrap_or_else(|| self.on_linux())?;
        for file in self.unresolved() {
            let Some(path) = file.claim() else { continue };
            let problems = self.file(path, &file.access, |_| match &file.reference {
                Reference::LockedProgram(_, locked) => {
                    Ok(self.survey.digest(path.as_str())?.as_ref() != Some(locked))
                }
                _ => Ok(false),
            })?;
            findings.extend(problems.iter().map(|problem| Finding::new(path, problem)));
        }
        Ok(findings)
    }

    /// The files whose content the spec, the state and the lock file do not settle.
    pub fn not_compared(&self) -> Vec<Finding> {
        let unknown = self
            .unresolved()
            .filter(|it| !matches!(it.reference, Reference::LockedProgram(..)));
        let unknown =
            unknown.map(|it| Finding::new(&it.path, format!("that needs {}", it.reference)));
        let problem = "their annotation nodebake/inputs is a digest of those credentials";
        let pods = self.lacks_credentials() && self.survey.os == Os::Linux;
        unknown
            .chain(pods.then(|| Finding::new("static pods", problem)))
            .collect()
    }

    fn lacks_credentials(&self) -> bool {
        self.unresolved()
            .any(|it| it.reference == Reference::Credential)
    }

    /// The record is left out: the last release wrote none, and it has a check of its own.
    fn unresolved(&self) -> impl Iterator<Item = &Unresolved> {
        self.outline
            .unresolved
            .iter()
            .filter(|it| it.reference != Reference::Record)
    }

    fn on_linux(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for action in self.outline.plan.actions() {
            let (path, problems) = match action {
                Action::Directory { path, .. } => (path, self.directory(path)?),
                Action::File {
                    path,
                    access,
                    content,
                    ..
                } => (
                    path,
                    self.file(path, access, |stat| self.differs(path, stat, content))?,
                ),
                Action::Link { path, target } => (path, self.link(path, target)?),
                // These leave nothing that the Plan could name, or are Windows' to compare.
                Action::Packages(_) | Action::Run { .. } | Action::Windows(_) => continue,
                _ => {
                    findings.extend(self.undone(action)?);
                    continue;
                }
            };
            findings.extend(
                problems
                    .into_iter()
                    .map(|problem| Finding::new(path, problem)),
            );
        }
        Ok(findings)
    }

    /// Edits, removals and accounts change nothing the second time, unless something has undone them.
    fn undone(&self, action: &Action) -> Result<Vec<Finding>> {
        if let Action::Account(account) = action
            && self.survey.fs.exists(format!(
                "/usr/lib/sysusers.d/nodebake-{}.conf",
                account.name
            ))?
        {
            return Ok(Vec::new());
        }
        let changes = match rootfs::changes(self.survey.fs, &self.outline.plan, &[action]) {
            Err(error) if error.is::<crate::error::BadInput>() => {
                return Ok(vec![Finding::new("the image", error)]);
            }
            changes => changes?,
        };
        let mut expected = Vec::new();
        for path in self.outline.unresolved.iter().filter_map(Unresolved::claim) {
            expected.push(self.survey.fs.resolve_parent(path.as_path())?);
        }
        let unwanted = changes
            .removals
            .iter()
            .filter(|path| !expected.iter().any(|it| it.starts_with(path)))
            .map(|path| Finding::new(path.display(), "should not be there"));
        let edited = changes
            .rewrites
            .iter()
            .map(|(path, _)| path)
            .chain(changes.creations.iter().map(|new| &new.path));
        Ok(unwanted
            .chain(edited.map(|path| {
                Finding::new(path.display(), "lacks the change that a bake makes to it")
            }))
            .collect())
    }

    /// A directory of the base keeps its own owner and mode, so those are not compared.
    fn directory(&self, path: &ImagePath) -> Result<Vec<String>> {
        let stat = self.survey.fs.find(path.as_path())?.map(|(_, stat)| stat);
        Ok(wrong_kind(stat, Kind::Directory).into_iter().collect())
    }

    fn link(&self, path: &ImagePath, target: &str) -> Result<Vec<String>> {
        let real = self.survey.fs.resolve_parent(path.as_path())?;
        if let Some(problem) = wrong_kind(self.stat(&real)?, Kind::Link) {
            return Ok(vec![problem]);
        }
        let found = self.survey.fs.read_link(&real)?;
        Ok((found != Path::new(target))
            .then(|| format!("leads to {}, not {target}", found.display()))
            .into_iter()
            .collect())
    }

    fn stat(&self, real: &Path) -> Result<Option<Stat>> {
        let parent = real
            .parent()
            .map(|parent| self.survey.fs.find(parent))
            .transpose()?
            .flatten();
        match parent {
            Some((_, stat)) if stat.kind == Kind::Directory => self.survey.fs.stat(real),
            _ => Ok(None),
        }
    }

    fn file(
        &self,
        path: &ImagePath,
        access: &Access,
        differs: impl FnOnce(Stat) -> Result<bool>,
    ) -> Result<Vec<String>> {
        let real = self.survey.fs.resolve_parent(path.as_path())?;
        let stat = match self.stat(&real)? {
            Some(stat) if stat.kind == Kind::File => stat,
            other => return Ok(wrong_kind(other, Kind::File).into_iter().collect()),
        };
        let mut problems = match self.survey.os {
            Os::Linux => self.access(&real, stat, access)?,
            Os::Windows => Vec::new(),
        };
        if differs(stat)? {
            problems.push("has other content".into());
        }
        Ok(problems)
    }

    fn access(&self, real: &Path, stat: Stat, access: &Access) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        if !self.survey.has_owner(stat, access.uid, access.gid) {
            problems.push(format!(
                "is owned by {}:{}, not {}:{}",
                stat.uid, stat.gid, access.uid, access.gid
            ));
        }
        let mut acl = Acl::from_mode(access.mode);
        for reader in &access.readers {
            self.uid(reader)?
                .into_iter()
                .for_each(|uid| acl.add_reader(uid, false));
        }
        let mode = acl.mode() | access.mode & 0o7000;
        let found = self
            .survey
            .fs
            .acl(real)?
            .unwrap_or_else(|| Acl::from_mode(stat.mode));
        if stat.mode != mode {
            problems.push(format!("has mode {:04o}, not {mode:04o}", stat.mode));
        } else if found != acl {
            problems.push(format!(
                "has an ACL for the users {:?}, and should have one for {:?}",
                Vec::from_iter(found.readers()),
                access.readers
            ));
        }
        Ok(problems)
    }

    fn uid(&self, user: &str) -> Result<Option<u32>> {
        let planned = self.outline.plan.actions().find_map(|action| match action {
            Action::Account(account) if account.name == user => Some(account.uid),
            _ => None,
        });
        let passwd = self.survey.fs.text("/etc/passwd")?.unwrap_or_default();
        let listed = passwd.lines().find_map(|line| {
            line.strip_prefix(user)?
                .strip_prefix(':')?
                .split(':')
                .nth(1)
        });
        Ok(planned.or(listed.unwrap_or(user).parse().ok()))
    }

    fn differs(&self, path: &ImagePath, stat: Stat, content: &Content) -> Result<bool> {
        let expected = match content {
            _ if stat.size != content.size() => return Ok(true),
            Content::Bytes(bytes) if self.lacks_credentials() => {
                let found = self.survey.fs.bytes(path.as_path())?.unwrap_or_default();
                return Ok(less_credentials(&found).ne(less_credentials(bytes)));
            }
            Content::Bytes(bytes) => Digest::of(bytes),
            Content::Host(file) => Digest::of_file(&file.open()?, &Default::default())?.0,
        };
        Ok(self.survey.digest(path.as_str())? != Some(expected))
    }
}

/// A static pod carries a digest of the certificates that it reads.
fn less_credentials(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
        .filter(|line| !line.trim_ascii_start().starts_with(b"nodebake/inputs:"))
}

fn wrong_kind(stat: Option<Stat>, wanted: Kind) -> Option<String> {
    let name = |kind| match kind {
        Kind::Directory => "a directory",
        Kind::File => "a file",
        Kind::Link => "a link",
        Kind::Other => "a device, socket or pipe",
    };
    match stat {
        None => Some("is missing".into()),
        Some(stat) => {
            (stat.kind != wanted).then(|| format!("is {}, not {}", name(stat.kind), name(wanted)))
        }
    }
}
