//! The formats that qemu-img writes.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::ids;
use super::save::Saver;
use crate::View;

pub fn compressed_qcow2(saver: &Saver, disk: &View, path: &Path) -> Result<()> {
    // Clusters are compressed on several threads only if they may be written out of order.
    let mut arguments = vec!["-O", "qcow2", "-c"];
    if !saver.is_reproducible {
        arguments.push("-W");
    }
    saver.convert(disk, path, &arguments)
}

pub fn sparse_vmdk(saver: &Saver, disk: &View, path: &Path) -> Result<()> {
    let arguments = ["-O", "vmdk", "-o", "subformat=monolithicSparse"];
    saver.convert(disk, path, &arguments)?;
    set_reproducible_ids(saver, path, ids::of_vmdk)
}

pub fn vhdx(saver: &Saver, disk: &View, path: &Path) -> Result<()> {
    saver.convert(disk, path, &["-O", "vhdx"])?;
    set_reproducible_ids(saver, path, ids::of_vhdx)
}

fn set_reproducible_ids(
    saver: &Saver,
    path: &Path,
    set_ids: fn(&File, [u8; 16]) -> Result<()>,
) -> Result<()> {
    if !saver.is_reproducible {
        return Ok(());
    }
    let file = File::options().read(true).write(true).open(path)?;
    set_ids(&file, saver.id_of(path))
}
