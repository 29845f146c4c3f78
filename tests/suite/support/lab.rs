//! Where `tests/lab/setup.sh` puts things.

use std::env;
use std::path::PathBuf;

/// The Kubernetes minors that the lab's part `matrix` downloads.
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
///
/// It comes from the set-up's list of releases, so a spec can be made for a minor that is not downloaded.
pub fn version(minor: &str) -> String {
    let script = include_str!("../../lab/kubernetes.sh");
    let (_, rest) = script.split_once("KUBERNETES_RELEASES=(").unwrap();
    let (releases, _) = rest.split_once(')').unwrap();
    let prefix = format!("{minor}.");
    let release = releases
        .split_whitespace()
        .find(|release| release.starts_with(&prefix))
        .unwrap_or_else(|| panic!("tests/lab/kubernetes.sh lists no release of {minor}"));
    format!("v{release}")
}

/// The etcd of Debian 12, which is in the images of 1.22.
pub const OLD_ETCD: &str = "3.4.23";

/// The version of the etcd in a minor's images, as `cluster.etcd.version` takes it.
pub fn etcd_version(minor: &str) -> String {
    match minor {
        "1.22" => OLD_ETCD.into(),
        _ => current_version("etcd"),
    }
}

/// The version of the base's containerd.
pub fn containerd_version() -> String {
    current_version("containerd")
}

fn current_version(program: &str) -> String {
    let file = path(&format!("current/{program}.version"));
    std::fs::read_to_string(file).unwrap().trim().to_owned()
}
