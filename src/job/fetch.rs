//! `fetch`: a bake's downloads alone, and the bundle that carries them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::plan::Packages;
use nodebake_core::platform::Arch;
use nodebake_core::publish;
use nodebake_core::report::{Reporter, Warning};
use nodebake_disk as disk;

use super::base::BaseSource;
use super::disk_flags::ReadOptions;
use super::{BaseChoice, BaseFiles, Clusters, Inputs, Loaded, Outcome, Project, Sources};
use crate::fetch::{CacheMode, Change, Downloads, NeededDownload, versions_in_use};
use crate::node::locked::{Locked, LockedVersions};
use crate::node::steps::PlannedNode;
use crate::spec::load::Secrets;

#[derive(clap::Args)]
#[group(skip)]
pub struct Fetch {
    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    /// Also write all downloads into one bundle, a tar file for --bundle to read
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace an existing bundle
    #[arg(long, requires = "output")]
    force: bool,

    /// Look up every tag, checksum and package again, drop what no node needs from nodebake.lock, and say what changed
    #[arg(long, conflicts_with_all = ["node", "tags", "skip_tags", "locked", "offline", "bundle"])]
    update: bool,

    #[command(flatten)]
    base: BaseChoice,

    #[command(flatten)]
    pub inputs: Inputs,
}

pub struct FetchResult {
    pub downloads: Downloads,
    /// What `--update` changed in each lock file.
    pub changes: Vec<(PathBuf, Vec<Change>)>,
}

/// What the clusters that share one lock file need.
struct LockedDownloads<'a> {
    /// The first of those clusters.
    project: &'a Project,
    downloads: Downloads,
    versions: LockedVersions,
}

impl Fetch {
    pub fn run(&self, clusters: &Clusters) -> Result<Outcome<FetchResult>> {
        if let Some(path) = &self.output {
            publish::check_file(path, self.force)?;
        }
        let Outcome {
            done: fetched,
            failed,
        } = clusters.attempt(|cluster| {
            let mut project = Project::open(&cluster.inputs, Secrets::NotNeeded, cluster.report())?;
            if self.update {
                project.cluster.locked = Locked::default();
            }
            self.get(&project, cluster.report())
                .map(|downloads| (project, downloads))
        });
        let report = clusters.report();
        let mut all = Downloads::new();
        let mut all_versions = LockedVersions::default();
        let mut by_lock = BTreeMap::new();
        for (project, downloads) in &fetched {
            let lock = real_path(&project.fetcher(report).lock_path());
            let locked = by_lock.entry(lock).or_insert(LockedDownloads {
                project,
                downloads: Downloads::new(),
                versions: LockedVersions::default(),
            });
            locked.downloads.extend(downloads.clone());
            all.extend(downloads.clone());
            let versions = versions_in_use(&project.cluster);
            locked.versions.extend(versions.clone());
            all_versions.extend(versions);
        }
        let mut changes = Vec::new();
        for locked in by_lock.values().filter(|_| self.update) {
            let fetcher = locked.project.fetcher(report);
            let versions = locked.versions.clone();
            let changed = fetcher.renew_lock(&locked.downloads, versions, failed.is_empty())?;
            changes.push((fetcher.lock_path(), changed));
        }
        if let Some((path, first)) = self.output.as_ref().zip(by_lock.values().next()) {
            if failed.is_empty() {
                let fetcher = first.project.fetcher(report);
                fetcher.write_bundle(&all, all_versions, path, self.force)?;
            } else {
                let name = path.display();
                report.notice(&format!(
                    "{name} is not written, as it would lack the downloads of a cluster that failed"
                ));
            }
        }
        let done = FetchResult {
            downloads: all,
            changes,
        };
        Ok(Outcome { done, failed })
    }

