//! Writes a file from start to end, while another thread hashes it and the kernel takes it to the disk.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Context, Result};
use nodebake_core::digest::{Digest, Hasher};
use rustix::fs::{Advice, fadvise};

/// The size of a write. It is small enough to stay in the processor's cache for both threads.
const PIECE: usize = 1 << 20;
/// The number of buffers in flight, which lets the hasher go on while a write waits.
const PIECES: usize = 8;
/// Writeback is started each time this many bytes are written.
const WRITEBACK: usize = 8 << 20;

/// What is done with the file, besides writing it.
#[derive(Clone, Copy, Default)]
pub struct StreamOptions {
    pub is_hashed: bool,
    /// An output is synced at the end, and a working file never is.
    pub will_be_synced: bool,
}

pub struct Stream<'a> {
    file: &'a File,
    options: StreamOptions,
    piece: Vec<u8>,
    filled: usize,
    unsynced: usize,
    full: SyncSender<(Vec<u8>, usize)>,
    empty: Receiver<Vec<u8>>,
    /// This callback is told how many more bytes are written. Its error cancels the work.
    advance: &'a dyn Fn(u64) -> Result<()>,
}

impl Stream<'_> {
    /// Calls `work` to write the empty `file`, and returns its digest if it is hashed.
    pub fn write(
        file: &File,
        options: StreamOptions,
        advance: &dyn Fn(u64) -> Result<()>,
        work: impl FnOnce(&mut Stream) -> Result<()>,
    ) -> Result<Option<Digest>> {
        let (full, to_hash) = sync_channel::<(Vec<u8>, usize)>(PIECES);
        let (hashed, empty) = sync_channel(PIECES);
        (1..PIECES).try_for_each(|_| hashed.send(Vec::new()))?;
        std::thread::scope(|scope| {
            let hashing = scope.spawn(move || {
                let mut hasher = Hasher::default();
                for (piece, length) in to_hash {
                    if options.is_hashed {
                        hasher.update(&piece[..length]);
                    }
                    let _ = hashed.send(piece);
                }
                options.is_hashed.then(|| hasher.finish())
            });
            let mut stream = Stream {
                file,
                options,
                piece: Vec::new(),
                filled: 0,
                unsynced: 0,
                full,
                empty,
                advance,
            };
            work(&mut stream).and_then(|()| stream.write_piece())?;
            drop(stream);
            hashing.join().ok().context("hashing failed")
        })
    }

    /// Appends `length` bytes, which `read` puts into the buffer that it is given.
    pub fn fill(
        &mut self,
        length: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> Result<()> {
        let end = self.filled + length;
        self.piece.resize(end.max(self.piece.len()), 0);
        read(&mut self.piece[self.filled..end])?;
        self.filled = end;
        if end >= PIECE {
            self.write_piece()
        } else {
            Ok(())
        }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.fill(bytes.len(), |mut to| to.write_all(bytes))
    }

    fn write_piece(&mut self) -> Result<()> {
        let length = std::mem::take(&mut self.filled);
        self.file.write_all(&self.piece[..length])?;
        self.unsynced += length;
        if self.options.will_be_synced && self.unsynced >= WRITEBACK {
            self.unsynced = 0;
            // This starts the writeback, and frees the pages whose writeback is done. Reusing those is
            // quicker than taking new ones, most of all in a virtual machine, and leaves the base cached.
            let _ = fadvise(self.file, 0, None, Advice::DontNeed);
        }
        let piece = std::mem::replace(&mut self.piece, self.empty.recv()?);
        self.full.send((piece, length))?;
        (self.advance)(length as u64)
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.get(..PIECE).unwrap_or(bytes);
        let unwrapped = |error: anyhow::Error| error.downcast().unwrap_or_else(io::Error::other);
        self.put(taken).map_err(unwrapped)?;
        Ok(taken.len())
    }

    /// The last piece is written when the work ends.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
