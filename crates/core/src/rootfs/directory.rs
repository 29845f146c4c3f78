//! A directory of the host as a root filesystem.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::{Acl, Body, Changes, Creation, ReadFs, RootFs, Space, Stat};
use crate::error::refuse;
use crate::publish;
use crate::report::Reporter;
use crate::report::Warning;

/// A host directory as a root filesystem. Only root can change owners, so any other user owns all that is written.
pub struct Directory {
    root: PathBuf,
}

impl Directory {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Does something to the host's path for `path`, and names that path in any error.
    fn at<T>(&self, path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let host = self.host(path);
        match work(&host) {
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => refuse!(
                "{:.80}…: with the output's folder before it, this path is longer than this machine's limit of 4095 bytes; render a .tar, or shorten it",
                path.display().to_string()
            ),
            result => result.with_context(|| host.display().to_string()),
        }
    }

    fn host(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Creates a file, directory or link. It stays private until its owner and mode are set.
    fn create(&self, new: &Creation, report: &dyn Reporter) -> Result<()> {
        match &new.body {
            Body::Directory => {
                self.at(&new.path, |at| fs::DirBuilder::new().mode(0o700).create(at))
            }
            Body::Link(target) => self.at(&new.path, |at| symlink(target, at)),
            Body::File(content) => {
                let mut file = self.at(&new.path, |at| publish::create(at, true))?;
                content.copy_to(&mut file, report.cancellation())
            }
        }
    }
}

impl ReadFs for Directory {
    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        self.at(path, |at| match fs::symlink_metadata(at) {
            Ok(found) => Ok(Some(Stat::new(
                found.mode(),
                found.uid(),
                found.gid(),
                found.len(),
            ))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        })
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        self.at(dir, |at| {
            fs::read_dir(at)?
                .map(|entry| Ok(entry?.file_name()))
                .collect()
        })
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.at(path, |at| fs::read_link(at))
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.at(path, |at| {
            let mut file = File::open(at)?;
            file.seek(SeekFrom::Start(offset))?;
            let mut bytes = Vec::new();
            file.take(length as u64).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn acl(&self, path: &Path) -> Result<Option<Acl>> {
        let mut value = vec![0; 1 << 16];
        let length = self.at(path, |at| {
            match rustix::fs::lgetxattr(at, Acl::ATTRIBUTE, &mut value) {
                Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
                length => Ok(Some(length?)),
            }
        })?;
        let value = length.and_then(|length| value.get(..length));
        value.map(Acl::from_attribute).transpose()
    }
}

impl RootFs for Directory {
    /// No space is reported, as a host's filesystem may compress or share blocks.
    fn space(&self) -> Result<Vec<Space>> {
        Ok(Vec::new())
    }

    fn write(&mut self, changes: &Changes, report: &dyn Reporter) -> Result<()> {
        for path in &changes.removals {
            self.at(path, |at| {
                if fs::symlink_metadata(at)?.is_dir() {
                    fs::remove_dir_all(at)
                } else {
                    fs::remove_file(at)
                }
            })?;
        }
        for new in &changes.creations {
            report.cancellation().check()?;
            self.create(new, report)?;
        }
        for (path, bytes) in &changes.rewrites {
            self.at(path, |at| fs::write(at, bytes))?;
        }
        let time = publish::source_date()?;
        let as_root = rustix::process::geteuid().is_root();
        // Children go first, as a directory's mode may shut out even its owner.
        for new in changes.creations.iter().rev() {
            self.at(&new.path, |at| set_metadata(at, new, as_root, time))?;
        }
        for (path, acl) in &changes.acls {
            let value = acl.to_attribute();
            match rustix::fs::lsetxattr(
                self.host(path),
                Acl::ATTRIBUTE,
                &value,
                XattrFlags::empty(),
            ) {
                Err(Errno::NOTSUP) => report.warn(Warning::new(
                    path.display(),
                    "its `readers` are not applied, as this filesystem has no ACLs",
                    "render a tar to keep them",
                )),
                set => set.with_context(|| format!("setting the ACL of {}", path.display()))?,
            }
        }
        Ok(())
    }
}

fn set_metadata(at: &Path, new: &Creation, as_root: bool, time: Option<u64>) -> io::Result<()> {
    if as_root {
        match lchown(at, Some(new.uid), Some(new.gid)) {
            // Root in a user namespace or on an NFS client may not be allowed to change owners.
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::INVAL | Errno::PERM)
                ) => {}
            changed => changed?,
        }
    }
    if let Some(seconds) = time {
        let time = Timespec {
            tv_sec: seconds as i64,
            tv_nsec: 0,
        };
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        rustix::fs::utimensat(CWD, at, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    match new.body {
        Body::Link(_) => Ok(()),
        _ => fs::set_permissions(at, Permissions::from_mode(new.mode)),
    }
}
