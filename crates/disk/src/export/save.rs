//! Helpers for the writers of all disk formats: streams, progress, raw and qcow2 files, and
//! qemu-img.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Error, Result};
use nodebake_core::digest::Digest;
use nodebake_core::report::Reporter;
use nodebake_core::sparse;
use tempfile::NamedTempFile;

use super::qcow2::{Backing, Qcow2Writer};
use super::stream::{Stream, StreamOptions};
use super::{Machine, ids};
use crate::{CLUSTER_BYTES, View, WORK_FILE, qemu_img};

/// How much of a disk is read at once.
pub const PIECE: usize = 1 << 20;

/// An output's digest, if that is wanted.
pub type Saved = Result<Option<Digest>>;

pub struct Image<'a> {
    pub disk: View,
    pub machine: &'a Machine,
}

pub struct Saver<'a> {
    /// This directory holds the working file, which lies under the layers of every disk.
    pub work_dir: PathBuf,
    pub report: &'a dyn Reporter,
    /// The time to record in the outputs, in seconds since 1970.
    pub time: u64,
    /// With `SOURCE_DATE_EPOCH`, the same disk must give the same bytes.
    pub is_reproducible: bool,
    /// The options for the stream of every output.
    pub stream_options: StreamOptions,
    pub progress: Progress,
}

/// The counts of streamed bytes, over all outputs.
#[derive(Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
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

impl Saver<'_> {
    /// Reads a working file from its start, and counts its bytes in the progress.
    pub fn reader<'r>(&'r self, mut file: &'r File) -> Result<impl Read + 'r> {
        file.rewind()?;
        self.add_to_total(file.metadata()?.len());
        Ok(BufReader::with_capacity(
            PIECE,
            ProgressReader { file, saver: self },
        ))
    }

    /// Creates the output at `path`, and calls `work` to write it from start to end.
    pub fn stream(&self, path: &Path, work: impl FnOnce(&mut Stream) -> Result<()>) -> Saved {
        Stream::write(&File::create(path)?, self.stream_options, &|_| Ok(()), work)
    }

    /// Hashes an output that was not written in order, if its digest is wanted.
    pub fn read_back(&self, path: &Path) -> Saved {
        let file = File::open(path)?;
        super::sys::start_writeback(&file);
        let hash = || Ok(Digest::of_file(&file, self.report.cancellation())?.0);
        self.stream_options.is_hashed.then(hash).transpose()
    }

    /// Saves `disk` as a raw file: first the base, and then the layers over it. A raw base is
    /// copied as a file, which may be a reflink.
    pub fn raw(&self, disk: &View, path: &Path) -> Result<()> {
        let work_file = self.work_dir.join(WORK_FILE);
        let file = File::create(path)?;
        match disk.format() {
            "raw" => sparse::copy(&File::open(work_file)?, &file, self.report.cancellation())?,
            format => {
                self.qemu_img(&["convert", "-f", format, "-O", "raw"], &[&work_file, path])?
            }
        }
        super::sys::start_writeback(&file);
        let written = disk.written_after(0);
        let mut cluster = vec![0; CLUSTER_BYTES as usize];
        self.add_to_total(written.len() as u64 * CLUSTER_BYTES);
        for offset in written {
            disk.read_at(&mut cluster, offset)?;
            if sparse::is_zero(&cluster) {
                sparse::zero(&file, offset..offset + CLUSTER_BYTES)?;
            } else {
                file.write_all_at(&cluster, offset)?;
            }
            self.advance(CLUSTER_BYTES)?;
        }
        Ok(file.set_len(disk.size())?)
    }

    pub fn qcow2(&self, image: &Qcow2Writer, file: &File, options: StreamOptions) -> Saved {
        self.add_to_total(image.size());
        Stream::write(file, options, &|bytes| self.advance(bytes), |out| {
            image.write(out)
        })
    }

    pub fn whole_qcow2(&self, disk: &View, file: &File, options: StreamOptions) -> Saved {
        self.qcow2(&Qcow2Writer::of(disk, &disk.used()?, None)?, file, options)
    }

    pub fn id_of(&self, path: &Path) -> [u8; 16] {
        ids::new(path, self.time)
    }

    /// Returns the offsets of the pieces that are not holes. Such a piece may still be all zeros.
    pub fn used_pieces(&self, disk: &View) -> Result<BTreeSet<u64>> {
        Ok(disk
            .used()?
            .iter()
            .map(|start| start - start % PIECE as u64)
            .collect())
    }

    /// Adds `bytes` to the total that the progress bar shows.
    pub fn add_to_total(&self, bytes: u64) {
        self.progress.total.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Reports that `bytes` more have been streamed. Fails if the run is cancelled.
    pub fn advance(&self, bytes: u64) -> Result<()> {
        let Progress { done, total } = &self.progress;
        let done = done.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.report.progress(done, total.load(Ordering::Relaxed));
        self.report.cancellation().check()
    }

    /// Saves `disk` with `qemu-img convert`. `arguments` choose the output format.
    pub fn convert(&self, disk: &View, path: &Path, arguments: &[&str]) -> Result<()> {
        let layers = NamedTempFile::new_in(&self.work_dir)?;
        let backing = Backing {
            name: WORK_FILE,
            format: disk.format(),
        };
        let image = Qcow2Writer::of(disk, &disk.written_after(0), Some(backing))?;
        self.qcow2(&image, layers.as_file(), StreamOptions::default())?;
        let arguments = [&["convert", "-f", "qcow2"], arguments].concat();
        self.qemu_img(&arguments, &[layers.path(), path])
    }

    fn qemu_img(&self, arguments: &[&str], files: &[&Path]) -> Result<()> {
        let said = qemu_img::run(arguments, files, self.report.cancellation())?;
        said.map(drop).map_err(Error::msg)
    }
}
