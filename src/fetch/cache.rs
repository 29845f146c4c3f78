//! The cache: blobs named by their digests, and what is made from them.
//!
//! Each file is renamed into place once it is checked and synced. It is also "sealed": it gets a
//! fixed modification time, so that a later write can be detected without reading the file again.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nodebake_core::cache::LAYOUT;
use nodebake_core::digest::{Digest, Hasher};
use nodebake_core::publish::{self, Scratch};
use nodebake_core::report::Cancellation;

/// The modification time of a checked file, after the Unix epoch. Any fixed time in the past works.
const SEALED_MTIME: Duration = Duration::from_secs(1_000_000_000);
/// The size of I/O buffers, in bytes.
pub const CHUNK: usize = 256 << 10;

pub struct Cache<'a> {
    root: PathBuf,
    /// Whether to hash every blob again, and to make every derived file again.
    checks_again: bool,
    pub cancellation: &'a Cancellation,
}

/// A blob that is being written. Dropping it leaves no file behind.
pub struct PendingDownload {
    file: File,
    hasher: Hasher,
    pub size: u64,
    /// The `Content-Encoding` that its server stated.
    pub encoding: Option<String>,
    expected: Digest,
    scratch: Scratch,
}

impl<'a> Cache<'a> {
    pub fn new(dir: &Path, checks_again: bool, cancellation: &'a Cancellation) -> Result<Self> {
        Ok(Self {
            root: std::path::absolute(dir)?.join(LAYOUT),
            checks_again,
            cancellation,
        })
    }

    pub fn path(&self, digest: &Digest) -> PathBuf {
        self.root.join(digest.member())
    }

    /// Whether the cache has the blob. A damaged blob counts as absent.
    pub fn has(&self, digest: &Digest) -> Result<bool> {
        let path = self.path(digest);
        if !self.checks_again && is_sealed(&path) {
            return Ok(true);
        }
        let Ok(mut file) = File::open(&path) else {
            return Ok(false);
        };
        let mut hasher = digest.hasher();
        let read = self.each_chunk(&mut file, |chunk| {
            hasher.update(chunk);
            Ok(())
        });
        read.with_context(|| format!("reading {}", path.display()))?;
        let is_intact = hasher.finish() == *digest;
        // The error is ignored, as the cache may be read-only.
        let _ = file.set_modified(if is_intact {
            SystemTime::UNIX_EPOCH + SEALED_MTIME
        } else {
            SystemTime::now()
        });
        Ok(is_intact)
    }

    /// Makes sure that the cache has a blob. If it is absent, one thread of one process runs `fill`
    /// to write it.
    pub fn ensure(
        &self,
        digest: &Digest,
        fill: impl FnOnce(&mut PendingDownload) -> Result<()>,
    ) -> Result<()> {
        if self.has(digest)? {
            return Ok(());
        }
        let _lock = self.lock(digest)?;
        if self.has(digest)? {
            return Ok(());
        }
        let mut draft = self.draft(digest)?;
        fill(&mut draft)?;
        let found = draft.hasher.finish();
        let expected = draft.expected;
        // Some servers state an encoding for a .tar.gz that they send unchanged, so the encoding is
        // a fault only if the digest is wrong.
        if let Some(encoding) = draft.encoding.filter(|_| found != expected) {
            anyhow::bail!(Encoded(encoding));
        }
        ensure!(found == expected, WrongDigest { found, expected });
        self.publish(&draft.scratch.path().join("blob"), &self.path(digest))
    }

    /// Has `fill` write a blob whose digest nobody has stated, and returns its SHA-256 digest.
    pub fn receive(&self, fill: impl FnOnce(&mut PendingDownload) -> Result<()>) -> Result<Digest> {
        // Only the algorithm of this digest is used.
        let mut draft = self.draft(&Digest::of(""))?;
        fill(&mut draft)?;
        if let Some(encoding) = draft.encoding {
            anyhow::bail!(Encoded(encoding));
        }
        let digest = draft.hasher.finish();
        let _lock = self.lock(&digest)?;
        if !self.has(&digest)? {
            self.publish(&draft.scratch.path().join("blob"), &self.path(&digest))?;
        }
        Ok(digest)
    }

    fn draft(&self, expected: &Digest) -> Result<PendingDownload> {
        let scratch = self.scratch()?;
        Ok(PendingDownload {
            file: publish::create(&scratch.path().join("blob"), false)?,
            hasher: expected.hasher(),
            size: 0,
            encoding: None,
            expected: expected.clone(),
            scratch,
        })
    }

