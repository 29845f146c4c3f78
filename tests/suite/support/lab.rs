//! Where `tests/lab/setup.sh` puts things.

use std::path::PathBuf;
use std::{env, fs};

/// Those that the part `matrix` gets.
pub const MINORS: [u32; 14] = [17, 18, 20, 21, 22, 23, 24, 25, 29, 30, 31, 32, 33, 34];

/// A path inside the lab's cache, such as `base/base.qcow2`.
pub fn path(relative: &str) -> PathBuf {
    let root = env::var_os("NODEBAKE_LAB").unwrap_or_else(|| "/var/cache/nodebake-lab".into());
    PathBuf::from(root).join(relative)
}

/// The bootable Debian base as `tar`, `raw` or `qcow2`.
pub fn base(format: &str) -> PathBuf {
    path(&format!("base/base.{format}"))
}

/// The folder with the real kubelet, kubectl and the rest, for a minor such as `1.34`.
pub fn binaries(minor: &str) -> PathBuf {
    path(&format!("kubernetes/{minor}/bin"))
}

/// The folder of container image archives for a minor.
pub fn images(minor: &str) -> PathBuf {
    path(&format!("images/{minor}"))
}

/// The full version of a minor's binaries, such as `v1.34.3`.
pub fn version(minor: &str) -> String {
    let file = path(&format!("kubernetes/{minor}/version"));
    let text = fs::read_to_string(&file).unwrap_or_else(|e| panic!("{}: {e}", file.display()));
    text.trim().to_owned()
}
