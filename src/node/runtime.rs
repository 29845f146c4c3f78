//! Where a Linux node's containerd comes from: the artifacts, or else its base or a package.

use nodebake_core::platform::InitSystem;

use super::{CONTAINERD_PACKAGES, Node, Upstream};
use crate::spec::Runtime;

impl Node<'_> {
    /// Whether the runtime and what goes with it come from the artifacts. A stated version is
    /// installed even over the base's own, which might not read its format.
    pub fn installs_runtime(&self) -> bool {
        let spec = self.spec;
        let settings = &self.spec.containerd;
        let base_lacks_it = self.base.lacks(|facts| facts.has_program("containerd"));
        let by_default = if CONTAINERD_PACKAGES
            .iter()
            .any(|name| self.wants_package(name))
        {
            false
        } else if self.cluster.has_static_bootstrap() {
            let may_come_otherwise = self.has_containerd_in_files()
                || !spec.packages.is_empty()
                || self.base.known().is_none();
            let can_install =
                Upstream::Containerd.is_downloaded(self) && self.init_system == InitSystem::Systemd;
            spec.os_packages.required && base_lacks_it && can_install && !may_come_otherwise
        } else {
            base_lacks_it || settings.version.is_some()
        };
        self.is_linux()
            && spec.runtime == Runtime::Containerd
            && settings.install.unwrap_or(by_default)
    }

    pub fn has_containerd_in_files(&self) -> bool {
        let mut files = self.spec.files.iter();
        files.any(|file| file.path.0.as_path().ends_with("bin/containerd"))
    }

    pub fn installs_containerd(&self) -> bool {
        self.installs_runtime() && !self.keeps_program_of_base(Upstream::Containerd, "containerd")
    }

    /// Whether the base has the program where ours would go, and the spec asks for no version of it.
    pub fn keeps_program_of_base(&self, upstream: Upstream, name: &str) -> bool {
        let has_it =
            (self.base.known()).is_some_and(|facts| facts.equipment.has_in(&self.layout.bin, name));
        // A program in /usr/local belongs to no package, and may be left from a bake by nodebake
        // 0.1.0.
        has_it
            && !self.layout.bin.starts_with("/usr/local/")
            && upstream.stated_version(self).is_none()
    }
}
