//! Saves written disks as drafts, which are output files that are not yet published. The table in
//! `outputs` names the function that writes each format.

pub(crate) mod container;
pub(crate) mod converted;
pub(crate) mod gce;
mod ids;
mod machine;
mod options;
pub(crate) mod ova;
pub(crate) mod plain;
mod qcow2;
mod room;
pub(crate) mod save;
mod stream;
mod sys;
mod thin;
pub(crate) mod vhd;
pub(crate) mod vmdk;

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use rayon::prelude::*;

pub use machine::Machine;
pub use options::ExportOptions;
pub use qcow2::Backing;
use qcow2::Qcow2Writer;
use save::{Image, Progress, Saver};
use stream::{Stream, StreamOptions};
use thin::Share;

use crate::outputs::{DiskFormat, QCOW2, Save};
use crate::{Base, Firmware, View, WrittenDisk, qemu_img};
use nodebake_core::digest::Digest;
use nodebake_core::error::refuse;
use nodebake_core::facts::packages::Installed;
use nodebake_core::publish::{self, Draft, Drafts};
use nodebake_core::report::Reporter;

/// The folder, beside thin outputs, that holds their backing files.
const SHARED: &str = "shared";

pub struct Exporter<'a> {
    /// The output paths of each Plan, in the order of the Plans.
    outputs: &'a [Vec<PathBuf>],
    options: ExportOptions,
    drafts: &'a Drafts,
    is_private: bool,
    /// Whether to work out each image's digest.
    measures: bool,
}

pub struct Exported {
    /// The images, in the order of the Plans.
    pub images: Vec<ExportedImage>,
    /// The backing files of the thin images.
    pub shared: Vec<PathBuf>,
    /// This is empty unless digests were asked for.
    pub measured: Measured,
}

/// The digest and the size of each image, by the path that it will have.
pub type Measured = HashMap<PathBuf, (Digest, u64)>;

pub struct ExportedImage {
    /// The index of the image's Plan.
    pub node: usize,
    pub draft: Draft,
    pub firmware: Firmware,
    /// The installed packages, or `None` if they were not listed.
    pub packages: Option<Arc<Installed>>,
}

