//! The URLs of upstream releases.

use nodebake_core::platform::OsFamily;

use crate::fetch::Download;
use crate::node::{Node, Upstream};
use crate::release::Version;
use crate::spec::{Checksum, Url};

fn mirror<'a>(upstream: Upstream, node: &Node<'a>) -> &'a Option<Url> {
    let mirrors = &node.cluster.spec.artifacts.mirrors;
    match upstream {
        Upstream::Kubernetes => &mirrors.kubernetes,
        Upstream::Containerd => &mirrors.containerd,
        Upstream::Runc => &mirrors.runc,
        Upstream::Crictl => &mirrors.crictl,
        Upstream::Cni => &mirrors.cni,
    }
}

/// Returns the upstream release file that is, or holds, `program`.
pub fn download(upstream: Upstream, node: &Node, program: &str) -> Download {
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
    let checksums = match upstream {
        Upstream::Containerd => format!("{file}.sha256sum"),
        Upstream::Runc => "runc.sha256sum".to_owned(),
        Upstream::Kubernetes | Upstream::Crictl | Upstream::Cni => format!("{file}.sha256"),
    };
    let home = upstream.home();
    let server = mirror(upstream, node)
        .as_ref()
        .map_or(home, |mirror| &mirror.0)
        .trim_end_matches('/');
    Download {
        name: format!("{home}/v{version}/{file}"),
        url: format!("{server}/v{version}/{file}"),
        checksum: Some(Checksum::Listed(format!("{server}/v{version}/{checksums}"))),
        is_archive: !matches!(upstream, Upstream::Kubernetes | Upstream::Runc),
        is_in_files: false,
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
