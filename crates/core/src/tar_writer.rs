//! The plain tar archives that hold disks.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};

use anyhow::Result;
use tar::{Builder, EntryType, Header};

use super::save::{PIECE, Saver};

pub struct TarWriter<'a, W: Write> {
    tar: Builder<W>,
    saver: &'a Saver<'a>,
    /// The user ID and the group ID of each member.
    owner: u64,
}

/// A reader that reports its progress, and fails when the run is cancelled.
struct ProgressReader<'a> {
    file: &'a File,
    saver: &'a Saver<'a>,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        if read > 0 {
            self.saver.advance(read as u64).map_err(io::Error::other)?;
        }
        Ok(read)
    }
}

impl<'a, W: Write> TarWriter<'a, W> {
    pub fn new(saver: &'a Saver<'a>, out: W, owner: u64) -> Self {
        let tar = Builder::new(out);
        Self { tar, saver, owner }
    }

    pub fn directory(&mut self, name: &str) -> Result<()> {
        self.add(name, EntryType::Directory, 0, io::empty())
    }

    pub fn text(&mut self, name: &str, text: &str) -> Result<()> {
        self.add(name, EntryType::Regular, text.len() as u64, text.as_bytes())
    }

    pub fn file(&mut self, name: &str, mut file: &File) -> Result<()> {
        file.rewind()?;
        let size = file.metadata()?.len();
        self.saver.expect(size);
        let reader = ProgressReader {
            file,
            saver: self.saver,
        };
        let content = BufReader::with_capacity(PIECE, reader);
        self.add(name, EntryType::Regular, size, content)
    }

    fn add(&mut self, name: &str, kind: EntryType, size: u64, content: impl Read) -> Result<()> {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        header.set_mtime(self.saver.time);
        header.set_size(size);
        Ok(self.tar.append_data(&mut header, name, content)?)
    }

    pub fn finish(self) -> Result<W> {
        let mut out = self.tar.into_inner()?;
        out.flush()?;
        Ok(out)
    }
}
