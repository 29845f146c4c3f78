//! The ways in which a disk becomes a file. The table of formats picks among them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Error, Result, anyhow};
use tempfile::NamedTempFile;

use super::qcow2::{self, Backing};
use crate::disk::{CLUSTER, View, WORK_FILE, qemu_img};
use crate::report::Cancellation;
use crate::sparse;

pub struct Saver {
    /// It holds the working file, which lies under the layers of every disk.
    pub work_dir: PathBuf,
    pub cancellation: Cancellation,
    /// The working file as qcow2, made once for all the standalone outputs that are copies of it.
    pub template: OnceLock<Result<File, String>>,
}

impl Saver {
    pub fn raw(&self, disk: &View, path: &Path) -> Result<()> {
        let work_file = self.work_dir.join(WORK_FILE);
        // A disk with no layers is the only one, so nothing else needs the working file.
        if disk.layers().is_empty() {
            return Ok(fs::rename(work_file, path)?);
        }
        let file = File::create(path)?;
        sparse::copy(&File::open(work_file)?, &file, &self.cancellation)?;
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
        sparse::copy(template, &File::create(path)?, &self.cancellation)?;
        let link = tempfile::Builder::new().make_in(&self.work_dir, |link| symlink(path, link))?;
        let name = link.path().file_name().unwrap_or_default();
        let layers = self.layers_over(disk, &name.to_string_lossy(), "qcow2")?;
        self.qemu_img("commit -d -t unsafe -f qcow2", &[layers.path()])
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
        let said = qemu_img::run(&arguments, files, &self.cancellation)?;
        said.map(drop).map_err(Error::msg)
    }
}
