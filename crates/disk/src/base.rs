//! The base image, which is only ever read.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use nodebake_core::cache::DigestCache;
use nodebake_core::digest::Digest;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish::Scratch;
use nodebake_core::report::{Cancellation, Reporter};
use nodebake_core::sparse;

use super::device::{BlockDevice, RawFile};
use super::qcow2::Qcow2;
use super::qemu_img::{self, Info};
use super::qemu_nbd::ServedImage;
use super::shipped;
use super::signatures::{self, InputFormat, SIGNATURE_BYTES};
use super::size::{MAX_BYTES, MAX_TIB};
use super::truncation;
use super::window::{Fields, Window};

const READABLE_BY_GROUP_OR_OTHERS: u32 = 0o044;

pub struct Base {
    pub path: PathBuf,
    /// The file that holds the disk. This is `path`, or the unpacked copy if `path` is compressed
    /// or an archive.
    image: PathBuf,
    /// The directory that the base was unpacked into.
    scratch: Option<Scratch>,
    format: InputFormat,
    /// The base's tables, if it is a qcow2 that can be read in place.
    qcow2: Option<Qcow2>,
    /// The size of the disk, which may differ from that of the file.
    pub size: u64,
    /// Whether only its owner can read the base. Such a base may hold secrets, and so its copies
    /// are private too.
    pub is_private: bool,
    /// Each file that the base is made of, as it was when the base was examined.
    files: Vec<(PathBuf, Metadata)>,
    /// The cached result of [`Self::measure`].
    measured: OnceLock<Result<(Digest, u64), String>>,
}

impl Base {
    /// Opens a base, and refuses a file that is not a complete disk image. This starts no engine.
    pub fn examine(path: &Path, allow_backing_file: bool, report: &dyn Reporter) -> Result<Self> {
        let cancellation = report.cancellation();
        let name = path.display();
        let unreadable = |error| bad_input!("{name}: cannot read the disk image: {error}");
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() && !metadata.file_type().is_block_device() {
            refuse!("{name} is not a disk image: it is not a regular file or a block device");
        }
        let (mut file, mut head) = open(path).map_err(unreadable)?;
        let mut base = Self {
            path: path.to_owned(),
            image: path.to_owned(),
            scratch: None,
            format: InputFormat::Raw,
            qcow2: None,
            size: 0,
            is_private: metadata.mode() & READABLE_BY_GROUP_OR_OTHERS == 0,
            files: vec![(path.to_owned(), metadata)],
            measured: OnceLock::new(),
        };
        if shipped::is_wrapped(&head) {
            let scratch = base.scratch.insert(Scratch::for_disk_images()?);
            base.image = shipped::unpack(path, scratch.path(), report)?;
            (file, head) = open(&base.image)?;
        }
        base.format = InputFormat::of(&head);
        base.size = base.raw_size(&file)?;
        if base.format != InputFormat::Raw {
            base.describe(&head, allow_backing_file, cancellation)?;
        }
        if base.size > MAX_BYTES {
            refuse!("{name} holds a disk that is larger than the limit of {MAX_TIB} TiB");
        }
        base.qcow2 = (base.format == InputFormat::Qcow2)
            .then(|| Qcow2::open(file))
            .flatten();
        base.check_is_disk(&Window::whole(base.device(cancellation)?))?;
        Ok(base)
    }

