//! Turns written disks into drafts of the images that were asked for.

mod container;
mod format;
mod gce;
mod ids;
mod machine;
mod members;
mod options;
mod ova;
mod qcow2;
mod room;
mod save;
mod stream;
mod sys;
mod vhd;
mod vmdk;

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rayon::prelude::*;

use format::Save;
pub use format::{OutputFormat, QCOW2};
pub use machine::Machine;
pub use options::ExportOptions;
pub use qcow2::Backing;
use save::{Image, Saver};
use stream::{Care, Stream};

use crate::digest::Digest;
use crate::disk::{Base, View, WrittenDisk, qemu_img};
use crate::error::refuse;
use crate::facts::packages::Installed;
use crate::publish::{self, Draft, Drafts};
use crate::report::Reporter;

/// The folder, beside thin outputs, of the images that they lie over.
const SHARED: &str = "shared";

pub struct Exporter<'a> {
    /// Those of each Plan, in the same order.
    outputs: &'a [Vec<PathBuf>],
    options: &'a ExportOptions,
    drafts: &'a Drafts,
    is_private: bool,
    /// Whether to work out each image's digest.
    measures: bool,
}

pub struct Exported {
    /// In the order of the Plans.
    pub images: Vec<ExportedImage>,
    /// The images that thin ones lie over.
    pub shared: Vec<PathBuf>,
    /// Empty unless it was asked for.
    pub measured: Measured,
}

/// The digest and the size of each image, by the path that it will have.
pub type Measured = HashMap<PathBuf, (Digest, u64)>;

pub struct ExportedImage {
    /// The index of its Plan.
    pub node: usize,
    pub draft: Draft,
    /// `None` if they were not listed.
    pub packages: Option<Arc<Installed>>,
}

/// A draft to make: the whole disk, or what it has over a `backing` image of so many of its layers.
struct Task<'a> {
    draft: Draft,
    image: Image<'a>,
    backing: Option<(PathBuf, usize)>,
}

impl<'a> Exporter<'a> {
    /// Refuses outputs that cannot hold disks of this `size`, or cannot be made here.
    pub fn check(
        base: &Base,
        size: u64,
        outputs: &[Vec<PathBuf>],
        options: &ExportOptions,
    ) -> Result<()> {
        let mut needs_qemu_img = false;
        for output in outputs.iter().flatten() {
            if base.is_at(output) {
                let name = output.display();
                refuse!("{name} is the base, which is never written; name another output");
            }
            let format = OutputFormat::of(output)?;
            format.check_size(output, size)?;
            needs_qemu_img |= matches!(format.save(options.compress), Save::ByQemuImg(_));
        }
        if needs_qemu_img {
            qemu_img::version("qemu-img")?;
        }
        Ok(())
    }

    pub fn new(
        base: &Base,
        outputs: &'a [Vec<PathBuf>],
        options: &'a ExportOptions,
        drafts: &'a Drafts,
        measures: bool,
    ) -> Self {
        Self {
            outputs,
            options,
            drafts,
            is_private: base.is_private,
            measures,
        }
    }

