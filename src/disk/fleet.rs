//! Writes any number of images with one engine.
//!
//! What all nodes share goes into the working file, what a group of like nodes shares into a layer
//! over it, and each node's own part into a layer over that, which is then saved and dropped.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, anyhow};

use super::engine::{Engine, Part};
use super::image::Image;
use super::outputs::{Outputs, Save};
use super::{Observer, sharing};
use crate::plan::{Action, Plan};
use crate::report::{Cancellation, Reporter};

/// Leaves a draft of each output, and returns where the shared images of thin ones will be.
pub fn write(
    engine: Box<dyn Engine>,
    image: &Image,
    plans: &[Plan],
    outputs: &Outputs,
    observer: Option<&Observer>,
    report: &dyn Reporter,
) -> Result<Vec<PathBuf>> {
    let cancellation = report.cancellation();
    let mut engine = Observed { engine, observer };
    engine.show(&(0..plans.len()).collect::<Vec<_>>())?;
    if let ([plan], false) = (plans, outputs.options().thin) {
        report.stage("Writing the files");
        let actions = &plan.actions().collect::<Vec<_>>();
        engine.write(
            &Part {
                plan,
                actions,
                trim: true,
            },
            &[0],
            report,
        )?;
        drop(engine);
        report.stage("Saving the image");
        outputs.save_only(cancellation)?;
        return Ok(Vec::new());
    }
    let processors = std::thread::available_parallelism().ok();
    let jobs = outputs
        .options()
        .jobs
        .or(processors)
        .map_or(1, NonZeroUsize::get);
    let (saves, queue) = sync_channel(jobs.min(plans.len()));
    let queue = Mutex::new(queue);
    let failure = OnceLock::new();
    let shared = std::thread::scope(|scope| {
        for _ in 0..jobs.min(plans.len() + 1) {
            scope.spawn(|| save_all(&queue, outputs, &failure, cancellation));
        }
        let fleet = Fleet {
            engine,
            image,
            outputs,
            saves,
            failure: &failure,
            report,
        };
        fleet.write(plans).inspect_err(|_| _ = failure.set(None))
    });
    failure.into_inner().flatten().map_or(shared, Err)
}

/// Set once there is no point in going on, to the cause if it was in saving.
type Failure = OnceLock<Option<anyhow::Error>>;

fn save_all(
    queue: &Mutex<Receiver<Save>>,
    outputs: &Outputs,
    failure: &Failure,
    cancellation: &Cancellation,
) {
    while let Some(save) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
        if failure.get().is_none()
            && let Err(error) = outputs.save(&save, cancellation)
        {
            let _ = failure.set(Some(error));
        }
    }
}

struct Observed<'a> {
    engine: Box<dyn Engine>,
    observer: Option<&'a Observer<'a>>,
}

impl Observed<'_> {
    fn show(&mut self, nodes: &[usize]) -> Result<()> {
        match self.observer {
            Some(observer) => self.engine.read(&mut |fs| observer(nodes, fs)),
            None => Ok(()),
        }
    }

    /// Writes a part of the images of `nodes`.
    fn write(&mut self, part: &Part, nodes: &[usize], report: &dyn Reporter) -> Result<()> {
        self.engine.write(part, report)?;
        if self.observer.is_some() && part.actions.iter().any(|it| it.runs_guest_code()) {
            self.show(nodes)?;
            // Only a write leaves the filesystems closed.
            self.engine.write(
                &Part {
                    plan: part.plan,
                    actions: &[],
                    trim: false,
                },
                report,
            )?;
        }
        Ok(())
    }
}

struct Fleet<'a> {
    engine: Observed<'a>,
    image: &'a Image,
    outputs: &'a Outputs<'a>,
    saves: SyncSender<Save>,
    failure: &'a Failure,
    report: &'a dyn Reporter,
}

impl Fleet<'_> {
    fn write(mut self, plans: &[Plan]) -> Result<Vec<PathBuf>> {
        let common = |plans: Vec<&Plan>| sharing::common(&plans).context("there are no nodes");
        self.report.stage("Writing what the nodes share");
        let for_all = common(plans.iter().collect())?;
        let part = Part {
            plan: &for_all,
            actions: &for_all.actions().collect::<Vec<_>>(),
            trim: true,
        };
        self.engine
            .write(&part, &(0..plans.len()).collect::<Vec<_>>(), self.report)?;
        let bottom = self.image.view();
        let mut shared = Vec::new();
        let bottom_file = self.outputs.shared_path("all");
        if let Some(path) = &bottom_file {
            shared.push(path.clone());
            self.save(Save::Bottom(path.clone()))?;
        }
        let mut done = 0;
        for (number, group) in sharing::groups(plans).into_iter().enumerate() {
            let members = || {
                group
                    .iter()
                    .filter_map(|&index| Some((index, plans.get(index)?)))
            };
            let for_group = common(members().map(|(_, plan)| plan).collect())?;
            let actions = sharing::rest(&for_group, &for_all);
            let mut backing = bottom_file.clone();
            self.image.return_to(&bottom);
            if !actions.is_empty() {
                self.report.stage("Writing what nodes of one kind share");
                self.write_layer(&for_group, &actions, &group)?;
                if let Some(path) = self.outputs.shared_path(&format!("kind{}", number + 1))
                    && let Some(backing) = backing.replace(path.clone())
                {
                    shared.push(path.clone());
                    let view = self.image.view();
                    self.save(Save::Shared {
                        path,
                        view,
                        backing,
                    })?;
                }
            }
            let middle = self.image.view();
            for (index, plan) in members() {
                done += 1;
                let name = self.outputs.name(index);
                self.report
                    .stage(&format!("Writing {name} ({done} of {})", plans.len()));
                self.image.return_to(&middle);
                self.write_layer(plan, &sharing::rest(plan, &for_group), &[index])
                    .with_context(|| format!("baking {name}"))?;
                let (view, backing) = (self.image.view(), backing.clone());
                self.save(Save::Node {
                    index,
                    view,
                    backing,
                })?;
            }
        }
        self.report.stage("Saving the images");
        Ok(shared)
    }

    fn write_layer(&mut self, plan: &Plan, actions: &[&Action], nodes: &[usize]) -> Result<()> {
        self.report.cancellation().check()?;
        self.image.begin_layer(self.outputs.work_dir())?;
        // Trimming takes longer than a node's few files do, and they free next to nothing.
        let trim = actions
            .iter()
            .any(|action| action.runs_guest_code() || action.removes());
        self.engine.write(
            &Part {
                plan,
                actions,
                trim,
            },
            nodes,
            self.report,
        )
    }

    fn save(&self, save: Save) -> Result<()> {
        let sent = self.failure.get().is_none() && self.saves.send(save).is_ok();
        sent.then_some(())
            .ok_or_else(|| anyhow!("an image could not be saved"))
    }
}