/// One file to save. It holds the whole disk, or for thin images only the clusters in `share`.
struct Task<'a> {
    draft: Draft,
    image: Image<'a>,
    share: Option<Share>,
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
            let format = DiskFormat::of(output)?;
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
        options: &ExportOptions,
        drafts: &'a Drafts,
        measures: bool,
    ) -> Self {
        Self {
            outputs,
            options: *options,
            drafts,
            is_private: base.is_private,
            measures,
        }
    }

    /// Saves each disk while the next is written, and no more than `--jobs` at once. `machines` has
    /// an item for each Plan.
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
            stream_options: StreamOptions {
                is_hashed: self.measures,
                will_be_synced: true,
            },
            progress: Progress::default(),
        };
        let processors = std::thread::available_parallelism().ok();
        let jobs = self.options.jobs.or(processors).map_or(1, usize::from);
        let outputs = self.outputs.iter().flatten().count();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.min(outputs + 1));
        let (tasks, queue) = sync_channel(0);
        let mut saved = Ok(());
        let measured = Mutex::new(Measured::new());
        let exported = pool.build()?.in_place_scope(|scope| {
            scope.spawn(|_| {
                saved = queue.into_iter().par_bridge().try_for_each(|task: Task| {
                    let writing = || format!("writing {}", task.draft.output.display());
                    let measure = self.save(&saver, &task).with_context(writing)?;
                    let mut measured = measured.lock().unwrap_or_else(PoisonError::into_inner);
                    measured.extend(measure.map(|measure| (task.draft.output, measure)));
                    Ok(())
                });
            });
            self.queue_tasks(disks, machines, tasks, report)
        });
        let measured = measured
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        saved.and(exported).map(|exported| Exported {
            measured,
            ..exported
        })
    }

    /// Takes each disk in turn, and sends a task for each of its outputs to the saving threads.
    /// Thin images are sent only once all disks are written.
    fn queue_tasks<'m>(
        &self,
        disks: impl Iterator<Item = Result<WrittenDisk>>,
        machines: &'m [Machine],
        tasks: SyncSender<Task<'m>>,
        report: &dyn Reporter,
    ) -> Result<Exported> {
        let machine_of = |node: usize| machines.get(node).context("a plan has no machine");
        let send = |draft, disk, node, share| {
            let machine = machine_of(node)?;
            let image = Image { disk, machine };
            let sent = tasks.send(Task {
                draft,
                image,
                share,
            });
            sent.ok().context("an image could not be saved")
        };
        let mut disks: Box<dyn Iterator<Item = Result<WrittenDisk>>> = Box::new(disks);
        let mut division = thin::Division::default();
        if self.options.thin {
            let all = thin::gather(disks, self.drafts.work_dir())?;
            division = thin::divide(&all, |level| self.shared_path(level))?;
            disks = Box::new(all.into_iter().map(Ok));
            report.stage("Saving the images");
        }
        let mut shared = Vec::new();
        for image in division.shared {
            let draft = Draft::new(&image.path, false);
            send(draft, image.disk, 0, Some(image.share))?;
            shared.push(image.path);
        }
        let mut images = Vec::new();
        for (done, disk) in (1..).zip(disks) {
            let disk = disk?;
            let outputs = self.outputs.get(disk.node);
            let outputs = outputs.context("a plan has no output")?;
            self.announce_saving(done, outputs.len(), report);
            let firmware = machine_of(disk.node)?.firmware(&disk.view);
            for output in outputs {
                let draft = Draft::new(output, disk.holds_secrets);
                let share = division.of_kind.get(&disk.kind).cloned();
                send(draft.clone(), disk.view.clone(), disk.node, share)?;
                images.push(ExportedImage {
                    node: disk.node,
                    draft,
                    firmware,
                    packages: disk.packages.clone(),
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

    /// Returns the path of a shared backing file. The name is new with each bake, because replacing
    /// the file would corrupt the thin images of an earlier bake.
    fn shared_path(&self, level: &str) -> PathBuf {
        let name = format!("{}-{level}.qcow2", self.drafts.id());
        self.drafts.folder().join(SHARED).join(name)
    }

    /// Reports the stage once the last disk is written. Thin images have reported it already.
    fn announce_saving(&self, disks_done: usize, outputs_of_disk: usize, report: &dyn Reporter) {
        if disks_done == self.outputs.len() && !self.options.thin {
            report.stage(match disks_done * outputs_of_disk {
                1 => "Saving the image",
                _ => "Saving the images",
            });
        }
    }

    fn save(&self, saver: &Saver, task: &Task) -> Result<Option<(Digest, u64)>> {
        let output = &task.draft.output;
        let disk = &task.image.disk;
        let path = &self.drafts.path(output);
        let file = publish::create(path, false)?;
        let format = DiskFormat::of(output)?;
        let digest = if let Some(share) = &task.share {
            let relative = |backing: &PathBuf| {
                let name = pathdiff::diff_paths(backing, output.with_file_name(""));
                let name = name.context("the shared image has no relative name")?;
                anyhow::Ok(name.to_string_lossy().into_owned())
            };
            let name = share.backing.as_ref().map(relative).transpose()?;
            let backing = name.as_deref().map(|name| Backing {
                name,
                format: QCOW2.name,
            });
            saver.qcow2(
                &Qcow2Writer::of(disk, &share.clusters, backing)?,
                &file,
                saver.stream_options,
            )?
        } else {
            match format.save(self.options.compresses(&format, task.image.machine)) {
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

/// Writes a working file of `disk`, or of its layers over the `backing` file that is below them all.
pub fn write_qcow2(disk: &View, backing: Option<Backing>, file: &File) -> Result<()> {
    let clusters = match backing {
        Some(_) => disk.written_after(0),
        None => disk.used()?,
    };
    let image = Qcow2Writer::of(disk, &clusters, backing)?;
    Stream::write(file, StreamOptions::default(), &|_| Ok(()), |out| {
        image.write(out)
    })
    .map(drop)
}

impl Exported {
    /// Returns the drafts to publish. The shared images come first, so that no thin image is ever
    /// published without them.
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
