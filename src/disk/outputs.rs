//! Turns the working image into the files that were asked for, first as drafts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};

use super::base::Base;
use super::format::Format;
use super::image::qcow2::{self, Backing};
use super::image::{CLUSTER, View};
use super::{Options, Request, qemu_img};
use crate::error::refuse;
use crate::plan::Plan;
use crate::publish::{self, Scratch};
use crate::report::{Cancellation, Reporter};
use crate::sparse;

/// The folder, beside thin outputs, of the images that they lie over.
const SHARED: &str = "shared";
const WORK_FILE: &str = "work.raw";

/// A draft to make.
pub enum Save {
    /// The working file, as the shared image that lies under all others.
    Bottom(PathBuf),
    /// The view's top layer, as a shared image.
    Shared {
        path: PathBuf,
        view: View,
        backing: PathBuf,
    },
    /// An output: the view's top layer if it has a `backing`, and else the whole view.
    Node {
        index: usize,
        view: View,
        backing: Option<PathBuf>,
    },
}

pub struct Outputs<'a> {
    request: &'a Request<'a>,
    size: u64,
    private_base: bool,
    work: Scratch,
    /// For outputs in other directories than the first one's, which may be on other filesystems.
    others: BTreeMap<&'a Path, Scratch>,
    /// The working file as qcow2, made once for all the standalone outputs that are copies of it.
    template: OnceLock<Result<File, String>>,
}

impl<'a> Outputs<'a> {
    /// Refuses outputs that cannot be written, and makes room for the drafts.
    pub fn prepare(request: &'a Request, base: &Base, size: u64) -> Result<Self> {
        let first = request
            .outputs
            .first()
            .context("there is nothing to bake")?;
        let mut seen = BTreeSet::new();
        for path in request.outputs {
            check(path, first, request, base)?;
            if !seen.insert(path) {
                refuse!("two nodes would be written to {}", path.display());
            }
        }
        let work = Scratch::beside(first)?;
        let mut others = BTreeMap::new();
        for dir in request.outputs.iter().map(|path| publish::parent(path)) {
            if dir != publish::parent(first) && !others.contains_key(dir) {
                others.insert(dir, Scratch::within(dir)?);
            }
        }
        Ok(Self {
            request,
            size,
            private_base: base.is_private(),
            work,
            others,
            template: OnceLock::new(),
        })
    }

    pub fn options(&self) -> &Options {
        self.request.options
    }

    pub fn work_dir(&self) -> &Path {
        self.work.path()
    }

    pub fn work_file(&self) -> PathBuf {
        self.work_dir().join(WORK_FILE)
    }

    pub fn name(&self, index: usize) -> String {
        let path = self.request.outputs.get(index);
        path.map(|path| path.display().to_string())
            .unwrap_or_default()
    }

    /// Where a shared image of thin outputs will be. The name is new with each bake, as replacing
    /// one would ruin the images of an earlier bake that still lie over it.
    pub fn shared_path(&self, what: &str) -> Option<PathBuf> {
        let first = self
            .request
            .outputs
            .first()
            .filter(|_| self.options().thin)?;
        let name = format!("{}-{what}.qcow2", self.work.id());
        Some(first.with_file_name(SHARED).join(name))
    }

    /// Starts to write the working file to the disk, if it is going to be the output itself.
    pub fn start_sync(&self) {
        if let [only] = self.request.outputs
            && matches!(Format::of_output(only), Ok(Format::Raw))
            && let Ok(file) = File::open(self.work_file())
        {
            super::sys::start_writeback(&file);
        }
    }

    /// Makes the draft of the only output, from the working file.
    pub fn save_only(&self, cancellation: &Cancellation) -> Result<()> {
        let path = self.output(0)?;
        match Format::of_output(path)? {
            Format::Raw => Ok(fs::rename(self.work_file(), self.new_draft(path)?.0)?),
            _ => self.convert(&self.work_file(), Format::Raw, path, cancellation),
        }
        .with_context(|| format!("writing {}", path.display()))
    }

    pub fn save(&self, save: &Save, cancellation: &Cancellation) -> Result<()> {
        let path = match save {
            Save::Bottom(path) | Save::Shared { path, .. } => path,
            Save::Node { index, .. } => self.output(*index)?,
        };
        match save {
            Save::Bottom(_) => self.convert(&self.work_file(), Format::Raw, path, cancellation),
            Save::Shared { view, backing, .. }
            | Save::Node {
                view,
                backing: Some(backing),
                ..
            } => self.save_thin(path, view, backing),
            Save::Node { view, .. } => self.save_whole(path, view, cancellation),
        }
        .and_then(|()| Ok(File::open(self.draft(path))?.sync_all()?))
        .with_context(|| format!("writing {}", path.display()))
    }

    /// Puts the drafts in place: first the shared images, so that no output is ever without them.
    pub fn publish(&self, plans: &[Plan], shared: &[PathBuf], report: &dyn Reporter) -> Result<()> {
        let Request { outputs, force, .. } = *self.request;
        report.cancellation().check()?;
        (self.request.before_publishing)()?;
        for path in outputs {
            publish::check_file(path, force)?;
        }
        let publish = |path: &Path, secret: bool| {
            let draft = self.draft(path);
            if secret || self.private_base {
                fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
            }
            publish::publish_file(&draft, path, force)
        };
        for path in shared {
            fs::create_dir_all(publish::parent(path))?;
            publish(path, false)?;
        }
        let mut secret = Vec::new();
        for (path, plan) in outputs.iter().zip(plans) {
            publish(path, plan.holds_secrets())?;
            secret.extend(plan.holds_secrets().then_some(path));
        }
        match secret.as_slice() {
            [] => {}
            [path] => publish::announce_secrets(path, report),
            many => report.notice(&format!(
                "{} of the images hold private keys or tokens, so only you can read them (mode 0600)",
                many.len()
            )),
        }
        Ok(())
    }

