//! The names of the files in upstream releases.

use nodebake_core::platform::OsFamily;

use crate::fetch::ReleasedFile;
use crate::node::{Node, Upstream};
use crate::release::Version;

/// Returns the upstream release file that is, or holds, `program`.
pub fn released_file(upstream: Upstream, node: &Node, program: &str) -> ReleasedFile {
    let version = upstream.version(node);
    let os = node.spec.os;
    let arch = node.arch;
    let file = match upstream {
        Upstream::Kubernetes => format!("bin/{os}/{arch}/{program}"),
        Upstream::Containerd if needs_static_containerd(node) => {
            format!("containerd-static-{version}-{os}-{arch}.tar.gz")
        }
        Upstream::Containerd => format!("containerd-{version}-{os}-{arch}.tar.gz"),
        Upstream::Runc => format!("runc.{arch}"),
        Upstream::Crictl => format!("crictl-v{version}-{os}-{arch}.tar.gz"),
        Upstream::Cni => format!("cni-plugins-{os}-{arch}-v{version}.tgz"),
    };
    ReleasedFile {
        upstream,
        version,
        file,
    }
}

/// Whether the node needs containerd's static build. From 1.7 the usual build needs glibc 2.35,
/// which Debian 11, Ubuntu 20.04 and Enterprise Linux 9 do not have.
fn needs_static_containerd(node: &Node) -> bool {
    let is_recent = node
        .containerd_version()
        .is_some_and(|version| version.triple() >= (1, 7, 0));
    let glibc = node
        .base
        .known()
        .and_then(|facts| facts.installed.find("libc6"));
    let glibc = glibc.and_then(|package| Version::in_package(&package.version));
    let has_glibc = node.os_family == OsFamily::Debian
        && glibc.is_none_or(|version| version.triple() >= (2, 35, 0));
    node.is_linux() && is_recent && !has_glibc
}