    fn get(&self, project: &Project, report: &dyn Reporter) -> Result<Downloads> {
        let fetcher = project.fetcher(report);
        let mode = if self.update {
            CacheMode::Update
        } else {
            CacheMode::Check
        };
        let loaded = Loaded::new(project, project.one_or_all(self.node.as_deref()), report)?;
        let loaded = loaded.with_addons(mode)?;
        let planned = loaded.plan(Sources::local(BaseFacts::Unknown))?;
        let mut needed = BTreeSet::new();
        let mut on_arm64 = Vec::new();
        let groups = self
            .base
            .groups(project, &loaded.names, self.node.is_none(), report)?;
        for (base, names) in groups {
            needed.extend(base.download());
            let chosen: BTreeSet<_> = names.iter().map(String::as_str).collect();
            let own = || {
                planned
                    .iter()
                    .filter(|planned| chosen.contains(planned.node.name))
            };
            let has_linux = own().any(|planned| planned.node.is_linux());
            let names_packages = own().any(names_packages);
            let is_for_base = base != BaseSource::Missing && has_linux;
            // A machine that only downloads may be unable to open a disk image.
            let is_base_optional = !names_packages && self.base.base.is_none();
            let on_base = is_for_base.then(|| {
                self.needed_on_base(project, (&base, &names), mode, is_base_optional, report)
            });
            if let Some(more) = on_base.transpose()?.flatten() {
                needed.extend(more.downloads);
                on_arm64.extend(more.on_arm64);
            } else {
                let locked = fetcher.locked_packages(mode)?;
                if names_packages && (locked.is_empty() || self.update) {
                    report.warn(Warning::new(
                        "osPackages",
                        "packages can be chosen only for a specific base",
                        "name the base with --base",
                    ));
                }
                if has_linux {
                    needed.extend(locked.into_iter().map(NeededDownload::Packages));
                }
            }
        }
        drop(planned);
        needed.extend(loaded.needed_without_base(&on_arm64)?);
        if needed.is_empty() {
            report.notice("there is nothing to download; artifacts.download lists what to fetch in addition to local artifacts");
        }
        report.warnings().check()?;
        fetcher.get(&needed, mode)
    }

    /// Returns what the nodes that suit the base need on it, or `None` if the base cannot be opened
    /// and `is_base_optional` is set.
    fn needed_on_base(
        &self,
        project: &Project,
        (base, names): (&BaseSource, &[String]),
        mode: CacheMode,
        is_base_optional: bool,
        report: &dyn Reporter,
    ) -> Result<Option<NeededOnBase>> {
        let path = base.file(project, mode, report)?;
        let look = |engine: &mut dyn disk::Engine| {
            let facts = engine.facts()?;
            let base = BaseFacts::Known(&facts);
            let mut names = names.to_vec();
            names.retain(|name| project.cluster.node(name, base).is_ok());
            engine.with_files(|fs| {
                let mut loaded = Loaded::new(project, names, report)?;
                if facts.arch == Some(Arch::Arm64) {
                    // No other plan names the add-ons' images for this architecture.
                    loaded = loaded.with_addons(mode)?;
                }
                let mut planned = loaded.plan(Sources::local(base))?;
                let mut chooser = loaded.chooser(BaseFiles { fs, obstacle: None }, Some(mode));
                for planned in &mut planned {
                    if let Some(why) = chooser.choose(planned)?
                        && !planned.outline.lacks.is_empty()
                    {
                        report.notice(&format!("{} gets no packages: {why}", planned.node.name));
                    }
                }
                let nodes = planned.iter().map(|planned| &planned.node);
                Ok(NeededOnBase {
                    downloads: loaded.needed_downloads(&planned)?,
                    on_arm64: nodes
                        .filter(|node| node.spec.arch.is_none() && node.arch == Arch::Arm64)
                        .map(|node| node.name.to_owned())
                        .collect(),
                })
            })
        };
        let base = disk::Base::examine(&path, self.base.allow_backing_file, report);
        let engine = ReadOptions::default().or(project.cluster.spec.engine);
        match base.and_then(|base| disk::read(&base, engine, report, look)) {
            Ok(needed) => needed.map(Some),
            Err(error) if is_base_optional => {
                report.cancellation().check()?;
                report.notice(&format!(
                    "the base cannot be opened, so any packages that it is missing are not fetched: {error:#}"
                ));
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

struct NeededOnBase {
    downloads: BTreeSet<NeededDownload>,
    /// The nodes that are arm64 only by their base, and so would be planned as amd64 without it.
    on_arm64: Vec<String>,
}

/// Whether the node asks for packages, which can be chosen only on a base.
fn names_packages(PlannedNode { node, outline, .. }: &PlannedNode) -> bool {
    match &outline.packages {
        Packages::Named {
            names, unwanted, ..
        } => !names.is_empty() || !unwanted.is_empty() || node.spec.os_packages.upgrade,
        _ => false,
    }
}

/// Follows links, so that clusters which share a lock file name it alike. The file need not exist.
fn real_path(lock: &Path) -> PathBuf {
    let lock = publish::target_of(lock);
    match publish::parent(&lock).canonicalize() {
        Ok(folder) => folder.join(lock.file_name().unwrap_or_default()),
        Err(_) => lock,
    }
}