    fn output(&self, index: usize) -> Result<&PathBuf> {
        self.request
            .outputs
            .get(index)
            .context("a plan has no output")
    }

    /// It has the output's own name, which a VMDK records.
    fn draft(&self, path: &Path) -> PathBuf {
        let scratch = self.others.get(publish::parent(path)).unwrap_or(&self.work);
        scratch
            .path()
            .join("drafts")
            .join(path.file_name().unwrap_or_default())
    }

    fn new_draft(&self, path: &Path) -> Result<(PathBuf, File)> {
        let draft = self.draft(path);
        fs::create_dir_all(publish::parent(&draft))?;
        let file = publish::create(&draft, false)?;
        Ok((draft, file))
    }

    fn convert(
        &self,
        from: &Path,
        format: Format,
        path: &Path,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let to = (&*self.new_draft(path)?.0, Format::of_output(path)?);
        qemu_img::convert((from, format), to, self.options().compress, cancellation)
    }

    fn save_thin(&self, path: &Path, view: &View, backing: &Path) -> Result<()> {
        let name = backing.strip_prefix(path.parent().unwrap_or(path))?;
        let backing = Backing {
            name: &name.to_string_lossy(),
            format: Format::Qcow2.name(),
        };
        let top = view.layers().last().cloned();
        qcow2::write(
            &self.new_draft(path)?.1,
            self.size,
            top.as_slice(),
            &backing,
        )
    }

    fn save_whole(&self, path: &Path, view: &View, cancellation: &Cancellation) -> Result<()> {
        let layers_over = |name: &str, format: Format| -> Result<_> {
            let file = tempfile::NamedTempFile::new_in(self.work_dir())?;
            let backing = Backing {
                name,
                format: format.name(),
            };
            qcow2::write(file.as_file(), self.size, view.layers(), &backing)?;
            Ok(file)
        };
        match Format::of_output(path)? {
            Format::Raw => {
                let file = self.new_draft(path)?.1;
                sparse::copy(view.file(), &file, cancellation)?;
                self.patch(&file, view)
            }
            // A copy may be a reflink, which a conversion never is.
            Format::Qcow2 if !self.options().compress => {
                let (draft, file) = self.new_draft(path)?;
                sparse::copy(self.template(cancellation)?, &file, cancellation)?;
                let link = tempfile::Builder::new().make_in(self.work_dir(), |link| {
                    std::os::unix::fs::symlink(&draft, link)
                })?;
                let name = link
                    .path()
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                qemu_img::commit(layers_over(&name, Format::Qcow2)?.path(), cancellation)
            }
            _ => {
                let layers = layers_over(WORK_FILE, Format::Raw)?;
                self.convert(layers.path(), Format::Qcow2, path, cancellation)
            }
        }
    }

    /// Writes the view's layers into a raw file.
    fn patch(&self, file: &File, view: &View) -> Result<()> {
        let mut cluster = vec![0; CLUSTER as usize];
        for layer in view.layers() {
            for offset in layer.offsets() {
                layer.read_at(&mut cluster, offset)?;
                match sparse::is_zero(&cluster) {
                    true => sparse::zero(file, offset..offset + CLUSTER)?,
                    false => file.write_all_at(&cluster, offset)?,
                }
            }
        }
        Ok(file.set_len(self.size)?)
    }

    fn template(&self, cancellation: &Cancellation) -> Result<&File> {
        let make = || -> Result<File> {
            let path = self.work_dir().join("work.qcow2");
            let from = (&*self.work_file(), Format::Raw);
            qemu_img::convert(from, (&path, Format::Qcow2), false, cancellation)?;
            Ok(File::open(path)?)
        };
        let made = self
            .template
            .get_or_init(|| make().map_err(|error| format!("{error:#}")));
        made.as_ref().map_err(|cause| anyhow!("{cause}"))
    }
}

fn check(path: &Path, first: &Path, request: &Request, base: &Base) -> Result<()> {
    let name = path.display();
    if base.is_at(path) {
        refuse!("{name} is the base, which is never written; name another output");
    }
    if request.options.thin && path.parent() != first.parent() {
        refuse!("--thin needs all outputs in one directory, and {name} is not beside the first");
    }
    check_output(path, request.options, request.force)?;
    if path == first && Format::of_output(path)? != Format::Raw {
        qemu_img::version()?;
    }
    Ok(())
}

/// What can be said against an output before there is a base. Writes nothing.
pub fn check_output(path: &Path, options: &Options, force: bool) -> Result<()> {
    let name = path.display();
    let Options { thin, compress, .. } = *options;
    let format = Format::of_output(path)?;
    if thin && format != Format::Qcow2 {
        refuse!("--thin writes qcow2 only, so {name} needs the extension .qcow2");
    }
    if compress && !matches!(format, Format::Qcow2 | Format::Vmdk) {
        refuse!("--compress is for .qcow2 and .vmdk, and {name} is neither");
    }
    publish::check_file(path, force)
}
