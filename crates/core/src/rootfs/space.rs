//! Whether changes fit, filesystem by filesystem.

use std::path::Path;

use anyhow::Result;
use indicatif::HumanBytes;

use super::{Body, Changes, Kind, ReadFs, RootFs};
use crate::error::refuse;
use crate::plan::ImagePath;

/// For the directory entries, extent trees and ACLs that come with new files.
const SLACK_BLOCKS: u64 = 64;

/// Refuses changes that do not fit, or that leave less than `headroom` free.
pub fn check_space(
    fs: &dyn RootFs,
    changes: &Changes,
    headroom: &[(ImagePath, u64)],
) -> Result<()> {
    let spaces = fs.space()?;
    let fs: &dyn ReadFs = fs;
    for space in &spaces {
        let is_here = |path: &Path| {
            let above = spaces.iter().filter(|it| path.starts_with(&it.mount_point));
            above.max_by_key(|it| &it.mount_point) == Some(space)
        };
        let block = space.block_size.max(1);
        let new = changes.creations.iter().filter(|it| is_here(&it.path));
        let files = new.clone().count() as u64;
        let sizes = new.map(|it| match it.body {
            Body::Directory => block,
            _ => it.body.size().next_multiple_of(block),
        });
        let written = sizes.sum::<u64>() + if files > 0 { SLACK_BLOCKS * block } else { 0 };
        let mut later = 0u64;
        for (path, bytes) in headroom {
            if is_here(&fs.resolve(path.as_path())?) {
                later = later.saturating_add(*bytes);
            }
        }
        let needed = written.saturating_add(later);
        let (mut free, mut inodes) = (space.free_bytes, space.free_inodes.unwrap_or(u64::MAX));
        let mut going: Vec<_> = changes.removals.clone();
        going.retain(|path| is_here(path));
        while needed > free || files > inodes {
            let Some(path) = going.pop() else { break };
            match fs.stat(&path)? {
                Some(stat) if stat.kind == Kind::Directory => going.extend(fs.entries(&path)?),
                Some(stat) => free = free.saturating_add(stat.size),
                None => {}
            }
            inodes = inodes.saturating_add(1);
        }
        let name = space.mount_point.display();
        if needed > free {
            let share = match later.min(written) {
                0 => String::new(),
                _ => format!(" ({} of it for first boot)", HumanBytes(later)),
            };
            let remedy = match space.mount_point.parent() {
                None => "grow the disk with --size",
                Some(_) => "use a base with more room there",
            };
            refuse!(
                "the base's filesystem {name} has {} free, but {} is needed{share}; {remedy}",
                HumanBytes(free),
                HumanBytes(needed)
            );
        }
        if files > inodes {
            refuse!(
                "the base's filesystem {name} has room for {inodes} more files, but {files} are needed; grow the disk with --size"
            );
        }
    }
    Ok(())
}
