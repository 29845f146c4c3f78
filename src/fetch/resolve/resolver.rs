//! Finds the programs and images that one node refers to.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::downloaded::Downloaded;
use super::folder::Folder;
use super::local::{self, Local};
use super::{releases, user_files};
use crate::fetch::{Download, NeededDownload, Pull};
use crate::node::{Node, Upstream};
use crate::spec::Downloadable;
use nodebake_core::error::{Faults, bad_input, refuse};
use nodebake_core::go::Module;
use nodebake_core::oci::ImageName;
use nodebake_core::plan::{
    Content, Entry, ImageArchive, ImagePath, Lines, OnChange, Outline, Packages, Plan, Preload,
    Reference, Unresolved,
};
use nodebake_core::record::VOLATILE;
use nodebake_core::report::Warning;

pub(super) const SKIP: &str = "leave binaries out with --skip-tags artifacts";

/// Resolves the references of one node.
pub struct Resolver<'a> {
    pub node: &'a Node<'a>,
    pub local: Arc<Local>,
    /// Whether a step that places images will run.
    pub preloads: bool,
}

impl Resolver<'_> {
    /// The releases that hold the Outline's programs, its images and its packages.
    pub fn needed_downloads(&self, outline: &Outline) -> Vec<NeededDownload> {
        let references = outline.unresolved.iter().map(|file| &file.reference);
        let releases = references.filter_map(|reference| self.release(reference));
        let images = self.needed_images(outline).map(NeededDownload::Image);
        let mut needed: Vec<_> = releases.map(NeededDownload::File).chain(images).collect();
        needed.extend(user_files::needed_downloads(self.node, outline));
        if let Packages::Chosen { set, .. } = &outline.packages {
            needed.push(NeededDownload::Packages(set.clone()));
        }
        needed
    }

    /// Returns the images to download: those of `artifacts.pull` and, where the spec allows it,
    /// those that the node runs. An image that a local archive holds is left out.
    fn needed_images(&self, outline: &Outline) -> impl Iterator<Item = Pull> {
        let node = self.node;
        let local = &self.local;
        let artifacts = &node.cluster.spec.artifacts;
        let held = self
            .local_archives()
            .flat_map(|archive| &archive.contents.images);
        let held = held.map(|image| &*image.name);
        let listed = node.own_artifacts().and_then(|own| own.pull.as_ref());
        let listed = listed.or(node.is_linux().then_some(&artifacts.pull));
        let mut names: BTreeSet<_> = listed.into_iter().flatten().map(ImageName::full).collect();
        let is_local = local.binaries.is_some() || local.archives.is_some();
        if !is_local || artifacts.download.contains(&Downloadable::Images) {
            names.extend(&outline.images - &node.imported_names(held.clone()));
        }
        if node.preloads_addons() {
            names.extend(&outline.addon_images - &node.imported_names(held.clone()));
        }
        for name in held {
            names.remove(name);
        }
        let os = node.spec.os;
        let arch = node.arch;
        if !self.preloads {
            names.clear();
        }
        names.into_iter().map(move |name| Pull { name, os, arch })
    }

    /// The local archives, and then one for each image that is downloaded.
    pub fn preloads(&self, outline: &Outline, downloaded: &Downloaded) -> Vec<Preload> {
        let local = self.local_archives().cloned();
        let pulled = self.needed_images(outline).map(|pull| {
            let found = downloaded.images.get(&pull).cloned();
            found.unwrap_or(Preload::Named(pull.name))
        });
        local.map(Preload::Local).chain(pulled).collect()
    }

    /// Moves each program that is local or cached into the Plan. The others stay unresolved.
    pub fn place_programs(&self, outline: &mut Outline, downloaded: &Downloaded) -> Result<()> {
        let mut faults = Faults::default();
        for mut file in std::mem::take(&mut outline.unresolved) {
            let release = self.release(&file.reference);
            if let Some(release) = &release
                && !file.path.as_path().starts_with(VOLATILE)
            {
                let pin = downloaded
                    .locked_digests
                    .get(release)
                    .map(ToString::to_string);
                let line = Lines::from_iter([(release.name.as_str(), pin)]);
                let name = format!("the downloads of {}", file.step);
                outline.set(file.step, &name, OnChange::NOTHING, Some(line));
                file.follows_setting = true;
            }
            let folder = match (&release, &file.reference) {
                (Some(release), _) => downloaded.program_folders.get(release),
                (None, Reference::CniPlugins { .. }) => {
                    faults.note(self.local_plugins())?.flatten()
                }
                (None, Reference::Program(_) | Reference::Shims { .. }) => {
                    self.local.binaries.as_deref()
                }
                (None, _) => None,
            };
            if let Some(folder) = folder {
                let entries = faults.note(self.expand(&file, folder))?.unwrap_or_default();
                self.note_upstream(&file.reference, &entries, &mut outline.plan);
                outline.plan.entries.extend(entries);
                continue;
            }
            if let Reference::Program(name) = &file.reference
                && let Some(release) = release.filter(|release| !release.is_archive)
                && let Some(digest) = downloaded.locked_digests.get(&release)
            {
                file.reference = Reference::LockedProgram(name.clone(), digest.clone());
            }
            outline.unresolved.push(file);
        }
        faults.check()
    }

    /// Notes the project that the programs of `reference` come from, and its version if that is known.
    fn note_upstream(&self, reference: &Reference, programs: &[Entry], plan: &mut Plan) {
        let Some(upstream) = upstream(reference) else {
            return;
        };
        let chosen = if upstream.is_downloaded(self.node) {
            upstream.version(self.node).parse().ok()
        } else {
            upstream.stated_version(self.node).cloned()
        };
        for path in programs.iter().filter_map(|entry| entry.action.path()) {
            let version = plan.releases.get(path).or(chosen.as_ref());
            let module = Module {
                path: upstream.module(version).to_owned(),
                version: version.map(ToString::to_string),
            };
            plan.upstreams.insert(path.clone(), module);
        }
    }

    /// Notes the release of each Kubernetes program that the spec supplies. A program that reads
    /// the node's files must suit the release for which those files are written.
    pub fn check_releases(&self, outline: &mut Outline) -> Result<Vec<Warning>> {
        let node = self.node;
        let mut warnings = Vec::new();
        let own = self.local.binaries.as_ref();
        let Some(folder) = own.filter(|_| !Upstream::Kubernetes.is_downloaded(node)) else {
            return Ok(warnings);
        };
        for file in &outline.unresolved {
            let Reference::Program(name) = &file.reference else {
                continue;
            };
            let program = folder
                .programs
                .get(name)
                .filter(|_| Upstream::of(name) == Some(Upstream::Kubernetes));
            let Some(found) = program.and_then(|program| program.version()) else {
                continue;
            };
            outline
                .plan
                .releases
                .insert(file.path.clone(), found.clone());
            if name.starts_with("kubectl") || found.triple() == node.version.triple() {
                continue;
            }
            let warning = Warning::new(
                &folder.place,
                format!(
                    "its {name} is {found}, but the node's files are for {}",
                    node.version
                ),
                "use that release's programs, or change kubernetes.version",
            );
            // The user may mean an older minor, within Kubernetes' skew. A different patch release
            // suggests a stale folder.
            if !(node.version.minor.saturating_sub(2)..node.version.minor).contains(&found.minor) {
                refuse!("{warning}");
            }
            warnings.push(warning);
        }
        Ok(warnings)
    }

    fn local_archives(&self) -> impl Iterator<Item = &ImageArchive> + Clone {
        let archives = self.local.archives.iter().flatten();
        archives.filter(|_| self.preloads)
    }

    /// Returns the release that holds `reference`, or `None` if it is not downloaded.
    fn release(&self, reference: &Reference) -> Option<Download> {
        let upstream = upstream(reference).filter(|upstream| upstream.is_downloaded(self.node))?;
        let program = match reference {
            Reference::Program(name) => name,
            _ => "",
        };
        let file = releases::released_file(upstream, self.node, program);
        Some(file.download(&self.node.cluster.spec.artifacts.mirrors))
    }

    fn local_plugins(&self) -> Result<Option<&Folder>> {
        let plugins = self.local.plugins.as_deref();
        let plugins =
            plugins.filter(|folder| folder.programs.values().any(|program| program.is_program()));
        match (plugins, &self.local.binaries) {
            (None, Some(binaries)) => {
                let what = format!("subfolder `{}` of CNI plugins", local::CNI_FOLDER);
                Err(missing_from_folder(binaries, &what, Some(Upstream::Cni)))
            }
            _ => Ok(plugins),
        }
    }

    /// Returns a Plan entry for each program in `folder` that the reference selects.
    fn expand(&self, file: &Unresolved, folder: &Folder) -> Result<Vec<Entry>> {
        let reference = &file.reference;
        let programs = folder.pick(self.node, |name, program| match reference {
            Reference::Program(wanted) => name == wanted,
            _ if !program.is_program() => false,
            Reference::Shims { besides } => name.starts_with("containerd-shim") && name != *besides,
            Reference::CniPlugins { except } => {
                except.is_none_or(|prefix| !name.starts_with(prefix))
            }
            _ => false,
        })?;
        let missing = match reference {
            _ if !programs.is_empty() => None,
            Reference::Program(name) => Some(format!("`{name}`")),
            Reference::CniPlugins { .. } => Some("plugin".into()),
            _ => None,
        };
        match missing {
            Some(what) if self.release(reference).is_some() => {
                bail!("{} holds no {what}", folder.place)
            }
            Some(what) => return Err(missing_from_folder(folder, &what, upstream(reference))),
            None => {}
        }
        let entry = |(name, program)| {
            let path = match file.claim() {
                Some(path) => path.clone(),
                None => ImagePath::new(format!("{}/{name}", file.path))?,
            };
            Ok(file.entry(path, Content::Host(program)))
        };
        programs.into_iter().map(entry).collect()
    }
}

fn upstream(reference: &Reference) -> Option<Upstream> {
    match reference {
        Reference::Program(name) => Upstream::of(name),
        Reference::Shims { .. } => Some(Upstream::Containerd),
        Reference::CniPlugins { .. } => Some(Upstream::Cni),
        _ => None,
    }
}

fn missing_from_folder(folder: &Folder, what: &str, upstream: Option<Upstream>) -> anyhow::Error {
    let download =
        upstream.map(|upstream| format!(" add `{}` to artifacts.download,", upstream.key()));
    bad_input!(
        "{}: {} has no {what}; put it there,{} or {SKIP}",
        folder.place,
        folder.path.display(),
        download.unwrap_or_default()
    )
}
