//! The ways in which a disk becomes a file. The table of formats picks among them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Error, Result, anyhow};
use tempfile::NamedTempFile;

use super::qcow2::{self, Backing};
use super::{Machine, ids};
use crate::compress::{self, Codec};
use crate::disk::{CLUSTER, View, WORK_FILE, qemu_img};
use crate::report::Reporter;
use crate::sparse;

/// How much of a disk is read at once.
pub const PIECE: usize = 1 << 20;

pub struct Image<'a> {
    pub disk: View,
    pub machine: &'a Machine,
}

pub struct Saver<'a> {
    /// It holds the working file, which lies under the layers of every disk.
    pub work_dir: PathBuf,
    /// Nothing else needs the working file, so it may become the output.
    pub may_move_work_file: bool,
    pub report: &'a dyn Reporter,
    /// In seconds since 1970.
    pub time: u64,
    /// With `SOURCE_DATE_EPOCH`, the same disk must give the same bytes.
    pub is_reproducible: bool,
    /// The working file as qcow2, made once for all the standalone outputs that are copies of it.
    pub template: OnceLock<Result<File, String>>,
    /// The bytes that have been streamed, and those that are to be, of all outputs.
    pub streamed: [AtomicU64; 2],
}

impl Saver<'_> {
    pub fn raw(&self, disk: &View, path: &Path) -> Result<()> {
        let work_file = self.work_dir.join(WORK_FILE);
        if self.may_move_work_file && disk.layers().is_empty() {
            return Ok(fs::rename(work_file, path)?);
        }
        let file = File::create(path)?;
        sparse::copy(&File::open(work_file)?, &file, self.report.cancellation())?;
        let mut cluster = vec![0; CLUSTER as usize];
        for layer in disk.layers() {
            for offset in layer.offsets() {
                layer.read_at(&mut cluster, offset)?;
                match sparse::is_zero(&cluster) {
                    true => sparse::zero(&file, offset..offset + CLUSTER)?,
                    false => file.write_all_at(&cluster, offset)?,
                }
            }
        }
        Ok(file.set_len(disk.size())?)
    }

    /// One of several is a copy of the template, as that may be a reflink, and a conversion never is.
    pub fn qcow2(&self, disk: &View, path: &Path) -> Result<()> {
        if disk.layers().is_empty() {
            return self.convert(disk, path, "-O qcow2");
        }
        let template = self.template.get_or_init(|| {
            let path = self.work_dir.join("work.qcow2");
            let made = self.qcow2(&disk.with_layers(0), &path);
            made.and_then(|()| Ok(File::open(path)?))
                .map_err(|error| format!("{error:#}"))
        });
        let template = template.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        sparse::copy(template, &File::create(path)?, self.report.cancellation())?;
        let link = tempfile::Builder::new().make_in(&self.work_dir, |link| symlink(path, link))?;
        let name = link.path().file_name().unwrap_or_default();
        let layers = self.layers_over(disk, &name.to_string_lossy(), "qcow2")?;
        self.qemu_img("commit -d -t unsafe -f qcow2", &[layers.path()])
    }

    pub fn compressed_qcow2(&self, disk: &View, path: &Path) -> Result<()> {
        // Clusters are compressed on several threads only if they may be written out of order.
        let order = if self.is_reproducible { "" } else { " -W" };
        self.convert(disk, path, &format!("-O qcow2 -c{order}"))
    }

    pub fn vmdk(&self, disk: &View, path: &Path, options: &str) -> Result<()> {
        self.convert(disk, path, &format!("-O vmdk -o {options}"))?;
        self.settle(path, ids::of_vmdk)
    }

    pub fn vhdx(&self, disk: &View, path: &Path) -> Result<()> {
        self.convert(disk, path, "-O vhdx")?;
        self.settle(path, ids::of_vhdx)
    }

    fn settle(&self, path: &Path, set_ids: fn(&File, [u8; 16]) -> Result<()>) -> Result<()> {
        if !self.is_reproducible {
            return Ok(());
        }
        let file = File::options().read(true).write(true).open(path)?;
        set_ids(&file, self.id_of(path))
    }

    pub fn id_of(&self, path: &Path) -> [u8; 16] {
        ids::new(path, self.time)
    }

    pub fn packed(&self, disk: &View, path: &Path, codec: Codec) -> Result<()> {
        let mut out = compress::Writer::new(codec, File::create(path)?);
        let (used, mut piece) = (self.used_pieces(disk)?, vec![0; PIECE]);
        let zeros = piece.clone();
        self.expect(used.len());
        for (offset, length) in sparse::pieces(0..disk.size(), PIECE) {
            self.report.cancellation().check()?;
            if used.contains(&offset) {
                disk.read_at(&mut piece[..length], offset)?;
                out.write_all(&piece[..length])?;
                self.advance()?;
            } else {
                out.write_all(&zeros[..length])?;
            }
        }
        Ok(out.finish().map(drop)?)
    }

    /// The offsets of the pieces that are no holes. They may still be all zeros.
    pub fn used_pieces(&self, disk: &View) -> Result<BTreeSet<u64>> {
        let start_of = |offset: u64| offset - offset % PIECE as u64;
        let work_file = File::open(self.work_dir.join(WORK_FILE))?;
        let ranges = sparse::data_ranges(&work_file, 0..disk.size())?.into_iter();
        let below = ranges.flat_map(|it| (start_of(it.start)..it.end).step_by(PIECE));
        let above = disk.layers().iter().flat_map(|it| it.offsets());
        Ok(below.chain(above.map(start_of)).collect())
    }

    /// So many more pieces will be streamed.
    pub fn expect(&self, pieces: usize) {
        self.streamed[1].fetch_add((pieces * PIECE) as u64, Ordering::Relaxed);
    }

    /// One of them has been.
    pub fn advance(&self) -> Result<()> {
        let [done, total] = &self.streamed;
        let done = done.fetch_add(PIECE as u64, Ordering::Relaxed) + PIECE as u64;
        self.report.progress(done, total.load(Ordering::Relaxed));
        self.report.cancellation().check()
    }

    /// `arguments` tell qemu-img what to write.
    pub fn convert(&self, disk: &View, path: &Path, arguments: &str) -> Result<()> {
        let layers = self.layers_over(disk, WORK_FILE, "raw")?;
        self.qemu_img(
            &format!("convert -f qcow2 {arguments}"),
            &[layers.path(), path],
        )
    }

    /// The disk's layers as a qcow2 file, over another file of the working directory.
    fn layers_over(&self, disk: &View, name: &str, format: &str) -> Result<NamedTempFile> {
        let file = NamedTempFile::new_in(&self.work_dir)?;
        qcow2::write(
            file.as_file(),
            disk.size(),
            disk.layers(),
            &Backing { name, format },
        )?;
        Ok(file)
    }

    fn qemu_img(&self, arguments: &str, files: &[&Path]) -> Result<()> {
        let arguments: Vec<_> = arguments.split(' ').collect();
        let said = qemu_img::run(&arguments, files, self.report.cancellation())?;
        said.map(drop).map_err(Error::msg)
    }
}
