//! Turns written disks into drafts of the images that were asked for.

mod format;
mod options;
pub mod qcow2;
mod save;

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result};
use rayon::prelude::*;

pub use format::{OutputFormat, QCOW2};
pub use options::ExportOptions;
use qcow2::Backing;
use save::Saver;

use crate::disk::{Base, Purpose, View, WrittenDisk, qemu_img};
use crate::error::refuse;
use crate::facts::packages::Installed;
use crate::publish::{self, Draft, Drafts};
use crate::report::Reporter;

/// The folder, beside thin outputs, of the images that they lie over.
const SHARED: &str = "shared";

pub struct Exporter<'a> {
    /// One for each Plan, in the same order.
    outputs: &'a [PathBuf],
    options: &'a ExportOptions,
    drafts: &'a Drafts,
    is_private: bool,
    is_raw: bool,
}

pub struct Exported {
    /// One for each Plan, in the same order, with its packages if they were listed.
    pub images: Vec<(Draft, Option<Arc<Installed>>)>,
    /// The images that thin ones lie over.
    pub shared: Vec<PathBuf>,
}

/// A draft to make: the disk's top layer if it has a `backing` image, and else the whole disk.
struct Task {
    draft: Draft,
    disk: View,
    backing: Option<PathBuf>,
}

impl<'a> Exporter<'a> {
    pub fn new(
        base: &Base,
        outputs: &'a [PathBuf],
        options: &'a ExportOptions,
        drafts: &'a Drafts,
    ) -> Result<Self> {
        if let Some(output) = outputs.iter().find(|it| base.is_at(it)) {
            let name = output.display();
            refuse!("{name} is the base, which is never written; name another output");
        }
        let is_raw = |path: &PathBuf| OutputFormat::of(path).is_ok_and(|it| it.is(&format::RAW));
        let is_raw = outputs.iter().all(is_raw);
        if !is_raw {
            qemu_img::version("qemu-img")?;
        }
        Ok(Self {
            outputs,
            options,
            drafts,
            is_private: base.is_private,
            is_raw,
        })
    }

    /// How the base must be opened for these outputs.
    pub fn purpose(&self, lists_packages: bool) -> Purpose<'a> {
        Purpose {
            work_dir: self.drafts.work_dir(),
            keeps_copy: self.is_raw && self.outputs.len() == 1,
            needs_layers: self.options.thin,
            lists_packages,
        }
    }

    /// Saves each disk while the next is written, and no more than `--jobs` at once.
    pub fn export(
        &self,
        disks: impl Iterator<Item = Result<WrittenDisk>>,
        report: &dyn Reporter,
    ) -> Result<Exported> {
        let saver = Saver {
            work_dir: self.drafts.work_dir().to_owned(),
            cancellation: report.cancellation().clone(),
            template: Default::default(),
        };
        let processors = std::thread::available_parallelism().ok();
        let jobs = self.options.jobs.or(processors).map_or(1, usize::from);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(self.outputs.len() + 1));
        let (tasks, queue) = sync_channel(0);
        let mut saved = Ok(());
        let exported = pool.build()?.in_place_scope(|scope| {
            scope.spawn(|_| {
                saved = queue.into_iter().par_bridge().try_for_each(|task: Task| {
                    let writing = || format!("writing {}", task.draft.output.display());
                    self.save(&saver, &task).with_context(writing)
                });
            });
            self.hand_out(disks, tasks, report)
        });
        saved.and(exported)
    }

    /// Asks for each disk in turn, and hands the savers its drafts, with any shared ones that are new.
    fn hand_out(
        &self,
        disks: impl Iterator<Item = Result<WrittenDisk>>,
        tasks: SyncSender<Task>,
        report: &dyn Reporter,
    ) -> Result<Exported> {
        let send = |draft, disk, backing| {
            let sent = tasks.send(Task {
                draft,
                disk,
                backing,
            });
            sent.ok().context("an image could not be saved")
        };
        let (mut images, mut shared) = (Vec::new(), Vec::new());
        for disk in disks {
            let disk = disk?;
            let (node, view) = (disk.node, disk.view);
            let output = self.outputs.get(node).context("a plan has no output")?;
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
            let draft = Draft::new(output, disk.holds_secrets);
            send(draft.clone(), view, backing)?;
            images.push((node, (draft, disk.packages)));
        }
        report.stage(if images.len() == 1 {
            "Saving the image"
        } else {
            "Saving the images"
        });
        images.sort_by_key(|(node, _)| *node);
        let images = images.into_iter().map(|(_, image)| image).collect();
        Ok(Exported { images, shared })
    }

    fn save(&self, saver: &Saver, task: &Task) -> Result<()> {
        let (output, disk) = (&task.draft.output, &task.disk);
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
            compressed.unwrap_or(format.plain)(saver, disk, path)?;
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
            .chain(self.images.iter().map(|(draft, _)| draft.clone()))
            .collect()
    }
}
