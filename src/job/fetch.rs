//! `fetch`: a bake's downloads alone, and the bundle that carries them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::{BaseChoice, BaseFiles, Inputs, Loaded, Project};
use crate::disk;
use crate::facts::BaseFacts;
use crate::fetch::{Downloads, Mode, NeededDownload};
use crate::plan::Packages;
use crate::report::Reporter;
use crate::report::Warning;

#[derive(clap::Args)]
#[group(skip)]
pub struct Fetch {
    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    /// Also write it all into one bundle, a tar file for --bundle to read
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace an existing bundle
    #[arg(long, requires = "output")]
    force: bool,

    /// Look up every tag, checksum and package again, and drop what no node needs from nodebake.lock
    #[arg(long, conflicts_with_all = ["node", "tags", "skip_tags", "locked", "offline", "bundle"])]
    update: bool,

    #[command(flatten)]
    base: BaseChoice,

    #[command(flatten)]
    inputs: Inputs,
}

impl Fetch {
    pub fn run(&self, report: &dyn Reporter) -> Result<Downloads> {
        let mut project = Project::open(&self.inputs, report)?;
        if self.update {
            project.cluster.held.clear();
        }
        if let Some(path) = &self.output {
            crate::publish::check_file(path, self.force)?;
        }
        let (fetcher, mode) = (
            project.fetcher(report),
            if self.update {
                Mode::Update
            } else {
                Mode::Check
            },
        );
        let loaded = Loaded::new(&project, project.one_or_all(self.node.as_deref()), report)?;
        let loaded = loaded.with_addons(mode)?;
        let planned = loaded.plan_without_base(BaseFacts::NoBase)?;
        let mut needed = loaded.needed_downloads(&planned)?;
        let download = self.base.download(&project)?;
        let has_base = download.is_some() || self.base.base.is_some();
        needed.extend(download);
        let names_packages = planned.iter().any(|it| {
            matches!(&it.outline.packages, Packages::Named { names, .. } if !names.is_empty() || it.node.spec.os_packages.upgrade)
        });
        let is_for_base = has_base && planned.iter().any(|it| it.node.is_linux());
        // A machine that only downloads may be unable to open a disk image.
        let may_stay_shut = !names_packages && self.base.base.is_none();
        let on_base =
            is_for_base.then(|| self.needed_on_base(&loaded, mode, may_stay_shut, report));
        if let Some(more) = on_base.transpose()?.flatten() {
            needed.extend(more);
        } else {
            let locked = Vec::from_iter(fetcher.locked_packages(mode)?);
            if names_packages && (locked.is_empty() || self.update) {
                report.warn(Warning::new(
                    "osPackages",
                    "these are chosen for a base",
                    "name it with --base",
                ));
            }
            needed.extend(locked);
        }
        if needed.is_empty() {
            report.notice("there is nothing to download; artifacts.download lists what to fetch beside local artifacts");
        }
        report.warnings().check()?;
        let downloads = fetcher.get(&needed, mode)?;
        if let Some(path) = &self.output {
            fetcher.write_bundle(&downloads, path, self.force)?;
        }
        Ok(downloads)
    }

    /// What the nodes that suit the base need on it. `None` if it stays shut.
    fn needed_on_base(
        &self,
        all: &Loaded,
        mode: Mode,
        may_stay_shut: bool,
        report: &dyn Reporter,
    ) -> Result<Option<BTreeSet<NeededDownload>>> {
        let project = all.project;
        let path = self.base.file(project, mode, report)?;
        let look = |engine: &mut dyn disk::Engine| {
            let facts = engine.facts()?;
            let (base, mut names) = (BaseFacts::Known(&facts), all.names.clone());
            names.retain(|name| project.cluster.node(name, base).is_ok());
            engine.with_files(|fs| {
                let loaded = Loaded::new(project, names, report)?;
                let mut planned = loaded.plan_without_base(base)?;
                let mut chooser = loaded.chooser(BaseFiles { fs, obstacle: None }, mode);
                for planned in &mut planned {
                    if let Some(why) = chooser
                        .choose(planned)?
                        .filter(|_| !planned.outline.lacks.is_empty())
                    {
                        report.notice(&format!("{} gets no packages: {why}", planned.node.name));
                    }
                }
                loaded.needed_downloads(&planned)
            })
        };
        let base = disk::Base::examine(&path, self.base.allow_backing_file, report);
        match base.and_then(|base| disk::read(&base, report, look)) {
            Ok(needed) => needed.map(Some),
            Err(error) if may_stay_shut => {
                report.cancellation().check()?;
                report.notice(&format!(
                    "what the base lacks is not fetched, as it cannot be opened: {error:#}"
                ));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
