//! What a change to the spec does to one node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use globset::{Glob, GlobSet};

use super::item::{Body, Comparer, Item, Items};
use super::reasons;
use super::report::{Change, Cost};
use crate::digest::Digest;
use crate::fetch::NeededDownload;
use crate::node::Node;
use crate::plan::{Action, Content, Description, Edit, Entry, FileKind, Packages, Reference};
use crate::rootfs::{self, ReadFs};
use crate::spec::PreloadTime;
use crate::steps::{KERNEL_ARGS, Planned, USER_FILES};
use crate::update::BOOT_PATHS;

static NEED_REBOOT: LazyLock<GlobSet> = LazyLock::new(|| {
    GlobSet::new(BOOT_PATHS.iter().flat_map(|it| Glob::new(it))).unwrap_or_default()
});

/// A node under one version of the spec.
pub struct Side<'a> {
    pub planned: Planned<'a>,
    /// Its base among them, each with the digest that the spec or the lock file gives it.
    pub downloads: BTreeMap<NeededDownload, Option<Digest>>,
    pub base: Option<NeededDownload>,
    pub facts: Vec<Fact>,
    /// The files of its base, if that is open.
    pub fs: Option<&'a dyn ReadFs>,
}

/// A line of a list, for what reaches an image and is not in its Outline.
pub struct Fact {
    pub list: &'static str,
    pub line: String,
    pub cost: Cost,
}

impl Comparer<'_> {
    pub fn node(&self, old: Option<&Side>, new: Option<&Side>) -> Result<Vec<Change>> {
        let note = |title: &str, lines: Vec<String>, cost| Change {
            title: title.into(),
            lines,
            cost,
        };
        let (old, new) = match (old, new) {
            (Some(old), Some(new)) => (old, new),
            (None, Some(new)) => {
                return Ok(vec![note(
                    "a node comes",
                    outline_of(&new.planned.node),
                    Some(Cost::Image),
                )]);
            }
            (Some(old), None) => {
                return Ok(vec![note(
                    "a node goes",
                    outline_of(&old.planned.node),
                    Some(Cost::Removal),
                )]);
            }
            (None, None) => return Ok(Vec::new()),
        };
        let (was, is) = (&old.planned, &new.planned);
        let ([before, indirect_before], [after, indirect_after]) =
            (old.items(new)?, new.items(old)?);
        let mut found = self.changes(&before, &after)?;
        if found.is_empty() {
            found = self.changes(&indirect_before, &indirect_after)?;
        }
        let certificates = reasons::certificate_lines(was, is)?;
        let mut changes = Vec::new();
        let is_new = |warning: &&crate::report::Warning| {
            was.warnings
                .iter()
                .all(|it| (&it.cause, &it.remedy) != (&warning.cause, &warning.remedy))
        };
        let warnings = BTreeSet::from_iter(
            is.warnings
                .iter()
                .filter(is_new)
                .map(|it| format!("# new warning: {it}")),
        );
        changes.extend(warnings.into_iter().map(|it| note("", vec![it], None)));
        if !found.is_empty() {
            let cost = least_cost(&was.node, &is.node);
            for lines in [
                reasons::release_lines(was, is),
                reasons::gate_lines(&was.node, &is.node),
                reasons::step_lines(was, is),
                certificates.clone(),
            ] {
                changes.extend((!lines.is_empty()).then(|| note("", lines, Some(cost))));
            }
            for (step, mut change) in found {
                let is_of_pki = is
                    .steps
                    .iter()
                    .any(|it| it.step.name == step && it.step.tags.contains(&"pki"));
                if certificates.is_empty()
                    || !is_of_pki
                    || change.lines.len() != 1
                    || !change.lines[0].contains("not shown")
                {
                    change
                        .lines
                        .splice(0..0, reasons::rule_lines(was, is, step));
                    changes.push(Change {
                        cost: change.cost.max(Some(cost)),
                        ..change
                    });
                }
            }
        }
        Ok(changes)
    }

    /// For a change after which the node cannot be planned.
    pub fn faults(old: &Node, new: &Node, error: &anyhow::Error) -> Change {
        let faults = crate::error::messages(error)
            .into_iter()
            .map(|it| format!("# invalid afterwards: {it}"));
        Change {
            title: String::new(),
            lines: reasons::gate_lines(old, new)
                .into_iter()
                .chain(faults)
                .collect(),
            cost: None,
        }
    }
}

fn outline_of(node: &Node) -> Vec<String> {
    let roles = Vec::from_iter(node.spec.roles.iter().map(ToString::to_string)).join(" and ");
    vec![format!(
        "# {roles}, with Kubernetes {} on {}/{}",
        node.version, node.spec.os, node.arch
    )]
}

