//! Where binaries and container images come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::section::section;
use super::values::Reference;
use crate::document::OneOrMore;
use crate::platform::{Arch, Os};

section! {
    ArtifactsSpec {
        /// A folder with `kubelet`, `kubectl` and other programs. `{version}` in the path stands for the node's Kubernetes version.
        binaries: Option<PathBuf>,
        /// docker-archive or OCI archives, or folders of them. `{version}` works here too.
        images: Option<OneOrMore<PathBuf>>,
        /// Gives imported images a second name: each key is a registry or repository, and its value takes its place.
        retag: BTreeMap<Reference, Reference>,
        /// In place of `binaries` and `images`, for this platform.
        #[serde(rename = "linux/amd64")]
        linux_amd64: PlatformArtifacts,
        /// In place of `binaries` and `images`, for this platform.
        #[serde(rename = "linux/arm64")]
        linux_arm64: PlatformArtifacts,
        /// In place of `binaries` and `images`, for this platform.
        #[serde(rename = "windows/amd64")]
        windows_amd64: PlatformArtifacts,
    }
}

section! {
    PlatformArtifacts {
        /// A folder of programs.
        binaries: Option<PathBuf>,
        /// Image archives, or folders of them.
        images: Option<OneOrMore<PathBuf>>,
    }
}

impl ArtifactsSpec {
    pub fn for_platform(&self, os: Os, arch: Arch) -> Option<&PlatformArtifacts> {
        match (os, arch) {
            (Os::Linux, Arch::Amd64) => Some(&self.linux_amd64),
            (Os::Linux, Arch::Arm64) => Some(&self.linux_arm64),
            (Os::Windows, Arch::Amd64) => Some(&self.windows_amd64),
            (Os::Windows, Arch::Arm64) => None,
        }
    }
}
