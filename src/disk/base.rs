//! The base image, which is only ever read.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::format::Format;
use super::qemu_img;
use crate::error::{bad_input, refuse};
use crate::report::Cancellation;
use crate::sparse;

/// Enough to hold every signature below.
const HEAD: usize = 68 << 10;
const MAX_TIB: u64 = 16;

type Signature = (usize, &'static [u8]);

/// A partition table or boot sector, ext4, xfs, btrfs, LVM and LUKS.
const DISKS: [Signature; 6] = [
    (510, b"\x55\xaa"),
    (1080, b"\x53\xef"),
    (0, b"XFSB"),
    (0x1_0040, b"_BHRfS_M"),
    (512, b"LABELONE"),
    (0, b"LUKS"),
];

/// What people take for a disk image, and what to do about it.
const MISTAKES: [(Signature, &str); 10] = [
    ((0, b"\xfd7zXZ\0"), "is compressed; unpack it with `xz -d`"),
    (
        (0, b"\x1f\x8b\x08"),
        "is compressed; unpack it with `gzip -d`",
    ),
    (
        (0, b"\x28\xb5\x2f\xfd"),
        "is compressed; unpack it with `zstd -d`",
    ),
    ((0, b"BZh"), "is compressed; unpack it with `bzip2 -d`"),
    (
        (0, b"PK\x03\x04"),
        "is a zip archive; unpack the disk image in it",
    ),
    (
        (257, b"ustar"),
        "is a tar archive or an OVA; unpack the disk image in it",
    ),
    (
        (0x8001, b"CD001"),
        "is an ISO image; use an installed disk, such as a cloud image",
    ),
    (
        (64, b"\x7f\x10\xda\xbe"),
        "is a VDI image; convert it with `qemu-img convert -O qcow2`",
    ),
    (
        (0, b"conectix"),
        "is a VHD image; convert it with `qemu-img convert -O qcow2`",
    ),
    (
        (0, b"version https://git-lfs"),
        "is a Git LFS pointer; run `git lfs pull`",
    ),
];

pub struct Base {
    pub path: PathBuf,
    pub format: Format,
    /// Of the disk, not of the file.
    pub size: u64,
    pub file: File,
    metadata: Metadata,
    /// The other files that it is made of.
    parts: Vec<PathBuf>,
}

impl Base {
    pub fn open(
        path: &Path,
        allow_backing_file: bool,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let name = path.display();
        let unreadable = |error| bad_input!("{name}: cannot read the disk image: {error}");
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() && !metadata.file_type().is_block_device() {
            refuse!("{name} is not a disk image, as it is no regular file");
        }
        let file = File::open(path).map_err(unreadable)?;
        let mut head = vec![0; HEAD];
        sparse::read_at(&file, &mut head, 0).map_err(unreadable)?;
        let mut base = Self {
            path: path.to_owned(),
            format: Format::of_content(&head),
            size: rustix::fs::seek(&file, rustix::fs::SeekFrom::End(0))?.next_multiple_of(512),
            file,
            metadata,
            parts: Vec::new(),
        };
        match base.format {
            Format::Raw => base.check_is_disk(&head)?,
            _ => base.examine(&head, allow_backing_file, cancellation)?,
        }
        if base.size > MAX_TIB << 40 {
            refuse!("{name} holds a disk that is larger than the limit of {MAX_TIB} TiB");
        }
        Ok(base)
    }

    /// Whether writing `path` would change the base.
    pub fn is_at(&self, path: &Path) -> bool {
        let id = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let parts = self.parts.iter().filter_map(|part| fs::metadata(part).ok());
        let mut files = parts.chain([self.metadata.clone()]);
        fs::metadata(path).is_ok_and(|other| files.any(|file| id(&file) == id(&other)))
    }

    /// Such a base may hold secrets, and so its copies are private too.
    pub fn is_private(&self) -> bool {
        self.metadata.mode() & 0o044 == 0
    }

    /// Copies the disk into the empty file `raw`, which is at `path`, and extends it to `size`.
    pub fn copy_to(
        &self,
        raw: &File,
        path: &Path,
        size: u64,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let copying = || format!("copying {}", self.path.display());
        if self.format == Format::Raw {
            sparse::copy(&self.file, raw, cancellation).with_context(copying)?;
        } else {
            let from = (self.path.as_path(), self.format);
            qemu_img::convert(from, (path, Format::Raw), false, cancellation)
                .with_context(copying)?;
            let mut head = vec![0; HEAD];
            sparse::read_at(raw, &mut head, 0)?;
            self.check_is_disk(&head)?;
        }
        raw.set_len(size).with_context(copying)
    }

    fn check_is_disk(&self, head: &[u8]) -> Result<()> {
        let has =
            |(offset, magic): Signature| head.get(offset..).is_some_and(|it| it.starts_with(magic));
        let name = self.path.display();
        if let Some((_, advice)) = MISTAKES.iter().find(|(signature, _)| has(*signature)) {
            refuse!("{name} is not a disk image: it {advice}");
        }
        if !DISKS.into_iter().any(has) {
            refuse!(
                "{name} is not a disk image with an operating system: it has no partition table and no filesystem; use a raw, qcow2, vmdk or vhdx image of an installed system"
            );
        }
        Ok(())
    }

    /// Finds the disk's size, and the other files that it refers to. An image from elsewhere could
    /// name any file of this machine, which would then end up in the output.
    fn examine(&mut self, head: &[u8], allowed: bool, cancellation: &Cancellation) -> Result<()> {
        let name = self.path.display();
        let not_allowed = |other: &str| {
            bad_input!("{name} refers to {other}; if you trust it, pass --allow-backing-file")
        };
        let is_set = |range| head.get(range).is_some_and(|it| !sparse::is_zero(it));
        // qemu-img opens these kinds of file even to describe the image.
        let opens_others = match self.format {
            Format::Qcow2 => head.get(7) == Some(&3) && head.get(79).is_some_and(|it| it & 4 != 0),
            Format::Vmdk => !head.starts_with(b"KDMV") || !is_set(12..20),
            Format::Raw | Format::Vhdx => false,
        };
        if opens_others && !allowed {
            return Err(not_allowed("other files for its data"));
        }
        let chain = qemu_img::info(&self.path, self.format, allowed, cancellation)?;
        let info = chain.first().context("qemu-img described no image")?;
        if let Some(backing) = info.backing_filename.as_ref().filter(|_| !allowed) {
            return Err(not_allowed(&format!("the backing file {backing:?}")));
        }
        if info.encrypted {
            refuse!("{name} is encrypted; decrypt it with `qemu-img convert`");
        }
        self.size = info.virtual_size;
        self.parts = chain.iter().flat_map(qemu_img::Info::files).collect();
        Ok(())
    }
}
