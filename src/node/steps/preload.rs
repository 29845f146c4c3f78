//! What preloading container images involves on either OS.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use nodebake_core::digest::Hasher;
use nodebake_core::oci::normalize;
use nodebake_core::plan::{
    Access, Content, FileKind, HeldImage, ImageArchive, ImagePath, Preload, Reference,
};
use nodebake_core::plan::{Lines, Outline};

use super::{Context, Entries};
use crate::node::Node;

/// Refuses local archives without the pause image, and warns of other images that are lacking.
pub fn check(cx: &Context, outline: &Outline) -> Result<()> {
    let node = cx.node;
    let held = node.imported_names(cx.preloads.iter().flat_map(Preload::names));
    let pause = normalize(&node.images.pause);
    if cx
        .preloads
        .iter()
        .any(|preload| matches!(preload, Preload::Local(_)))
        && !held.contains(&pause)
    {
        let message = format!(
            "no archive holds the pause image {pause}, without which no pod starts; add it, set kubernetes.images.pause to one that is there, or add `images` to artifacts.download"
        );
        return Err(node.cluster.spec.fault(&["artifacts", "images"], message));
    }
    let spec = &node.cluster.spec;
    for image in &outline.images - &held {
        let cause = format!("no archive holds {image}, so the node will have to pull it");
        let mut remedy = "add it, or add `images` to artifacts.download".to_owned();
        if image == normalize(&node.images.etcd)
            && let Some(tag) = other_tag(&image, &held)
        {
            remedy = format!(
                "set cluster.etcd.version to {tag} to use the etcd that is there; or {remedy}"
            );
        }
        cx.warn(spec.warning(&["artifacts", "images"], cause, remedy));
    }
    // Where all else is downloaded, the nodes are taken to reach a registry too.
    let is_air_gapped = cx
        .preloads
        .iter()
        .any(|preload| matches!(preload, Preload::Local(_)));
    let lacking = Vec::from_iter(&outline.addon_images - &held);
    if is_air_gapped && !lacking.is_empty() {
        let cause = format!(
            "no archive holds {}, so nodes will have to pull the add-ons' images",
            lacking.join(", ")
        );
        let remedy = "add `addons` to artifacts.download, which locks and preloads them";
        cx.warn(spec.warning(&["cluster", "addons"], cause, remedy));
    }
    Ok(())
}

/// The tag of an image in `held` that is from the same repository as `image`.
fn other_tag<'a>(image: &str, held: &'a BTreeSet<String>) -> Option<&'a str> {
    let (repository, _) = image.rsplit_once(':')?;
    let mut names = held.iter();
    names.find_map(|name| name.strip_prefix(repository)?.strip_prefix(':'))
}

/// Puts the archives into `dir`, and keeps room in the runtime's `store` for importing them.
pub fn place<'a>(
    node: &Node,
    out: &mut Entries,
    preloads: impl Iterator<Item = &'a Preload>,
    dir: &str,
    store: &str,
) -> Result<()> {
    const KIND: FileKind = FileKind::ImageArchive;
    for preload in preloads {
        let path = ImagePath::new(path(preload, dir).as_deref().unwrap_or(dir))?;
        let at = path.as_str();
        let access = Access::root(0o644);
        match preload {
            Preload::Named(name) => out.refer(at, access, KIND, Reference::Image(name.clone()))?,
            Preload::Locked(name, _) => {
                out.refer(at, access, KIND, Reference::LockedImage(name.clone()))?
            }
            _ if out.outline.plan.archives.contains_key(&path) => {}
            Preload::Local(archive) | Preload::Downloaded(archive, _) => {
                out.file_with(at, access, KIND, Content::Host(archive.file.clone()))?;
                let plan = &mut out.outline.plan;
                let contents = &archive.contents;
                plan.headroom
                    .push((ImagePath::new(store)?, contents.imported_size));
                plan.archives.insert(path, held(node, archive).collect());
            }
        }
    }
    Ok(())
}