    /// Whether writing `path` would change the base.
    pub fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|other| {
            self.files
                .iter()
                .any(|(_, file)| file_id(file) == file_id(&other))
        })
    }

    /// Fails if a file of the base has changed since it was examined. Call this after copying or
    /// hashing the base.
    pub fn check_unchanged(&self) -> Result<()> {
        // Unlike the modification time, the change time cannot be set back.
        let stamp = |file: &Metadata| (file_id(file), file.len(), file.ctime(), file.ctime_nsec());
        for (path, before) in &self.files {
            ensure!(
                fs::metadata(path).is_ok_and(|now| stamp(&now) == stamp(before)),
                "{} changed while nodebake was running; run it again",
                path.display()
            );
        }
        Ok(())
    }

    /// The file that holds the disk, and what qemu calls its format.
    pub fn file(&self) -> (&Path, &'static str) {
        (&self.image, self.format.name())
    }

    /// Opens the disk as a read-only device, without copying it.
    pub(super) fn device(&self, cancellation: &Cancellation) -> Result<Arc<dyn BlockDevice>> {
        let path = &self.image;
        let size = self.size;
        Ok(match (&self.qcow2, self.format) {
            (Some(image), _) => Arc::new(image.clone()),
            (_, InputFormat::Raw) => Arc::new(RawFile {
                file: File::open(path)?,
                size,
            }),
            (_, format) => Arc::new(ServedImage::open(path, format, size, cancellation)?),
        })
    }

    /// Creates a read-only working file at `path`, and opens it as a disk of `size` bytes. The file
    /// is a symlink to the image if the image can be read quickly, and a raw copy otherwise.
    pub(super) fn open_as_work_file(
        &self,
        path: &Path,
        size: u64,
        report: &dyn Reporter,
    ) -> Result<Arc<dyn BlockDevice>> {
        let cancellation = report.cancellation();
        let image = File::open(&self.image)?;
        let link = || std::os::unix::fs::symlink(std::path::absolute(&self.image)?, path);
        if let Some(mut image) = self.qcow2.clone() {
            image.size = size;
            return Ok(link().map(|()| Arc::new(image))?);
        }
        // A VHD's footer would become part of a disk that grows.
        let is_raw = self.format == InputFormat::Raw;
        if is_raw && (size == self.size || image.metadata()?.len() <= self.size) {
            return Ok(link().map(|()| Arc::new(RawFile { file: image, size }))?);
        }
        report.stage("Unpacking the base");
        let copying = || format!("copying {}", self.path.display());
        let file = nodebake_core::publish::create(path, false).with_context(copying)?;
        let arguments = ["convert", "-f", self.format.name(), "-O", "raw"];
        if is_raw {
            sparse::copy(&image, &file, cancellation).with_context(copying)?;
        } else if let Err(said) = qemu_img::run(&arguments, &[&self.image, path], cancellation)? {
            truncation::check_complaint(&self.path, &said)?;
            return Err(anyhow!(said).context(copying()));
        }
        file.set_len(self.size).with_context(copying)?;
        Ok(Arc::new(RawFile { file, size }))
    }

    /// Returns the digest and the size of the base's file. The result is cached, so a caller may
    /// ask early to have it ready.
    pub fn measure(
        &self,
        digests: &DigestCache,
        cancellation: &Cancellation,
    ) -> Result<(Digest, u64)> {
        let measured = self.measured.get_or_init(|| {
            let file = File::open(&self.path).map_err(anyhow::Error::from);
            file.and_then(|file| digests.of_file(&file, cancellation))
                .map_err(|error| format!("{error:#}"))
        });
        cancellation.check()?;
        measured
            .clone()
            .map_err(|cause| anyhow!("reading {}: {cause}", self.path.display()))
    }

    /// Whether the whole disk is in one regular file.
    pub fn is_one_file(&self) -> bool {
        let are_regular = self.files.iter().all(|(_, metadata)| metadata.is_file());
        are_regular && self.other_files().next().is_none()
    }

    /// The files that the base refers to, such as its backing files.
    pub fn other_files(&self) -> impl Iterator<Item = &PathBuf> {
        let own = [&self.path, &self.image].map(|path| std::path::absolute(path).ok());
        let paths = self.files.iter().map(|(path, _)| path);
        paths.filter(move |path| !own.contains(&std::path::absolute(path).ok()))
    }

    /// The size of the disk if the image is raw, or a fixed VHD, which qemu would size by its geometry.
    fn raw_size(&self, file: &File) -> Result<u64> {
        /// The disk type at offset 60 of a differencing VHD's footer.
        const DIFFERENCING: &[u8] = &[0, 0, 0, 4];
        let length = rustix::fs::seek(file, rustix::fs::SeekFrom::End(0))?;
        let mut footer = Fields(vec![0; 512]);
        let start = length.saturating_sub(512);
        sparse::read_at(file, &mut footer.0, start)?;
        match (footer.has(0, signatures::VHD), self.format) {
            (true, InputFormat::Raw) => Ok(start.next_multiple_of(512)),
            (true, InputFormat::Vhd) if footer.has(60, DIFFERENCING) => refuse!(
                "{} is a differencing VHD, which holds only the changes to a parent VHD; merge it with its parent",
                self.path.display()
            ),
            (false, InputFormat::Vhd) => Err(truncation::refusal(&self.path, "it has no footer")),
            _ => Ok(length.next_multiple_of(512)),
        }
    }

    fn check_is_disk(&self, disk: &Window) -> Result<()> {
        let name = self.path.display();
        let head = disk
            .fields(0, SIGNATURE_BYTES)
            .with_context(|| format!("reading {name}"))?;
        if let Some(advice) = signatures::mistake(&head) {
            refuse!("{name} is not a disk image: it {advice}");
        }
        if !signatures::has_table_or_filesystem(&head) {
            refuse!(
                "{name} is not a disk image with an operating system: it has no partition table and no filesystem; use a raw, qcow2, vmdk, vhd or vhdx image of an installed system"
            );
        }
        truncation::check_disk(&self.path, disk)
    }

    /// Finds the disk's size, and the other files that it refers to. An image from elsewhere could
    /// name any file of this machine, which would then end up in the output.
    fn describe(
        &mut self,
        head: &Fields,
        allow_backing_file: bool,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let name = self.path.display();
        let format = self.format.name();
        let not_allowed = |other: &str| {
            bad_input!("{name} refers to {other}; if you trust it, pass --allow-backing-file")
        };
        // qemu-img opens these kinds of file even to describe the image.
        let opens_others = match self.format {
            // Version 3 has a feature bit for an external data file.
            InputFormat::Qcow2 => head.number(7, 1) == 3 && head.number(79, 1) & 4 != 0,
            // A text descriptor, or a sparse header with no capacity, names separate extent files.
            InputFormat::Vmdk => !head.has(0, b"KDMV") || head.number(12, 8) == 0,
            InputFormat::Raw | InputFormat::Vhd | InputFormat::Vhdx => false,
        };
        if opens_others && !allow_backing_file {
            return Err(not_allowed("other files for its data"));
        }
        let mut arguments = vec!["info", "--output=json", "-f", format];
        arguments.extend(allow_backing_file.then_some("--backing-chain"));
        let json = qemu_img::run(&arguments, &[&self.image], cancellation)?.or_else(|said| {
            truncation::check_complaint(&self.path, &said)?;
            refuse!("{name} is not a usable {format} disk image: {said}")
        })?;
        let json = if allow_backing_file {
            json
        } else {
            format!("[{json}]")
        };
        let chain: Vec<Info> = serde_json::from_str(&json).context("reading qemu-img's info")?;
        let (info, backing_files) = chain.split_first().context("qemu-img described no image")?;
        if !allow_backing_file && let Some(backing) = &info.backing_filename {
            return Err(not_allowed(&format!("the backing file {backing:?}")));
        }
        if info.encrypted {
            refuse!("{name} is encrypted; decrypt it with `qemu-img convert`");
        }
        truncation::check_image(&self.path, info, cancellation)?;
        for info in backing_files {
            truncation::check_image(&info.filename, info, cancellation)?;
        }
        self.size = info.virtual_size;
        let parts = chain.iter().flat_map(Info::files);
        self.files
            .extend(parts.filter_map(|part| Some((part.clone(), part.metadata().ok()?))));
        Ok(())
    }
}

/// Opens a file, and reads its first bytes.
fn open(path: &Path) -> std::io::Result<(File, Fields)> {
    let file = File::open(path)?;
    let mut head = Fields(Vec::new());
    (&file).take(SIGNATURE_BYTES).read_to_end(&mut head.0)?;
    Ok((file, head))
}

/// Returns the device and inode numbers, which identify a file under any name.
fn file_id(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
