//! What libguestfs needs of this machine: a kernel to boot and, for speed, KVM.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::sys::Handle;
use crate::kvm;

/// With a KVM that works, the appliance's kernel reads its first drive after about a second.
pub const KVM_TIMEOUT: Duration = Duration::from_secs(4);

/// Why the appliance has to be emulated, or `None` if KVM is worth a try.
pub fn why_emulate(handle: &Handle) -> Option<&'static str> {
    let settings = handle.get_backend_settings().unwrap_or_default();
    if settings
        .iter()
        .any(|setting| setting == "force_tcg" || setting == "force_tcg=1")
    {
        return Some("LIBGUESTFS_BACKEND_SETTINGS says force_tcg");
    }
    kvm::obstacle()
}

/// The kernel that libguestfs builds its appliance from, or `None` if it has been given another.
pub fn kernel() -> Result<Option<PathBuf>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if is_set("SUPERMIN_KERNEL")
        || is_set("LIBGUESTFS_PATH")
        || !Path::new("/usr/bin/supermin").exists()
    {
        return Ok(None);
    }
    newest_kernel(Path::new("/")).map(Some)
}

/// Finds the kernel below `root` as supermin does.
fn newest_kernel(root: &Path) -> Result<PathBuf> {
    let versions = fs::read_dir(root.join("lib/modules"))
        .into_iter()
        .flatten()
        .flatten();
    let kernels = versions.filter_map(|modules| {
        let version = modules.file_name().to_string_lossy().into_owned();
        let places = [
            modules.path().join("vmlinuz"),
            root.join(format!("boot/vmlinuz-{version}")),
        ];
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u64> = numbers.filter_map(|number| number.parse().ok()).collect();
        Some((numbers, places.into_iter().find(|place| place.exists())?))
    });
    let Some((_, kernel)) = kernels.max() else {
        bail!(
            "libguestfs needs a kernel to boot, and there is none in /boot; install linux-image-generic (Debian, Ubuntu) or kernel-core (Fedora, RHEL), or use --engine direct"
        );
    };
    if let Err(error) = File::open(&kernel) {
        bail!(
            "libguestfs boots a copy of {0}, which you cannot read ({error}); run `sudo chmod 0644 {0}`, point SUPERMIN_KERNEL at a readable copy, or use --engine direct",
            kernel.display()
        );
    }
    Ok(kernel)
}