/// Notes each image by its names, with its IDs or the digest that the lock file gives it.
pub fn note_images<'a>(
    node: &Node,
    out: &mut Entries,
    preloads: impl Iterator<Item = &'a Preload>,
) {
    let title = |name: &str| {
        let aliases = node.aliases(name).into_iter();
        aliases.fold(name.to_owned(), |all, alias| format!("{all}, as {alias}"))
    };
    let mut lines = Vec::new();
    for preload in preloads {
        match preload {
            Preload::Local(archive) => lines.extend(held(node, archive).map(|image| {
                let ids: Vec<String> = image
                    .ids
                    .iter()
                    .map(|id| format!("{:.12}", id.hex()))
                    .collect();
                (title(&image.name), Some(ids.join(" ")))
            })),
            Preload::Downloaded(_, pin) | Preload::Locked(_, pin) => {
                let names = preload.names().into_iter();
                lines.extend(names.map(|name| (title(name), Some(pin.to_string()))));
            }
            Preload::Named(name) => lines.push((title(name), None)),
        }
    }
    out.setting("container images", Lines::from_iter(lines));
    out.outline.summarised_steps.insert(out.step);
}

pub fn held<'a>(node: &'a Node, archive: &'a ImageArchive) -> impl Iterator<Item = HeldImage> + 'a {
    archive.contents.images.iter().map(|image| HeldImage {
        name: image.name.clone(),
        aliases: node.aliases(&image.name),
        ids: image
            .variants
            .iter()
            .map(|variant| variant.id.clone())
            .collect(),
    })
}

/// Whether the name of each archive is known.
pub fn knows_names<'a>(mut preloads: impl Iterator<Item = &'a Preload>) -> bool {
    !preloads.any(|preload| matches!(preload, Preload::Named(_)))
}

/// Each archive whose name is known, once, with its path in `dir`.
pub fn by_path<'a>(
    preloads: impl Iterator<Item = &'a Preload>,
    dir: &str,
) -> Vec<(String, &'a Preload)> {
    let mut seen = HashSet::new();
    let paths = preloads.filter_map(|preload| Some((path(preload, dir)?, preload)));
    paths
        .filter(|(path, _)| seen.insert(path.clone()))
        .collect()
}

/// Returns the archive's path in `dir`. The name comes from the content, so that a changed archive is imported
/// again and two archives cannot clash.
fn path(preload: &Preload, dir: &str) -> Option<String> {
    let mut hasher = Hasher::default();
    let names = preload.names();
    match preload {
        Preload::Named(_) => return None,
        Preload::Local(archive) => {
            for image in &archive.contents.images {
                hasher.update(&image.name);
                image
                    .variants
                    .iter()
                    .for_each(|variant| hasher.update(variant.id.to_string()));
            }
        }
        Preload::Downloaded(_, pin) | Preload::Locked(_, pin) => {
            names
                .iter()
                .for_each(|name| hasher.update(format!("{name}{}", pin.hex())));
        }
    }
    let stem = names.first()?.rsplit('/').next()?.replace([':', '@'], "-");
    let is_gzipped = preload
        .archive()
        .is_some_and(|archive| archive.contents.gzipped);
    let ending = if is_gzipped { "tar.gz" } else { "tar" };
    Some(format!(
        "{dir}/{stem:.64}-{:.12}.{ending}",
        hasher.finish().hex()
    ))
}

/// A further name that an image gets when the node imports it.
#[derive(serde::Serialize)]
pub struct Tag<'a> {
    from: &'a str,
    to: String,
}

/// An archive as the import scripts take it.
#[derive(serde::Serialize)]
pub struct Import<'a> {
    path: String,
    is_gzipped: bool,
    tags: Vec<Tag<'a>>,
    names: BTreeSet<String>,
}

impl<'a> Import<'a> {
    pub fn new(node: &Node, preload: &'a Preload, path: String) -> Self {
        let tags = preload.names().into_iter().flat_map(|from| {
            let aliases = node.aliases(from).into_iter();
            aliases.map(move |to| Tag { from, to })
        });
        let archive = preload.archive();
        Self {
            path,
            is_gzipped: archive.is_some_and(|archive| archive.contents.gzipped),
            tags: tags.collect(),
            names: node.imported_names(preload.names()),
        }
    }

    /// The line that `templates/archives.sh` reads.
    pub fn line(&self) -> String {
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        let tags = self.tags.iter();
        let tags: Vec<_> = tags.map(|tag| format!("{}={}", tag.from, tag.to)).collect();
        format!("{}\t{}\t{}", self.path, names.join(" "), tags.join(" "))
    }
}