    /// Saves each disk while the next is written, and no more than `--jobs` at once. There is a machine
    /// for each Plan.
    pub fn export(
        &self,
        disks: impl Iterator<Item = Result<WrittenDisk>>,
        machines: &[Machine],
        report: &dyn Reporter,
    ) -> Result<Exported> {
        let source_date = publish::source_date()?;
        let saver = Saver {
            work_dir: self.drafts.work_dir().to_owned(),
            report,
            time: source_date.unwrap_or(std::time::UNIX_EPOCH.elapsed()?.as_secs()),
            is_reproducible: source_date.is_some(),
            care: Care {
                is_hashed: self.measures,
                is_kept: true,
            },
            streamed: Default::default(),
        };
        let processors = std::thread::available_parallelism().ok();
        let jobs = self.options.jobs.or(processors).map_or(1, usize::from);
        let outputs = self.outputs.iter().flatten().count();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(outputs + 1));
        let (tasks, queue) = sync_channel(0);
        let (mut saved, measured) = (Ok(()), Mutex::new(Measured::new()));
        let exported = pool.build()?.in_place_scope(|scope| {
            scope.spawn(|_| {
                saved = queue.into_iter().par_bridge().try_for_each(|task: Task| {
                    let writing = || format!("writing {}", task.draft.output.display());
                    let measure = self.save(&saver, &task).with_context(writing)?;
                    let mut measured = measured.lock().unwrap_or_else(PoisonError::into_inner);
                    measured.extend(measure.map(|it| (task.draft.output, it)));
                    Ok(())
                });
            });
            self.hand_out(disks, machines, tasks, report)
        });
        let measured = measured
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        saved.and(exported).map(|exported| Exported {
            measured,
            ..exported
        })
    }

    /// Asks for each disk in turn, and hands the savers its drafts, with any shared ones that are new.
    fn hand_out<'m>(
        &self,
        disks: impl Iterator<Item = Result<WrittenDisk>>,
        machines: &'m [Machine],
        tasks: SyncSender<Task<'m>>,
        report: &dyn Reporter,
    ) -> Result<Exported> {
        let (mut images, mut shared) = (Vec::new(), Vec::new());
        for (done, disk) in (1..).zip(disks) {
            let disk = disk?;
            let (node, view) = (disk.node, disk.view);
            let planned = self.outputs.get(node).zip(machines.get(node));
            let (outputs, machine) = planned.context("a plan has no output")?;
            let send = |draft, disk, backing| {
                let image = Image { disk, machine };
                let sent = tasks.send(Task {
                    draft,
                    image,
                    backing,
                });
                sent.ok().context("an image could not be saved")
            };
            if done == self.outputs.len() {
                report.stage(match done * outputs.len() {
                    1 => "Saving the image",
                    _ => "Saving the images",
                });
            }
            for output in outputs {
                let mut backing = None;
                let levels = disk
                    .shared_layers
                    .into_iter()
                    .zip(["all".into(), format!("kind{}", disk.kind + 1)]);
                for (layers, level) in levels.filter(|_| self.options.thin) {
                    if backing.as_ref().is_some_and(|(_, below)| *below == layers) {
                        continue;
                    }
                    // The name is new with each bake, as replacing a shared image would ruin the images
                    // of an earlier bake that still lie over it.
                    let name = format!("{}-{level}.qcow2", self.drafts.id());
                    let path = self.drafts.folder().join(SHARED).join(name);
                    if !shared.contains(&path) {
                        shared.push(path.clone());
                        send(Draft::new(&path, false), view.with_layers(layers), backing)?;
                    }
                    backing = Some((path, layers));
                }
                let (draft, packages) = (
                    Draft::new(output, disk.holds_secrets),
                    disk.packages.clone(),
                );
                send(draft.clone(), view.clone(), backing)?;
                images.push(ExportedImage {
                    node,
                    draft,
                    packages,
                });
            }
        }
        images.sort_by_key(|image| image.node);
        Ok(Exported {
            images,
            shared,
            measured: Measured::new(),
        })
    }

    fn save(&self, saver: &Saver, task: &Task) -> Result<Option<(Digest, u64)>> {
        let (output, disk) = (&task.draft.output, &task.image.disk);
        let path = &self.drafts.path(output);
        let (file, format) = (publish::create(path, false)?, OutputFormat::of(output)?);
        let digest = if let Some((backing, layers)) = &task.backing {
            let name = pathdiff::diff_paths(backing, output.with_file_name(""));
            let name = name
                .as_deref()
                .map(Path::to_string_lossy)
                .context("the shared image has no relative name")?;
            let backing = Backing {
                name: &name,
                format: QCOW2.name,
                layers: *layers,
            };
            saver.qcow2(disk, Some(backing), &file, saver.care)?
        } else {
            match format.save(self.options.compress) {
                Save::Own(save) => save(saver, &task.image, path)?,
                Save::ByQemuImg(convert) => {
                    convert(saver, disk, path)?;
                    saver.read_back(path)?
                }
            }
        };
        if task.draft.holds_secrets || self.is_private {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        file.sync_all()?;
        Ok(digest.zip(Some(file.metadata()?.len())))
    }
}

/// Writes a working file of `disk`, or of what it has over `backing`.
pub fn write_qcow2(disk: &View, backing: Option<Backing>, file: &File) -> Result<()> {
    let image = qcow2::Qcow2::of(disk, backing)?;
    Stream::write(file, Care::default(), &|_| Ok(()), |out| image.write(out)).map(drop)
}

impl Exported {
    /// The shared images come first, so that no thin one is ever published without them.
    pub fn drafts(&self) -> Vec<Draft> {
        let shared = self.shared.iter().map(|path| Draft {
            is_shared: true,
            ..Draft::new(path, false)
        });
        shared
            .chain(self.images.iter().map(|image| image.draft.clone()))
            .collect()
    }
}
