//! Divides the disks of a fleet among shared images and thin ones.
//!
//! A shared image holds only the clusters that no disk over it has changed. So whatever a node's
//! bake removed or replaced is in no file of that node's chain.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::{View, WrittenDisk};

/// The clusters of a disk that one qcow2 file holds, and the backing file that has the rest.
#[derive(Clone)]
pub struct Share {
    pub clusters: Arc<BTreeSet<u64>>,
    pub backing: Option<PathBuf>,
}

pub struct SharedImage {
    pub path: PathBuf,
    pub disk: View,
    pub share: Share,
}

#[derive(Default)]
pub struct Division {
    /// Each shared image comes after its backing file.
    pub shared: Vec<SharedImage>,
    /// What the thin image of each kind of disk holds.
    pub of_kind: BTreeMap<usize, Share>,
}

/// Writes all the disks, and keeps each one's own layers in one file in `dir`.
pub fn gather(
    disks: impl Iterator<Item = Result<WrittenDisk>>,
    dir: &Path,
) -> Result<Vec<WrittenDisk>> {
    let spool = Arc::new(tempfile::tempfile_in(dir)?);
    let spooled = |disk: Result<WrittenDisk>| {
        let disk = disk?;
        let [_, layers_of_kind] = disk.shared_layers;
        let view = disk.view.spooled(layers_of_kind, &spool)?;
        Ok(WrittenDisk { view, ..disk })
    };
    disks.map(spooled).collect()
}

/// Decides which clusters go into shared images, and which into thin images. `path_of` returns the
/// path of a shared image, given a word for its name such as `all`.
pub fn divide(disks: &[WrittenDisk], path_of: impl Fn(&str) -> PathBuf) -> Result<Division> {
    let mut division = Division::default();
    let Some(first) = disks.first() else {
        return Ok(division);
    };
    let [layers_of_all, _] = first.shared_layers;
    let whole = Share {
        clusters: Arc::new(first.view.with_layers(layers_of_all).used()?),
        backing: None,
    };
    let all_disks: Vec<&WrittenDisk> = disks.iter().collect();
    let over_all = division.add_shared(path_of("all"), &all_disks, layers_of_all, &whole);

    let mut kinds = BTreeMap::<usize, Vec<&WrittenDisk>>::new();
    for disk in disks {
        kinds.entry(disk.kind).or_default().push(disk);
    }
    for (kind, members) in kinds {
        let [_, layers_of_kind] = members[0].shared_layers;
        let share = if layers_of_kind == layers_of_all {
            over_all.clone()
        } else {
            let path = path_of(&format!("kind{}", kind + 1));
            division.add_shared(path, &members, layers_of_kind, &over_all)
        };
        division.of_kind.insert(kind, share);
    }
    Ok(division)
}

impl Division {
    /// Adds a shared image for the lowest `layers` layers of `members`. It holds those clusters of
    /// `left` that no member changes in a higher layer. Returns the changed clusters, which the
    /// files above must hold.
    fn add_shared(
        &mut self,
        path: PathBuf,
        members: &[&WrittenDisk],
        layers: usize,
        left: &Share,
    ) -> Share {
        let changed = members
            .iter()
            .flat_map(|disk| disk.view.written_after(layers));
        let changed: BTreeSet<u64> = changed.collect();
        self.shared.push(SharedImage {
            path: path.clone(),
            disk: members[0].view.with_layers(layers),
            share: Share {
                clusters: Arc::new(&*left.clusters - &changed),
                backing: left.backing.clone(),
            },
        });
        Share {
            clusters: Arc::new(changed),
            backing: Some(path),
        }
    }
}
