//! Checks that the output folder has enough free space for the images.

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use nodebake_core::publish;

use super::qcow2::Qcow2Writer;
use super::{Exporter, Machine};
use crate::View;
use crate::outputs::DiskFormat;

/// The `statfs` magic numbers of XFS, btrfs, ZFS and bcachefs. These may share or compress blocks,
/// so that an image takes almost no space.
const SPACE_SAVING_FILESYSTEMS: [u32; 4] = [0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e];
/// The highest compression ratio that a disk with an operating system can reach.
const BEST_COMPRESSION: u64 = 10;

impl Exporter<'_> {
    /// Fails if the images certainly will not fit. `added` has the number of bytes that each node
    /// adds to `base`.
    pub fn check_room(&self, base: &View, added: &[u64], machines: &[Machine]) -> Result<()> {
        let Ok(filesystem) = rustix::fs::statfs(self.drafts.work_dir()) else {
            return Ok(());
        };
        let free = if rustix::process::geteuid().is_root() {
            filesystem.f_bfree
        } else {
            filesystem.f_bavail
        };
        let free = free.saturating_mul(filesystem.f_bsize.unsigned_abs());
        let needed = |base_size: u64| -> Result<u64> {
            let mut sizes = Vec::new();
            for ((outputs, added), machine) in self.outputs.iter().zip(added).zip(machines) {
                for output in outputs {
                    let format = DiskFormat::of(output)?;
                    let is_full = format.takes_full_size(self.options.compresses(&format, machine))
                        && !SPACE_SAVING_FILESYSTEMS.contains(&(filesystem.f_type as u32));
                    sizes.push((base_size + added) / if is_full { 1 } else { BEST_COMPRESSION });
                }
            }
            Ok(if self.options.thin {
                sizes.into_iter().max().unwrap_or(0)
            } else {
                sizes.iter().sum()
            })
        };
        // Measuring the base takes a moment, and some filesystems do not tell their size.
        if filesystem.f_blocks == 0 || needed(base.size())? <= free {
            return Ok(());
        }
        let needed = needed(Qcow2Writer::of(base, &base.used()?, None)?.size())?;
        if needed > free
            && let Some(output) = self.outputs.iter().flatten().next()
        {
            bail!(
                "No space left on device: {} has {} free, and the images need about {}; free some space, or write them elsewhere",
                publish::parent(output).display(),
                HumanBytes(free),
                HumanBytes(needed)
            );
        }
        Ok(())
    }
}