    pub fn store(&self, digest: &Digest, mut content: impl Read) -> Result<()> {
        self.ensure(digest, |draft| {
            self.each_chunk(&mut content, |chunk| draft.write(chunk))
        })
    }

    /// Returns the path of a file or flat folder that depends only on `key`. If it is absent,
    /// `make` makes it at the path that it is given.
    pub fn derive(
        &self,
        kind: &str,
        key: &Digest,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = self.root.join(kind).join(key.hex());
        let is_ready = || !self.checks_again && is_sealed(&path);
        if is_ready() {
            return Ok(path);
        }
        let _lock = self.lock(key)?;
        if !is_ready() {
            let scratch = self.scratch()?;
            let draft = scratch.path().join(kind);
            make(&draft)?;
            self.publish(&draft, &path)?;
        }
        Ok(path)
    }

    /// Records the digest that a URL or image name had, for an offline run with no lock file.
    pub fn remember(&self, name: &str, digest: &Digest) -> Result<()> {
        let path = self.name_file(name);
        self.make_folder(publish::parent(&path))?;
        publish::write_file(&path, digest.to_string().as_bytes(), 0o644, true)
    }

    pub fn recall(&self, name: &str) -> Option<Digest> {
        fs::read_to_string(self.name_file(name)).ok()?.parse().ok()
    }

    fn name_file(&self, name: &str) -> PathBuf {
        self.root.join("names").join(Digest::of(name).hex())
    }

    fn each_chunk(
        &self,
        content: &mut impl Read,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::with_capacity(CHUNK);
        while content.take(CHUNK as u64).read_to_end(&mut buffer)? > 0 {
            self.cancellation.check()?;
            take(&buffer)?;
            buffer.clear();
        }
        Ok(())
    }

    /// Seals `draft` and moves it to `path`. A folder's files are replaced one by one, as another
    /// process may be reading them.
    fn publish(&self, draft: &Path, path: &Path) -> Result<()> {
        let writing = || format!("writing {}", path.display());
        if !draft.is_dir() {
            self.make_folder(publish::parent(path))?;
            fs::set_permissions(draft, Permissions::from_mode(0o444)).with_context(writing)?;
            return seal(draft)
                .and_then(|()| fs::rename(draft, path))
                .with_context(writing);
        }
        self.make_folder(path)?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if !draft.join(entry.file_name()).exists() {
                fs::remove_file(entry.path()).with_context(writing)?;
            }
        }
        for entry in fs::read_dir(draft)?.collect::<io::Result<Vec<_>>>()? {
            self.publish(&entry.path(), &path.join(entry.file_name()))?;
        }
        seal(path).with_context(writing)
    }

    fn lock(&self, digest: &Digest) -> Result<File> {
        let dir = self.root.join("locks");
        self.make_folder(&dir)?;
        let path = dir.join(digest.hex());
        let locking = || format!("locking {}", path.display());
        let file = File::create(&path).with_context(locking)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(TryLockError::Error(error)) => return Err(error).with_context(locking),
            }
            self.cancellation.check()?;
        }
    }

    fn scratch(&self) -> Result<Scratch> {
        let dir = self.root.join("tmp");
        self.make_folder(&dir)?;
        Scratch::within(&dir)
    }

    fn make_folder(&self, dir: &Path) -> Result<()> {
        fs::create_dir_all(dir).with_context(|| {
            format!(
                "creating {} (use --cache to choose another folder)",
                dir.display()
            )
        })
    }
}

impl PendingDownload {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all(bytes)
            .with_context(|| format!("writing in {}", self.scratch.path().display()))?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(())
    }

    pub fn restart(&mut self) -> Result<()> {
        self.file.set_len(0)?;
        io::Seek::rewind(&mut self.file)?;
        self.hasher = self.expected.hasher();
        self.size = 0;
        Ok(())
    }
}

#[derive(Debug, derive_more::Display)]
#[display("its digest is {found}, not {expected}, so it was not kept")]
pub struct WrongDigest {
    pub found: Digest,
    pub expected: Digest,
}

fn seal(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    file.set_modified(SystemTime::UNIX_EPOCH + SEALED_MTIME)?;
    file.sync_all()
}

fn is_sealed(path: &Path) -> bool {
    walkdir::WalkDir::new(path).into_iter().all(|entry| {
        let modified = entry
            .ok()
            .and_then(|entry| entry.metadata().ok()?.modified().ok());
        modified == Some(SystemTime::UNIX_EPOCH + SEALED_MTIME)
    })
}

#[derive(Debug, derive_more::Display)]
#[display(
    "it was sent with `Content-Encoding: {_0}`, which was not asked for, and so is not the published file; turn compression off in the mirror or the proxy"
)]
pub struct Encoded(pub String);
