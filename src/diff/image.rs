//! What an image holds, for comparing it with another.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::item::{Body, Comparer, Item, Items, MAX_SHOWN_BYTES};
use super::report::{Change, Cost};
use crate::digest::Hasher;
use crate::error::refuse;
use crate::facts::Facts;
use crate::plan::FileKind;
use crate::record::Record;
use crate::rootfs::{Kind, ReadFs};

const MAX_FILES: usize = 200_000;
const MAX_TEXT_MIB: u64 = 256;

/// Its packages, what its record lists, and `/etc`.
pub struct ImageContents(Items<'static>);

impl ImageContents {
    pub fn read(fs: &dyn ReadFs, facts: &Facts) -> Result<Self> {
        let (record, installed) = (facts.record.clone().unwrap_or_default(), &facts.installed);
        let node = record
            .node
            .iter()
            .map(|it| format!("{} of the cluster {}", it.name, it.cluster));
        let lists = [
            (
                "the node",
                Vec::from_iter(
                    node.chain([format!("{} {}", installed.distribution, installed.release)]),
                ),
            ),
            (
                "versions",
                record
                    .versions
                    .iter()
                    .map(|(name, it)| format!("{name} {it}"))
                    .collect(),
            ),
            ("container images", record.images.keys().cloned().collect()),
            (
                "packages",
                installed
                    .packages
                    .iter()
                    .map(|it| format!("{} {}", it.name, it.version))
                    .collect(),
            ),
        ];
        let mut items = Items::from_iter(
            lists
                .into_iter()
                .filter_map(|(name, lines)| Some((name.into(), Item::list(lines, Cost::Image)?))),
        );
        let (mut pending, mut seen, mut held) = (fs.entries("/etc")?, BTreeSet::new(), 0);
        pending.extend(record.paths().map(PathBuf::from));
        while let Some(path) = pending.pop() {
            let (name, real) = (path.display().to_string(), fs.resolve_parent(&path)?);
            let Some(stat) = fs
                .stat_if_reachable(&real)?
                .filter(|_| name != Record::path(facts.os) && seen.insert(real.clone()))
            else {
                continue;
            };
            if seen.len() > MAX_FILES {
                refuse!("the image has more files to compare than the limit of {MAX_FILES}");
            }
            let access = format!("{:04o} {}:{}", stat.mode, stat.uid, stat.gid);
            let (about, body) = match stat.kind {
                Kind::Directory => {
                    pending.extend(fs.entries(&real)?);
                    (format!("directory {access}"), Body::List([].into()))
                }
                Kind::Link => (
                    format!("link -> {}", fs.read_link(&real)?.display()),
                    Body::List([].into()),
                ),
                Kind::Other => (format!("special {access}"), Body::List([].into())),
                Kind::File if stat.size <= MAX_SHOWN_BYTES && held < MAX_TEXT_MIB << 20 => {
                    held += stat.size;
                    (
                        format!("file {access}"),
                        Body::Bytes(fs.bytes(&real)?.unwrap_or_default().into()),
                    )
                }
                Kind::File => {
                    let mut hasher = Hasher::default();
                    fs.copy_out(&real, &mut hasher)?;
                    (format!("file {access}"), Body::Digest(hasher.finish()))
                }
            };
            // With no spec to tell which values are secret, only a file that is known to hold none is shown.
            let is_hidden = match record.files.get(&name) {
                Some(file) => file.kind == FileKind::Secret,
                None => stat.mode & 0o004 == 0,
            };
            items.insert(
                name,
                Item {
                    about,
                    is_hidden: is_hidden && stat.kind == Kind::File,
                    ..Item::new(body, Cost::Image)
                },
            );
        }
        Ok(Self(items))
    }
}

impl Comparer<'_> {
    pub fn images(&self, old: &ImageContents, new: &ImageContents) -> Result<Vec<Change>> {
        Ok(self
            .changes(&old.0, &new.0)?
            .into_iter()
            .map(|it| it.1)
            .collect())
    }
}
