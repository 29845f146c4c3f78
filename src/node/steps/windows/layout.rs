//! Where things are on the system drive.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::ImagePath;
use nodebake_core::plan::windows::Action;

use super::{WINDOWS, add};
use crate::node::steps::Entries;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::release::rules;

pub const BIN: &str = "/k";
pub const CONFIG: &str = "/etc/kubernetes";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";
pub const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const CNI_BIN: &str = "/opt/cni/bin";
pub const CNI_CONFIG: &str = "/etc/cni/net.d";
pub const CONTAINERD: &str = "/Program Files/containerd";
pub const OWN: &str = "/nodebake";
pub const POWERSHELL_DIR: &str = r"%SystemRoot%\System32\WindowsPowerShell\v1.0";

/// With this mode, ordinary users may read and run what is there.
pub const READABLE_BY_ALL: u32 = 0o755;
/// With this mode, containers may read what is there, and ordinary users may not.
const FOR_CONTAINERS: u32 = 0o750;
pub const PRIVATE: u32 = 0o700;

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-directories",
        summary: "The directories of Kubernetes and CNI, which ordinary users may not change, and `\\k` on the machine's PATH",
        tags: &["kubelet", "kube-proxy"],
        gate: Gate::when(&[WINDOWS]),
        run: base_directories,
    },
    Step {
        name: "windows-pki-link",
        summary: "`\\var\\lib\\kubelet\\etc\\kubernetes\\pki`, a directory link to `\\etc\\kubernetes\\pki`",
        tags: &["kubelet", "pki"],
        gate: Gate::when(&[WINDOWS]).within(rules::WINDOWS_PKI_LINK.span),
        run: pki_link,
    },
];

/// Returns a path as Windows writes it, such as `C:\k`.
pub fn backslash_path(cx: &Context, path: &str) -> String {
    slash_path(cx, path).replace('/', "\\")
}

/// Returns a path with forward slashes, such as `C:/k`, which needs no escapes in Kubernetes' flags and files.
pub fn slash_path(cx: &Context, path: &str) -> String {
    format!("{}{path}", cx.node.spec.windows.system_drive.prefix())
}

/// Adds directories whose rights nodebake sets, even where the base already has them.
pub fn own_directories(out: &mut Entries, directories: &[(&str, u32)]) -> Result<()> {
    for (path, mode) in directories {
        out.directory(path, *mode)?;
    }
    let directories = directories.iter().map(|(path, _)| ImagePath::new(path));
    let directories = directories.collect::<Result<_>>()?;
    add(out, Action::Protect { directories });
    Ok(())
}

fn base_directories(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    own_directories(
        out,
        &[
            (BIN, READABLE_BY_ALL),
            (OWN, READABLE_BY_ALL),
            ("/etc", READABLE_BY_ALL),
            (CONFIG, PRIVATE),
            (MANIFESTS, PRIVATE),
            (PKI, PRIVATE),
            ("/etc/cni", READABLE_BY_ALL),
            (CNI_CONFIG, READABLE_BY_ALL),
            ("/opt", READABLE_BY_ALL),
            ("/opt/cni", READABLE_BY_ALL),
            (CNI_BIN, READABLE_BY_ALL),
            ("/var", READABLE_BY_ALL),
            ("/var/lib", READABLE_BY_ALL),
            // Pods that do not run as an administrator have their volumes here, Secrets included.
            ("/var/lib/kubelet", FOR_CONTAINERS),
            (KUBELET_PKI, PRIVATE),
            ("/var/log", READABLE_BY_ALL),
            ("/var/log/kubelet", PRIVATE),
            ("/var/log/pods", FOR_CONTAINERS),
        ],
    )?;
    let directory = backslash_path(cx, BIN);
    add(out, Action::SearchPath { directory });
    Ok(())
}

fn pki_link(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    own_directories(
        out,
        &[
            ("/var/lib/kubelet/etc", PRIVATE),
            ("/var/lib/kubelet/etc/kubernetes", PRIVATE),
        ],
    )?;
    let path = ImagePath::new(format!("/var/lib/kubelet{PKI}"))?;
    let target = backslash_path(cx, &format!("{PKI}/"));
    add(out, Action::DirectoryLink { path, target });
    Ok(())
}
