//! Turns written disks into drafts of the images that were asked for.

mod container;
mod format;
mod gce;
mod ids;
mod machine;
mod members;
mod options;
mod ova;
pub mod qcow2;
mod save;
mod vhd;

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};
use rayon::prelude::*;

pub use format::{OutputFormat, QCOW2};
pub use machine::Machine;
pub use options::ExportOptions;
use qcow2::Backing;
use save::{Image, Saver};

use crate::disk::{Base, Purpose, WrittenDisk, qemu_img};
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
    /// The one output is the disk as it is, so the working file can become it.
    keeps_copy: bool,
}

pub struct Exported {
    /// In the order of the Plans.
    pub images: Vec<ExportedImage>,
    /// The images that thin ones lie over.
    pub shared: Vec<PathBuf>,
}

pub struct ExportedImage {
    /// The index of its Plan.
    pub node: usize,
    pub draft: Draft,
    /// `None` if they were not listed.
    pub packages: Option<Arc<Installed>>,
}

/// A draft to make: the disk's top layer if it has a `backing` image, and else the whole disk.
struct Task<'a> {
    draft: Draft,
    image: Image<'a>,
    backing: Option<PathBuf>,
}

impl<'a> Exporter<'a> {
    /// `size` is that of the disks.
    pub fn new(
        base: &Base,
        size: u64,
        outputs: &'a [Vec<PathBuf>],
        options: &'a ExportOptions,
        drafts: &'a Drafts,
    ) -> Result<Self> {
        let mut formats = Vec::new();
        for output in outputs.iter().flatten() {
            if base.is_at(output) {
                let name = output.display();
                refuse!("{name} is the base, which is never written; name another output");
            }
            let format = OutputFormat::of(output)?;
            format.check_size(output, size)?;
            formats.push(format);
        }
        if !formats.iter().all(|it| it.is(&format::RAW)) {
            qemu_img::version("qemu-img")?;
        }
        Ok(Self {
            outputs,
            options,
            drafts,
            is_private: base.is_private,
            keeps_copy: matches!(formats[..], [only] if only.starts_as_raw),
        })
    }

    /// For a working file that is the user's own image.
    pub fn sparing_work_file(self) -> Self {
        Self {
            keeps_copy: false,
            ..self
        }
    }

    /// How the base must be opened for these outputs.
    pub fn purpose(&self, lists_packages: bool) -> Purpose<'a> {
        Purpose {
            work_dir: self.drafts.work_dir(),
            keeps_copy: self.keeps_copy,
            needs_layers: self.options.thin,
            lists_packages,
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
            may_move_work_file: self.keeps_copy,
            report,
            time: source_date.unwrap_or(std::time::UNIX_EPOCH.elapsed()?.as_secs()),
            is_reproducible: source_date.is_some(),
            streamed: Default::default(),
            template: Default::default(),
        };
        let processors = std::thread::available_parallelism().ok();
        let jobs = self.options.jobs.or(processors).map_or(1, usize::from);
        let outputs = self.outputs.iter().flatten().count();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(outputs + 1));
        let (tasks, queue) = sync_channel(0);
        let mut saved = Ok(());
        let exported = pool.build()?.in_place_scope(|scope| {
            scope.spawn(|_| {
                saved = queue.into_iter().par_bridge().try_for_each(|task: Task| {
                    let writing = || format!("writing {}", task.draft.output.display());
                    self.save(&saver, &task).with_context(writing)
                });
            });
            self.hand_out(disks, machines, tasks, report)
        });
        saved.and(exported)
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
                let levels =
                    (0..view.layers().len()).zip(["all".into(), format!("kind{}", disk.kind + 1)]);
                for (layers, level) in levels.filter(|_| self.options.thin) {
                    // The name is new with each bake, as replacing a shared image would ruin the images
                    // of an earlier bake that still lie over it.
                    let name = format!("{}-{level}.qcow2", self.drafts.id());
                    let path = output.with_file_name(SHARED).join(name);
                    if !shared.contains(&path) {
                        shared.push(path.clone());
                        send(Draft::new(&path, false), view.with_layers(layers), backing)?;
                    }
                    backing = Some(path);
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
        Ok(Exported { images, shared })
    }

    fn save(&self, saver: &Saver, task: &Task) -> Result<()> {
        let (output, disk) = (&task.draft.output, &task.image.disk);
        let path = &self.drafts.path(output);
        let file = publish::create(path, false)?;
        if let Some(backing) = &task.backing {
            let name = backing.strip_prefix(output.parent().unwrap_or(Path::new("")))?;
            let backing = Backing {
                name: &name.to_string_lossy(),
                format: QCOW2.name,
            };
            let top = disk.layers().last().cloned();
            qcow2::write(&file, disk.size(), top.as_slice(), &backing)?;
        } else {
            let format = OutputFormat::of(output)?;
            let compressed = format.compressed.filter(|_| self.options.compress);
            compressed.unwrap_or(format.plain)(saver, &task.image, path)?;
        }
        // The working file may have taken the place of the one that was made above.
        let file = File::open(path)?;
        if task.draft.holds_secrets || self.is_private {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        Ok(file.sync_all()?)
    }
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
