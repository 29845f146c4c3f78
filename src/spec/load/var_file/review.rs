//! Tells the user what became of each key, once all layers are merged.

use anyhow::Result;
use nodebake_core::report::Reporter;
use nodebake_core::report::Warning;

use super::{Stated, VarFiles, keys};
use crate::release::{Release, Version};
use crate::spec::Spec;
use crate::spec::load::defaults::IMAGE_BUILDER;

const PACKAGE_VERSIONS: [&str; 2] = ["kubernetes_deb_version", "kubernetes_rpm_version"];

impl VarFiles {
    pub fn review(&self, spec: &Spec, report: &dyn Reporter) -> Result<()> {
        self.review_versions(&spec.kubernetes.version, report);
        self.review_pause(spec, report)?;
        self.review_source(spec, report)?;
        let mut used = Vec::new();
        let mut irrelevant = Vec::new();
        let is_default = IMAGE_BUILDER.default_test();
        for (key, tree) in &self.keys {
            let origin = &tree.origin;
            if self.used.borrow().contains(key) {
                used.push(key.as_str());
            } else if let Some(remedy) = self.remedy(key) {
                report.warn(Warning::new(
                    origin,
                    format!("unsupported key {key}"),
                    remedy,
                ));
            } else if let Some(meant) = keys::misspelling_of(key) {
                report.warn(Warning::new(
                    origin,
                    format!("unsupported key {key}"),
                    format!("did you mean `{meant}`?"),
                ));
            } else {
                match is_default(key, tree) {
                    Some(true) => {}
                    Some(false) if !keys::is_listed_as_unsupported(key) => report.warn(Warning::new(
                        origin,
                        format!(
                            "{key} differs from image-builder's default, and nodebake ignores it"
                        ),
                        "make the change in the spec, or remove this",
                    )),
                    _ => irrelevant.push(key.as_str()),
                }
            }
        }
        for (verdict, keys) in [("used", used), ("irrelevant", irrelevant)] {
            if !keys.is_empty() {
                report.notice(&format!("var files: {verdict} keys: {}", keys.join(", ")));
            }
        }
        Ok(())
    }

    /// Warns if the package versions differ from the spec's version. image-builder installs the
    /// package's version, whatever `kubernetes_semver` says.
    fn review_versions(&self, version: &Version, report: &dyn Reporter) {
        let (major, minor, patch) = version.triple();
        let release = format!("{major}.{minor}.{patch}");
        let stated: Vec<_> = PACKAGE_VERSIONS
            .iter()
            .filter_map(|key| Some((key, self.peek(key).ok()??)))
            .collect();
        let agrees = |value: &Stated| value.text.split('-').next() == Some(&release);
        if let Some((key, value)) = stated.first()
            && !stated.iter().any(|(_, value)| agrees(value))
        {
            report.warn(Warning::new(&value.origin, format!("{key} names a different release from {version}, which is the one that nodebake uses"), "make them agree"));
        }
    }

    /// Warns if `pause_image` is not the one that kubeadm asks for. People often raise
    /// `kubernetes_semver` and leave `pause_image` at image-builder's default.
    fn review_pause(&self, spec: &Spec, report: &dyn Reporter) -> Result<()> {
        let kubernetes = &spec.kubernetes;
        let (Some(stated), Ok(release)) = (
            self.get("pause_image")?,
            Release::of(&kubernetes.version, true),
        ) else {
            return Ok(());
        };
        let expected = format!("{}/pause:{}", kubernetes.image_repository, release.pause);
        if kubernetes.images.pause.as_deref() == Some(&stated.text) && stated.text != expected {
            report.warn(Warning::new(
                &stated.origin,
                format!(
                    "pause_image is {}, but kubeadm {} asks for {expected}",
                    stated.text, kubernetes.version
                ),
                "set it to that, or to null",
            ));
        }
        Ok(())
    }

    fn review_source(&self, spec: &Spec, report: &dyn Reporter) -> Result<()> {
        let origin = match self.get("kubernetes_source_type")? {
            Some(source) => (source.text == "pkg").then_some(source.origin),
            // image-builder's default source is `pkg`.
            None => (PACKAGE_VERSIONS.iter().find_map(|key| self.keys.get(*key)))
                .map(|tree| tree.origin.clone()),
        };
        if let Some(origin) = origin
            && spec.nodes.values().any(|node| node.packages.is_empty())
        {
            report.notice(&format!(
                "{origin}: this asks for Kubernetes from packages, and none are supplied; the release binaries are used"
            ));
        }
        Ok(())
    }
}