/// What any change of this node costs, by what an update's script refuses.
fn least_cost(old: &Node, new: &Node) -> Cost {
    let fixed = |node: &Node| {
        let shared = node.shared();
        let of_cluster = (
            shared.name.clone(),
            shared.dns_domain.clone(),
            shared.service_subnet.clone(),
            shared.pod_subnet.clone(),
            shared.etcd.data_dir.clone(),
        );
        (
            of_cluster,
            node.addresses.clone(),
            node.spec.is_control_plane(),
            node.runs_etcd(),
            node.arch,
            node.os_family,
            node.init_system,
            node.spec.runtime,
            node.layout.config.clone(),
        )
    };
    let takes_updates = [old, new]
        .iter()
        .all(|it| it.is_linux() && it.cluster.is_static());
    match new.version.minor.checked_sub(old.version.minor) {
        _ if !takes_updates
            || fixed(old) != fixed(new)
            || (old.spec.data_disk.is_some() && new.spec.data_disk.is_none()) =>
        {
            Cost::Image
        }
        None => Cost::Image,
        Some(0) => Cost::Update,
        Some(_) => Cost::Drain,
    }
}

impl Side<'_> {
    /// Those to show, and those that only follow from them, which are shown if nothing else differs.
    fn items(&self, other: &Self) -> Result<[Items<'_>; 2]> {
        let Planned { node, outline, .. } = &self.planned;
        let (mut direct, mut indirect, mut scripts, mut archives) =
            (Items::new(), Items::new(), 0, Vec::new());
        for entry @ Entry { step, action } in &outline.plan.entries {
            let mut description = Description::of(entry);
            let (body, cost) = match action {
                Action::File {
                    kind: FileKind::ImageArchive,
                    ..
                }
                | Action::Prepare { .. } => {
                    archives.extend(action.host_files());
                    continue;
                }
                _ if action.removes() && self.fs.is_some() => continue,
                Action::File { content, .. } => (body(content), Cost::Update),
                Action::Run { script, .. } => (body(script), Cost::Image),
                Action::Packages(files) => (Body::Files(files.iter().collect()), Cost::Image),
                Action::Edit {
                    edit: Edit::AddKernelArgs(_),
                    ..
                } => (Body::List([].into()), Cost::Reboot),
                Action::Directory { .. } | Action::Link { .. } | Action::Remove { .. } => {
                    (Body::List([].into()), Cost::Update)
                }
                Action::Windows(own) => (Body::Digest(Digest::of(format!("{own:?}"))), Cost::Image),
                _ => (Body::List([].into()), Cost::Image),
            };
            let needs_reboot = *step == KERNEL_ARGS
                || action
                    .path()
                    .is_some_and(|it| NEED_REBOOT.is_match(it.as_path()));
            let key = match action {
                Action::Run { .. } => {
                    scripts += 1;
                    format!("script {scripts}")
                }
                Action::Packages(_) => "package files".into(),
                _ => action
                    .claim()
                    .map_or_else(|| description.to_string(), ToString::to_string),
            };
            if !action.host_files().is_empty() || matches!(action, Action::Run { .. }) {
                description.detail.clear();
            }
            let is_private =
                matches!(action, Action::File { access, .. } if access.mode & 0o004 == 0);
            let is_stand_in = matches!(&body, Body::Bytes(it) if str::from_utf8(it).is_ok_and(crate::secrets::has_stand_in));
            let is_hidden = (*step == USER_FILES && is_private && !is_stand_in)
                || matches!(action, Action::Windows(_));
            let about = Some(description.to_string())
                .filter(|it| *it != key)
                .unwrap_or_default();
            let item = Item {
                step,
                about,
                body,
                is_hidden,
                cost: if needs_reboot {
                    cost.max(Cost::Reboot)
                } else {
                    cost
                },
            };
            if *step == "images" {
                &mut indirect
            } else {
                &mut direct
            }
            .insert(key, item);
        }
        for file in outline
            .unresolved
            .iter()
            .filter(|it| it.reference != Reference::Record && it.kind != FileKind::ImageArchive)
        {
            let about = Description::of_unresolved(file).to_string();
            let key = file.claim().map_or_else(
                || format!("{} in {}", file.reference, file.path),
                ToString::to_string,
            );
            direct.insert(
                key,
                Item {
                    step: file.step,
                    about,
                    ..Item::new(Body::List([].into()), Cost::Update)
                },
            );
        }
        let mut lists = BTreeMap::<_, (Vec<_>, _)>::new();
        for Fact { list, line, cost } in self.lines(other)?.iter().chain(&self.facts) {
            lists
                .entry(*list)
                .or_insert((Vec::new(), *cost))
                .0
                .push(line.clone());
        }
        direct.extend(
            lists.into_iter().filter_map(|(list, (lines, cost))| {
                Some((list.to_owned(), Item::list(lines, cost)?))
            }),
        );
        indirect.insert(
            "the image archives".into(),
            Item::new(Body::Files(archives), Cost::Update),
        );
        let record = serde_json::to_string_pretty(&(
            &outline.subject,
            crate::resolve::versions(node, outline),
        ))? + "\n";
        indirect.insert(
            "the record".into(),
            Item::new(Body::Bytes(record.into_bytes().into()), Cost::Update),
        );
        Ok([direct, indirect])
    }

    fn lines(&self, other: &Self) -> Result<Vec<Fact>> {
        let (Planned { node, outline, .. }, mut facts) = (&self.planned, Vec::new());
        let mut add = |list, line, cost| facts.push(Fact { list, line, cost });
        let with_aliases = |name: &str| {
            node.aliases(name)
                .into_iter()
                .fold(name.to_owned(), |all, it| format!("{all}, as {it}"))
        };
        for (needed, digest) in &self.downloads {
            let (list, name, cost) = match needed {
                _ if self.base.as_ref() == Some(needed) => {
                    ("the base", needed.to_string(), Cost::Image)
                }
                NeededDownload::Image(pull) => {
                    ("container images", with_aliases(&pull.name), Cost::Update)
                }
                NeededDownload::Addon(_) => ("add-ons", needed.to_string(), Cost::Update),
                _ => ("programs", needed.to_string(), Cost::Update),
            };
            // A download that only one side has pinned may well be the same. A checksum in the spec is no such pin.
            let others = other
                .downloads
                .iter()
                .find(|it| it.0.to_string() == needed.to_string())
                .and_then(|it| it.1.as_ref());
            let is_shown = digest.is_some()
                && (others.is_some() || needed.stated().is_some())
                && others != digest.as_ref();
            add(
                list,
                digest
                    .as_ref()
                    .filter(|_| is_shown)
                    .map_or(name.clone(), |it| format!("{name} {it}")),
                cost,
            );
        }
        for image in outline.plan.archives.values().flatten() {
            let ids = String::from_iter(image.ids.iter().map(|it| format!(" {:.12}", it.hex())));
            add(
                "container images",
                with_aliases(&image.name) + &ids,
                Cost::Update,
            );
        }
        if let Packages::Named { names, .. } = &outline.packages {
            let settings = &node.spec.os_packages;
            let lacking = outline
                .lacks
                .iter()
                .filter_map(|it| it.package())
                .filter(|_| settings.required);
            let mut lines = Vec::from_iter(
                names.iter().chain(lacking).cloned().chain(
                    settings
                        .upgrade
                        .then(|| "upgrades of the base's own".into()),
                ),
            );
            if !lines.is_empty() {
                lines.extend(
                    settings
                        .repositories
                        .iter()
                        .map(|it| format!("from {}", serde_json::json!(it))),
                );
                lines.extend(
                    (!settings.base_repositories)
                        .then(|| "from none of the base's repositories".into()),
                );
            }
            lines.extend(
                (self.fs.is_none() && settings.required)
                    .then(|| "those that the node needs and its base lacks".into()),
            );
            lines
                .into_iter()
                .for_each(|line| add("packages", line, Cost::Image));
        }
        if let Some(fs) = self.fs {
            let changes = rootfs::changes(
                fs,
                &outline.plan,
                &Vec::from_iter(outline.plan.actions().filter(|it| it.removes())),
            )?;
            let rewritten = changes
                .rewrites
                .iter()
                .map(|(path, bytes)| format!("{}, down to {} bytes", path.display(), bytes.len()));
            changes
                .removals
                .iter()
                .map(|it| it.display().to_string())
                .chain(rewritten)
                .for_each(|line| add("removed from the base", line, Cost::Image));
        }
        if node.spec.containerd.preload == PreloadTime::Bake && node.is_linux() {
            add(
                "containerd's store",
                "filled by the bake".into(),
                Cost::Image,
            );
        }
        Ok(facts)
    }
}

fn body(content: &Content) -> Body<'_> {
    match content {
        Content::Bytes(bytes) => Body::Bytes(bytes.into()),
        Content::Host(file) => Body::Files(vec![file]),
    }
}
