//! Explains a failure of resize2fs. Both engines use this machine's, as the appliance is built from
//! this machine's packages.

use anyhow::{Error, anyhow};

/// The start of resize2fs's complaint about a filesystem that is newer than itself.
const UNKNOWN_FEATURE: &str = "Filesystem has unsupported";

/// Whether resize2fs, which printed `said`, does not know a feature of the filesystem.
pub fn is_too_old(said: &str) -> bool {
    said.contains(UNKNOWN_FEATURE)
}

/// Returns the error for a resize2fs that failed, and printed `said`.
pub fn failure(said: &str) -> Error {
    let cause = if is_too_old(said) {
        "it has an ext4 feature for which this machine's e2fsprogs is too old. The feature orphan_file, which Debian 13 uses, needs 1.47.0; install a newer e2fsprogs, or leave --size out and let cloud-init grow the root at first boot"
    } else {
        // The rest advises running e2fsck on a temporary copy, which would mislead.
        said.split("\nPlease run").next().unwrap_or_default()
    };
    anyhow!("growing the root filesystem: {cause}")
}
