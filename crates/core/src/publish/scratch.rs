//! Private working directories that no crash leaves behind for long.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::report::Cancellation;

const PREFIX: &str = ".nodebake-tmp-";
const ATTEMPTS: usize = 20;

/// A directory that is removed when dropped. It stays locked while its process lives, so one that
/// is not locked was left by a killed run, and the next run in the same place removes it.
pub struct Scratch {
    path: PathBuf,
    /// The directories that were made to hold this one, deepest first.
    made: Vec<PathBuf>,
    _lock: File,
}

impl Scratch {
    /// A scratch directory on the filesystem that `output` will be on.
    pub fn beside(output: &Path) -> Result<Self> {
        Self::within(super::parent(output))
    }

    /// A scratch directory with room for a disk image. `/tmp` may lack that, as it is often in
    /// memory.
    pub fn for_disk_images() -> Result<Self> {
        let dir = std::env::var_os("TMPDIR").filter(|dir| !dir.is_empty());
        Self::within(Path::new(&dir.unwrap_or("/var/tmp".into())))
    }

    /// A scratch directory with a short, plain path. A socket's path holds about 100 bytes, and
    /// qemu gives a meaning to commas and colons in it.
    pub fn for_sockets() -> Result<Self> {
        let dir = std::env::temp_dir();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
        let fits = |text: &str| dir.is_absolute() && text.len() <= 70 && text.chars().all(is_plain);
        let chosen = dir.to_str().is_some_and(fits).then(|| Self::within(&dir));
        chosen
            .and_then(Result::ok)
            .map_or_else(|| Self::within(Path::new("/tmp")), Ok)
    }

    pub fn within(dir: &Path) -> Result<Self> {
        let making = || format!("making a working directory in {}", dir.display());
        let dir = std::path::absolute(dir).with_context(making)?;
        let made: Vec<_> = dir
            .ancestors()
            .take_while(|dir| !dir.exists())
            .map(Path::to_owned)
            .collect();
        clear_leftovers(&dir);
        for _ in 0..ATTEMPTS {
            let path = dir.join(format!("{PREFIX}{:08x}", getrandom::u32()?));
            if path.symlink_metadata().is_ok() {
                continue;
            }
            // Another run that is removing leftovers can remove a new directory before it is locked.
            match fs::create_dir_all(&dir).and_then(|()| make_locked(&path)) {
                Ok(Some(_lock)) => return Ok(Self { path, made, _lock }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(error).with_context(making);
                }
                _ => {}
            }
        }
        bail!("{}: other runs keep removing it", making())
    }

    /// A scratch directory that only one of this user's runs can hold in `dir` at a time. This
    /// waits for its turn.
    pub(super) fn exclusive(dir: &Path, cancellation: &Cancellation) -> Result<Self> {
        let path = dir.join(format!(
            "{PREFIX}turn-{}",
            rustix::process::geteuid().as_raw()
        ));
        loop {
            cancellation.check()?;
            let making = || format!("making {}", path.display());
            if let Some(_lock) = make_locked(&path).with_context(making)? {
                let made = Vec::new();
                return Ok(Self { path, made, _lock });
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The random part of the directory's name.
    pub fn id(&self) -> String {
        let name = self.path.file_name().unwrap_or_default();
        name.to_string_lossy().replace(PREFIX, "")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(&self.path);
        for dir in &self.made {
            // This fails, as it should, once an output is there.
            let _ = fs::remove_dir(dir);
        }
    }
}

/// Makes and locks `path`. The result is `None` while another run holds it, or if that run has just
/// removed it.
fn make_locked(path: &Path) -> io::Result<Option<File>> {
    match fs::DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let lock = match rustix::fs::open(path, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened?),
    };
    // Where the filesystem has no locks, no run can lock a leftover either, and so none is removed.
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        return Ok(None);
    }
    Ok(is_at(&lock, path).then_some(lock))
}

fn is_at(dir: &File, path: &Path) -> bool {
    matches!((dir.metadata(), fs::symlink_metadata(path)), (Ok(a), Ok(b)) if a.ino() == b.ino())
}

/// Removes what killed runs left in `dir`. Each directory is searched once per process, as a fleet
/// puts thousands of outputs in one.
fn clear_leftovers(dir: &Path) {
    static SEEN: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if !SEEN.lock().is_ok_and(|mut seen| seen.insert(dir.into())) {
        return;
    }
    let me = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry
                .metadata()
                .is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == me)
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
            && is_at(&lock, &entry.path())
        {
            remove_tree(&entry.path());
        }
    }
}

fn remove_tree(path: &Path) {
    if fs::remove_dir_all(path).is_err() {
        unlock_directories(path);
        let _ = fs::remove_dir_all(path);
    }
}

/// Makes a tree's directories writable, as an overlay may hold some that even their owner cannot change.
fn unlock_directories(dir: &Path) {
    let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            unlock_directories(&entry.path());
        }
    }
}
