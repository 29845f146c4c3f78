//! The values from which an image's default name and its tags are made.

use nodebake_core::plan::{FileKind, Plan};
use nodebake_core::platform::Arch;
use time::OffsetDateTime;

use crate::node::state::timestamp;
use crate::node::{CONTAINERD_PACKAGES, Node, Upstream};
use crate::release::Version;

/// Each placeholder with its value, or with `None` if the value is not known.
pub struct Words(Vec<(&'static str, Option<String>)>);

impl Words {
    pub fn of(node: &Node, created: OffsetDateTime) -> Self {
        let installed = node.base.known().map(|facts| &facts.installed);
        let label = installed.map(|installed| installed.image_label());
        let label = label.unwrap_or_default();
        let codename = installed.and_then(|installed| installed.codename.clone());
        let codename = codename.unwrap_or_else(|| format!("{} {}", label.title, label.version));
        let id = installed.map(|installed| installed.distribution.clone());
        let (major, minor, patch) = node.version.triple();
        let arm = match node.arch {
            Arch::Amd64 => "",
            Arch::Arm64 => "-arm64",
        };
        Self(vec![
            ("{id}", id),
            ("{os}", Some(label.name)),
            ("{title}", Some(label.title)),
            ("{codename}", Some(codename)),
            ("{digits}", Some(label.version.replace('.', ""))),
            ("{release}", Some(label.version)),
            ("{arch}", Some(node.arch.to_string())),
            ("{arm}", Some(arm.to_owned())),
            ("{kubernetes}", Some(format!("{major}.{minor}.{patch}"))),
            ("{series}", Some(format!("{major}.{minor}"))),
            ("{time}", Some(created.unix_timestamp().to_string())),
            ("{date}", Some(timestamp(created))),
        ])
    }

    pub fn with(mut self, word: &'static str, value: impl Into<Option<String>>) -> Self {
        self.0.push((word, value.into()));
        self
    }

    /// Adds the versions of containerd and the CNI plugins that the image really has.
    pub fn with_versions(self, node: &Node, plan: &Plan) -> Self {
        let writes = |path: &str| {
            let mut programs = plan
                .actions()
                .filter(|action| action.file_kind() == Some(FileKind::Program));
            programs.any(|action| action.path().is_some_and(|own| own.as_str() == path))
        };
        let containerd = if writes(&node.layout.program("containerd")) {
            node.containerd_version()
        } else {
            packaged_containerd(node)
        };
        let has_downloaded_plugins = Upstream::Cni.is_downloaded(node)
            && writes(&format!("{}/loopback", node.layout.cni_bin));
        let cni = has_downloaded_plugins.then(|| Upstream::Cni.version(node));
        let containerd = containerd.map(|version| version.bare().to_owned());
        self.with("{containerd}", containerd).with("{cni}", cni)
    }

    /// Returns `None` if the text needs a value that is not known.
    pub fn fill(&self, text: &str) -> Option<String> {
        let mut filled = text.to_owned();
        for (word, value) in self.0.iter().filter(|(word, _)| text.contains(word)) {
            filled = filled.replace(word, value.as_ref()?);
        }
        Some(filled)
    }
}

fn packaged_containerd(node: &Node) -> Option<Version> {
    let installed = &node.base.known()?.installed;
    let mut names = CONTAINERD_PACKAGES.iter();
    let package = names.find_map(|name| installed.find(name))?;
    Version::in_package(&package.version)
}
