//! KubeVirt's containerDisk: an OCI archive of one layer, which holds a qcow2 in `/disk`.

use std::io;
use std::path::Path;

use anyhow::Result;
use nodebake_core::oci::{ArchiveWriter, Layer, LayerWriter};
use nodebake_core::platform::Os;
use nodebake_core::tar_writer::{Dialect, Member, MemberKind, TarWriter};

use super::save::{Image, Saved, Saver};
use super::stream::StreamOptions;
use crate::View;

/// The user and the group that KubeVirt runs qemu as.
const QEMU: u32 = 107;

pub fn save(saver: &Saver, image: &Image, path: &Path) -> Saved {
    let layer = layer_of(saver, &image.disk)?;
    saver.stream(path, |out| {
        let mut tar = TarWriter::new(out, Dialect::Posix, saver.time);
        // The OS is that of the node that pulls the image, whatever the guest's is.
        ArchiveWriter::new(&mut tar).new_image(Os::Linux, image.machine.arch, &layer)?;
        tar.file(
            &layer.digest.member(),
            layer.size,
            saver.reader(&layer.file)?,
        )?;
        tar.finish().map(drop)
    })
}

fn layer_of(saver: &Saver, disk: &View) -> Result<Layer> {
    let qcow2 = tempfile::tempfile_in(&saver.work_dir)?;
    saver.whole_qcow2(disk, &qcow2, StreamOptions::default())?;
    let size = qcow2.metadata()?.len();
    let layer = LayerWriter::new(tempfile::tempfile_in(&saver.work_dir)?)?;
    let mut tar = TarWriter::new(layer, Dialect::Posix, saver.time);
    tar.add(&owned_by_qemu("disk/", MemberKind::Directory), io::empty())?;
    let member = owned_by_qemu("disk/disk.qcow2", MemberKind::File { size });
    tar.add(&member, saver.reader(&qcow2)?)?;
    Ok(tar.finish()?.finish()?)
}

fn owned_by_qemu<'a>(name: &'a str, kind: MemberKind<'a>) -> Member<'a> {
    Member {
        uid: QEMU,
        gid: QEMU,
        ..Member::new(name, kind)
    }
}
