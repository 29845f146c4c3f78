//! Lists the directories of a FAT filesystem, such as the EFI partition, to check that nothing
//! there must change.

use std::ffi::OsString;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result};
use fatfs::{FileSystem, FsOptions};
use nodebake_core::rootfs::Stat;

use crate::partitions::Partition;
use crate::window::{Cursor, Window};

/// The most entries that a FAT directory can hold. A directory that seems to have more has a loop.
const MAX_ENTRIES: usize = 1 << 16;
/// The limit on reads, which is far more than it takes to find and list a directory.
const MAX_READS: u32 = 2 << 20;

#[derive(Clone)]
pub struct Fat {
    window: Window,
    pub partition: Partition,
    pub id: u32,
    pub label: String,
}

impl Fat {
    /// Returns `None` if the partition holds something else.
    pub fn open(window: Window, partition: Partition) -> Option<Self> {
        let (id, label) = mount(&window)
            .map(|fs| (fs.volume_id(), fs.volume_label()))
            .ok()?;
        Some(Self {
            window,
            partition,
            id,
            label,
        })
    }

    /// Lists the directory at the relative path `dir`. A missing directory counts as empty.
    pub fn entries(&self, dir: &Path) -> Result<Vec<(OsString, Stat)>> {
        let fs = mount(&self.window)?;
        let dir = match dir.to_str().context("the path is not UTF-8")? {
            "" => fs.root_dir(),
            path => match fs.root_dir().open_dir(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
                dir => dir?,
            },
        };
        let mut entries = Vec::new();
        for entry in dir.iter().take(MAX_ENTRIES) {
            let entry = entry?;
            // FAT has no modes, so each entry is a directory or a regular file with the mode 0700.
            let mode = if entry.is_dir() { 0o040_700 } else { 0o100_700 };
            if ![".", ".."].contains(&&*entry.file_name()) {
                entries.push((entry.file_name().into(), Stat::new(mode, 0, 0, entry.len())));
            }
        }
        Ok(entries)
    }
}

fn mount(window: &Window) -> io::Result<FileSystem<ReadOnly<'_>>> {
    let stream = ReadOnly {
        cursor: Cursor::new(window, 0),
        reads_left: MAX_READS,
    };
    FileSystem::new(stream, FsOptions::new())
}

struct ReadOnly<'a> {
    cursor: Cursor<'a>,
    /// Without a limit, the library would follow a loop of clusters for ever.
    reads_left: u32,
}

impl Read for ReadOnly<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads_left = self
            .reads_left
            .checked_sub(1)
            .ok_or(io::ErrorKind::InvalidData)?;
        self.cursor.read(buffer)
    }
}

impl Seek for ReadOnly<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.cursor.seek(to)
    }
}

impl Write for ReadOnly<'_> {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
