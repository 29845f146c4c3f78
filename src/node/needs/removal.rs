//! Finds what a node would lose with a package of its base.

use nodebake_core::facts::Facts;
use nodebake_core::facts::packages::Package;
use nodebake_core::platform::NetworkManager;

use super::{Duties, Thing};
use crate::node::{Node, Upstream};
use crate::spec::Runtime;

pub struct Loss {
    /// This text completes "without it, …".
    pub effect: &'static str,
    /// Whether the user may supply the thing another way, and say so with `osPackages.required`.
    pub is_replaceable: bool,
}

const NO_BOOT: &str = "the machine does not boot";
const NO_MANAGER: &str = "no package can be installed or removed";
const BOOT_PACKAGES: &[&str] = &[
    "dracut",
    "grub-cloud-amd64",
    "grub-cloud-arm64",
    "grub-efi-amd64",
    "grub-efi-amd64-signed",
    "grub-efi-arm64",
    "grub-efi-arm64-signed",
    "grub-pc",
    "grub2-efi-aa64",
    "grub2-efi-x64",
    "grub2-pc",
    "init",
    "raspi-firmware",
    "shim-aa64",
    "shim-signed",
    "shim-x64",
    "systemd",
    "systemd-boot",
    "systemd-sysv",
    "systemd-udev",
    "sysvinit-core",
    "udev",
];

/// Returns what goes wrong on the node if `package` is removed, or `None` if nothing is known to.
pub fn loss_without(node: &Node, facts: &Facts, package: &Package) -> Option<Loss> {
    let name = package.name.as_str();
    let fatal = |effect| Loss {
        effect,
        is_replaceable: false,
    };
    if BOOT_PACKAGES.contains(&name) || is_of_newest_kernel(facts, package) {
        return Some(fatal(NO_BOOT));
    }
    if ["apt", "dpkg", "rpm"].contains(&name) {
        return Some(fatal(NO_MANAGER));
    }
    // The kubelet's configuration names the file that it writes.
    if name == "systemd-resolved" && facts.systemd_resolved {
        return Some(fatal("pods get no DNS settings"));
    }
    let effect = if network_packages(facts.network_manager).contains(&name) {
        "the node has no network"
    } else if name == "runc" && uses_runc_of_base(node) {
        "no pod starts"
    } else {
        effect_of_need(node, facts, package)?
    };
    Some(Loss {
        effect,
        is_replaceable: true,
    })
}

fn effect_of_need(node: &Node, facts: &Facts, package: &Package) -> Option<&'static str> {
    let comes_from_artifacts = |thing| match thing {
        Thing::Program("containerd") => node.installs_containerd(),
        Thing::CniPlugins => node.installs_runtime(),
        _ => false,
    };
    let holds = |name: &str| package.name == name || package.provides.iter().any(|own| own == name);
    let duties = Duties::of(node);
    let mut needs = duties
        .needs()
        .filter(|need| !comes_from_artifacts(need.thing));
    let need = needs.find(|need| need.holders(facts.installed.row).any(holds))?;
    Some(need.effect)
}

fn uses_runc_of_base(node: &Node) -> bool {
    node.spec.runtime != Runtime::Crio
        && (!node.installs_containerd() || node.keeps_program_of_base(Upstream::Runc, "runc"))
}

/// Whether the package holds the kernel that will boot, or modules for it.
fn is_of_newest_kernel(facts: &Facts, package: &Package) -> bool {
    let Some(kernel) = &facts.equipment.kernel else {
        return false;
    };
    let name = package.name.as_str();
    let is_debians = ["linux-image-", "linux-modules-"]
        .iter()
        .any(|start| name.starts_with(start) && name.ends_with(&kernel.release));
    // RPM packages are removed in all their versions, so the version does not matter.
    let is_red_hats = (package.provides.iter()).any(|own| own.starts_with("installonlypkg(kernel"))
        && !name.contains("-devel");
    is_debians || is_red_hats
}

fn network_packages(manager: Option<NetworkManager>) -> &'static [&'static str] {
    match manager {
        Some(NetworkManager::Nm) => &["NetworkManager", "network-manager"],
        Some(NetworkManager::Networkd) => &["netplan.io", "systemd-networkd"],
        Some(NetworkManager::Ifupdown) => &["ifupdown", "ifupdown2"],
        Some(NetworkManager::NetworkScripts) => &["initscripts", "network-scripts"],
        None => &[],
    }
}
