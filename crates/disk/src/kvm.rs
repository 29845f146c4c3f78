//! Whether KVM is worth a try on this machine.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodebake_core::publish;

/// How long a stall of KVM is remembered. KVM is then tried again, because the machine may only
/// have been busy.
const REMEMBER_STALL: Duration = Duration::from_secs(3 * 3600);
pub const STALLS: &str = "KVM opens but does not run guests here";

/// Why a guest has to be emulated, or `None` if KVM may work.
pub fn obstacle() -> Option<&'static str> {
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => stalled_lately().then_some(STALLS),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Some("you may not use /dev/kvm (join the group `kvm`)")
        }
        Err(_) => Some("this machine has no KVM"),
    }
}

/// Records that KVM stalled, which spares the next runs the wait until this machine is restarted.
pub fn remember_stall() {
    let _ = fs::create_dir(folder());
    if let Some((path, note)) = stall_note() {
        let _ = publish::write_file(&path, note.as_bytes(), 0o644, true);
    }
}

fn stalled_lately() -> bool {
    stall_note().is_some_and(|(path, note)| {
        let age = fs::metadata(&path)
            .and_then(|metadata| metadata.modified())
            .ok();
        let age = age.and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age < REMEMBER_STALL)
            && fs::read_to_string(path).is_ok_and(|text| text == note)
    })
}

/// Where libguestfs keeps what it has learnt about qemu.
fn folder() -> PathBuf {
    let set = ["LIBGUESTFS_CACHEDIR", "TMPDIR"]
        .iter()
        .find_map(std::env::var_os);
    let uid = rustix::process::geteuid().as_raw();
    Path::new(&set.unwrap_or("/var/tmp".into())).join(format!(".guestfs-{uid}"))
}

/// Returns the path of the file that records a stall, and its content for the current boot. Returns
/// `None` unless the file's folder belongs to this user.
fn stall_note() -> Option<(PathBuf, String)> {
    let dir = folder();
    let uid = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(&dir)
        .ok()
        .filter(|metadata| metadata.is_dir() && metadata.uid() == uid)?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some((dir.join("nodebake-kvm-stalls"), format!("v1 {boot}")))
}
