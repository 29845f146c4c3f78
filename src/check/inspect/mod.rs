//! What an image is, and what went wrong on a disk that has been booted. The disk is only read.

mod boot;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::facts::Facts;
use nodebake_core::plan::{FileKind, Subject};
use nodebake_core::platform::Arch;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::ReadFs;
use nodebake_core::text::printable;
use serde::Serialize;

use crate::check::verify::Credentials;
use crate::node::state::{now, timestamp};
use boot::Boot;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    /// `None` without a record that tells.
    node: Option<Subject>,
    system: String,
    arch: Option<Arch>,
    versions: BTreeMap<String, String>,
    /// The one that ends first comes first.
    certificates: Vec<Certificate>,
    /// The programs and image archives, by their paths.
    inputs: BTreeMap<String, Option<Digest>>,
    images: Vec<String>,
    /// `None` if the disk has not been booted.
    boot: Option<Boot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Certificate {
    expires: String,
    days_left: i64,
    subject: String,
    path: PathBuf,
}

impl Inspection {
    /// Each log gives at most so many `lines`.
    pub fn of(fs: &dyn ReadFs, facts: &Facts, lines: usize, report: &dyn Reporter) -> Result<Self> {
        let record = facts.record.clone().unwrap_or_default();
        let mut found =
            Credentials::of_image(fs, record.node.as_ref().map(|node| &*node.config_dir))?
                .certificates;
        found.sort_by_key(|certificate| {
            (
                certificate.not_after,
                certificate.subject.clone(),
                certificate.public_key.clone(),
            )
        });
        found.dedup_by(|a, b| a.public_key == b.public_key && a.not_after == b.not_after);
        let certificates = found.into_iter().map(|certificate| Certificate {
            expires: timestamp(certificate.not_after),
            days_left: (certificate.not_after - now()).whole_days(),
            subject: certificate.subject,
            path: certificate.path,
        });
        let inputs = record
            .files
            .into_iter()
            .filter(|(_, file)| [FileKind::Program, FileKind::ImageArchive].contains(&file.kind));
        Ok(Self {
            node: record.node,
            system: format!(
                "{} {}",
                facts.installed.distribution, facts.installed.release
            ),
            arch: facts.arch,
            versions: record.versions,
            certificates: certificates.collect(),
            inputs: inputs.map(|(path, file)| (path, file.digest)).collect(),
            images: record.images.into_keys().collect(),
            boot: Boot::read(fs, lines, report)?,
        })
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        let mut section = |heading: &str, lines: Vec<String>| {
            for (index, line) in lines.iter().enumerate() {
                let _ = writeln!(
                    text,
                    "{:<13}{}",
                    if index == 0 { heading } else { "" },
                    printable(line)
                );
            }
        };
        match &self.node {
            Some(node) => {
                let mut words = vec![
                    node.name.clone(),
                    if node.is_control_plane {
                        "control plane"
                    } else {
                        "worker"
                    }
                    .into(),
                ];
                words.extend(node.addresses.iter().map(ToString::to_string));
                words.extend(
                    node.is_kubeadm
                        .then(|| "for kubeadm".into())
                        .into_iter()
                        .chain(node.provider.map(|provider| format!("for {provider}"))),
                );
                section("cluster", vec![node.cluster.clone()]);
                section("node", vec![words.join(", ")]);
            }
            None => section(
                "node",
                vec!["not known, as the image has no record of it".into()],
            ),
        }
        section(
            "system",
            vec![self.arch.map_or(self.system.clone(), |arch| {
                format!("{}, {arch}", self.system)
            })],
        );
        section(
            "versions",
            self.versions
                .iter()
                .map(|(name, version)| format!("{name} {version}"))
                .collect(),
        );
        section(
            "certificates",
            self.certificates
                .iter()
                .map(|certificate| {
                    format!(
                        "{} {:>5} days  {}",
                        certificate.expires, certificate.days_left, certificate.subject
                    )
                })
                .collect(),
        );
        section(
            "inputs",
            self.inputs
                .iter()
                .map(|(path, digest)| {
                    format!("{:.12}  {path}", digest.as_ref().map_or("", Digest::hex))
                })
                .collect(),
        );
        section("images", self.images.clone());
        let Some(boot) = &self.boot else {
            section("booted", vec!["no".into()]);
            return text;
        };
        section(
            "booted",
            vec![
                boot.started
                    .as_ref()
                    .map_or("yes".into(), |time| format!("last at {time}")),
            ],
        );
        let failed: Vec<_> = boot
            .failed
            .iter()
            .map(|(unit, times)| format!("{unit} ({times}×)"))
            .collect();
        section(
            "failed",
            if failed.is_empty() {
                vec!["no unit".into()]
            } else {
                failed
            },
        );
        for log in &boot.logs {
            let _ = writeln!(text, "\n== {}", printable(&log.name));
            log.lines
                .iter()
                .for_each(|line| _ = writeln!(text, "{}", printable(&line.replace('\t', " "))));
        }
        text
    }
}
