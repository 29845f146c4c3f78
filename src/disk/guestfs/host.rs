//! What libguestfs needs of this machine: a kernel to boot and, for speed, KVM.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::sys::Handle;
use crate::publish;

/// With a KVM that works, the appliance's kernel reads its first drive after about a second.
pub const KVM_PATIENCE: Duration = Duration::from_secs(4);
/// A machine that was only very busy gets another chance after this long.
const REMEMBER_STALL: Duration = Duration::from_secs(3 * 3600);
pub const KVM_STALLS: &str = "KVM opens but does not run guests here";

/// Why the appliance has to be emulated, or `None` if KVM is worth a try.
pub fn why_emulate(handle: &Handle) -> Option<&'static str> {
    let settings = handle.get_backend_settings().unwrap_or_default();
    if settings
        .iter()
        .any(|it| it == "force_tcg" || it == "force_tcg=1")
    {
        return Some("LIBGUESTFS_BACKEND_SETTINGS says force_tcg");
    }
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => stalled_lately(handle).then_some(KVM_STALLS),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Some("you may not use /dev/kvm (join the group `kvm`)")
        }
        Err(_) => Some("this machine has no KVM"),
    }
}

/// Spares the next bakes the wait, until this machine is restarted.
pub fn remember_stall(handle: &Handle) {
    if let Some((path, note)) = stall_note(handle) {
        let _ = publish::write_file(&path, note.as_bytes(), 0o644, true);
    }
}

fn stalled_lately(handle: &Handle) -> bool {
    stall_note(handle).is_some_and(|(path, note)| {
        let age = fs::metadata(&path).and_then(|it| it.modified()).ok();
        let age = age.and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < REMEMBER_STALL)
            && fs::read_to_string(path).is_ok_and(|it| it == note)
    })
}

/// It is kept where libguestfs keeps what it has learnt about qemu.
fn stall_note(handle: &Handle) -> Option<(PathBuf, String)> {
    let uid = rustix::process::geteuid().as_raw();
    let dir = Path::new(&handle.get_cachedir().ok()?).join(format!(".guestfs-{uid}"));
    fs::symlink_metadata(&dir)
        .ok()
        .filter(|it| it.is_dir() && it.uid() == uid)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some((dir.join("nodebake-kvm-stalls"), format!("v1 {boot}")))
}

/// The kernel that libguestfs builds its appliance from, or `None` if it has been given another.
pub fn kernel() -> Result<Option<PathBuf>> {
    let is_set = |name| std::env::var_os(name).is_some_and(|it| !it.is_empty());
    if is_set("SUPERMIN_KERNEL")
        || is_set("LIBGUESTFS_PATH")
        || !Path::new("/usr/bin/supermin").exists()
    {
        return Ok(None);
    }
    newest_kernel(Path::new("/")).map(Some)
}

/// As supermin looks for it, below `root`.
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
        let numbers: Vec<u64> = numbers.filter_map(|it| it.parse().ok()).collect();
        Some((numbers, places.into_iter().find(|it| it.exists())?))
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
