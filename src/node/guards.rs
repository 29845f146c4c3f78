//! A node's firewalls, and the kernel arguments that follow from its base and its settings.

use nodebake_core::facts::BaseFacts;
use nodebake_core::platform::OsFamily;

use super::Node;
use crate::spec::{FirewallManager, SelinuxMode, UnitName};

/// A Raspberry Pi's device tree turns the memory controller off, and the kubelet exits without it.
pub const MEMORY_CGROUP: &str = "cgroup_enable=memory";

impl Node<'_> {
    /// Whether nodebake opens the node's ports in this firewall.
    pub fn opens_ports_in(&self, manager: FirewallManager) -> bool {
        match self.spec.firewall.manager {
            Some(stated) => stated == manager,
            None => self.starts_firewall(manager),
        }
    }

    /// Whether this firewall will run on the node. Its package and its service have its name.
    pub fn starts_firewall(&self, manager: FirewallManager) -> bool {
        let name = manager.to_string();
        let unit = format!("{name}.service");
        let lists = |units: &[UnitName]| units.iter().any(|listed| listed.0 == unit);
        let services = &self.spec.services;
        if self.removes_package(&name) || lists(&services.disable) {
            return false;
        }
        let found = self.base.known().map(|facts| &facts.firewalls);
        match manager {
            // The package enables its service in both families.
            FirewallManager::Firewalld => {
                found.is_some_and(|found| found.starts_firewalld)
                    || self.wants_package(&name)
                    || lists(&services.enable)
            }
            // ufw's service does nothing unless ufw's own settings turn it on.
            FirewallManager::Ufw => found.is_some_and(|found| found.starts_ufw),
            FirewallManager::None => false,
        }
    }

    /// Whether nodebake opens the node's ports in any firewall, or may do so once it has read the base.
    pub fn may_open_ports(&self) -> bool {
        let is_undecided =
            matches!(self.base, BaseFacts::Unknown) && self.spec.firewall.manager.is_none();
        is_undecided
            || self.opens_ports_in(FirewallManager::Firewalld)
            || self.opens_ports_in(FirewallManager::Ufw)
    }

    /// The arguments that nodebake adds to the base's own. The user's come last, and so win.
    pub fn kernel_args(&self) -> Vec<&str> {
        let stated: Vec<&str> = self.spec.kernel_args.iter().map(|arg| &**arg).collect();
        let mut args: Vec<&str> = self.needed_kernel_args();
        args.retain(|arg| !stated.contains(arg));
        args.extend(stated);
        args
    }

    fn needed_kernel_args(&self) -> Vec<&'static str> {
        let Some(facts) = self.base.known() else {
            return Vec::new();
        };
        let has = |arg: &str| facts.boot_arguments.contains(arg);
        let mut boot_files = facts.boot_files.iter();
        let is_raspberry_pi = boot_files.any(|file| file.ends_with("/cmdline.txt"));
        let is_enforcing = self.spec.selinux == Some(SelinuxMode::Enforcing);
        let is_permissive = self.spec.selinux == Some(SelinuxMode::Permissive);
        let has_selinux = is_enforcing || is_permissive;
        // The kernels of the Debian family choose AppArmor unless they are told otherwise.
        let has_apparmor = self.os_family == OsFamily::Debian && !has("security=selinux");
        let args = [
            (is_raspberry_pi && !has(MEMORY_CGROUP)).then_some(MEMORY_CGROUP),
            (has_selinux && has_apparmor).then_some("security=selinux"),
            (has_selinux && has("selinux=0")).then_some("selinux=1"),
            (is_enforcing && has("enforcing=0")).then_some("enforcing=1"),
            (is_permissive && has("enforcing=1")).then_some("enforcing=0"),
        ];
        args.into_iter().flatten().collect()
    }
}
