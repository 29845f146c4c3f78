//! Where a Linux root filesystem differs from a Plan. No finding quotes a file, which may be a secret.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::Result;

use super::Expected;
use super::checks::Finding;
use super::survey::Survey;
use crate::plan::{Access, Action, Content, ImagePath};
use crate::rootfs::{self, Acl, Kind, ReadFs, Stat};

pub struct Comparison<'a> {
    survey: &'a Survey<'a>,
    fs: &'a dyn ReadFs,
    expected: &'a Expected,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(survey: &'a Survey<'a>, expected: &'a Expected) -> Self {
        Self {
            survey,
            fs: survey.fs,
            expected,
        }
    }

    pub fn differences(&self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for action in self.expected.plan.actions() {
            let (path, problems) = match action {
                Action::Directory { path, .. } => (path, self.directory(path)?),
                Action::File {
                    path,
                    access,
                    content,
                    secret,
                } => (path, self.file(path, access, content, *secret)?),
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
            && self.fs.exists(format!(
                "/usr/lib/sysusers.d/nodebake-{}.conf",
                account.name
            ))?
        {
            return Ok(Vec::new());
        }
        let changes = match rootfs::changes(self.fs, &self.expected.plan, &[action]) {
            Err(error) if error.is::<crate::error::BadInput>() => {
                return Ok(vec![Finding::new("the image", error)]);
            }
            changes => changes?,
        };
        let unwanted = changes
            .removals
            .iter()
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
        let stat = self.fs.find(path.as_path())?.map(|(_, stat)| stat);
        Ok(wrong_kind(stat, Kind::Directory).into_iter().collect())
    }

    fn link(&self, path: &ImagePath, target: &str) -> Result<Vec<String>> {
        let real = self.fs.resolve_parent(path.as_path())?;
        if let Some(problem) = wrong_kind(self.stat(&real)?, Kind::Link) {
            return Ok(vec![problem]);
        }
        let found = self.fs.read_link(&real)?;
        Ok((found != Path::new(target))
            .then(|| format!("leads to {}, not {target}", found.display()))
            .into_iter()
            .collect())
    }

    fn stat(&self, real: &Path) -> Result<Option<Stat>> {
        let parent = real
            .parent()
            .map(|parent| self.fs.find(parent))
            .transpose()?
            .flatten();
        match parent {
            Some((_, stat)) if stat.kind == Kind::Directory => self.fs.stat(real),
            _ => Ok(None),
        }
    }

    fn file(
        &self,
        path: &ImagePath,
        access: &Access,
        content: &Content,
        secret: bool,
    ) -> Result<Vec<String>> {
        let real = self.fs.resolve_parent(path.as_path())?;
        let stat = match self.stat(&real)? {
            Some(stat) if stat.kind == Kind::File => stat,
            other => return Ok(wrong_kind(other, Kind::File).into_iter().collect()),
        };
        let mut problems = self.access(&real, stat, access)?;
        let is_credential =
            secret || path.as_str().ends_with(".pem") || path.as_str().ends_with(".crt");
        if (self.expected.has_credentials || !is_credential)
            && !self.has_content(&real, stat, content)?
        {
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
        let planned = self
            .expected
            .plan
            .actions()
            .find_map(|action| match action {
                Action::Account(account) if account.name == user => Some(account.uid),
                _ => None,
            });
        let passwd = self.fs.text("/etc/passwd")?.unwrap_or_default();
        let listed = passwd.lines().find_map(|line| {
            line.strip_prefix(user)?
                .strip_prefix(':')?
                .split(':')
                .nth(1)
        });
        Ok(planned.or(listed.unwrap_or(user).parse().ok()))
    }

    fn has_content(&self, real: &Path, stat: Stat, content: &Content) -> Result<bool> {
        match content {
            // A stand-in for something that has not been downloaded.
            Content::Host(file)
                if file.size == 0 && !file.path.is_absolute() && !file.path.exists() =>
            {
                Ok(true)
            }
            Content::Bytes(bytes)
                if !self.expected.has_credentials && stat.size == content.size() =>
            {
                Ok(less_credentials(&self.fs.bytes(real)?.unwrap_or_default())
                    .eq(less_credentials(bytes)))
            }
            _ if stat.size != content.size() => Ok(false),
            Content::Bytes(bytes) => self.matches(real, bytes.as_slice()),
            Content::Host(file) => self.matches(real, BufReader::new(file.open()?)),
        }
    }

    fn matches(&self, real: &Path, expected: impl Read) -> Result<bool> {
        let mut comparer = Comparer {
            expected,
            is_same: true,
        };
        self.fs.copy_out(real, &mut comparer)?;
        Ok(comparer.is_same)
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

struct Comparer<R> {
    expected: R,
    is_same: bool,
}

impl<R: Read> Write for Comparer<R> {
    fn write(&mut self, found: &[u8]) -> io::Result<usize> {
        let mut expected = vec![0; found.len()];
        self.expected.read_exact(&mut expected)?;
        self.is_same &= expected == found;
        Ok(found.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
