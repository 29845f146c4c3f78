//! `outdated`: what the servers have that is newer than the spec and the lock file. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::oci::ImageName;
use nodebake_core::report::Reporter;
use serde::Serialize;

use super::base::BaseSource;
use super::{Inputs, Loaded, Project, Sources};
use crate::fetch::resolve::released_file;
use crate::fetch::{NeededDownload, ReleasedFile, Servers};
use crate::node::{Node, Upstream};
use crate::release::Version;
use crate::spec::load::Secrets;

const RENEW: &str = "run `nodebake fetch --update`";

/// One program, image or base, and what its server has.
#[derive(Serialize)]
pub struct Checked {
    pub kind: &'static str,
    pub name: String,
    /// Its version, or its digest in the lock file.
    pub current: String,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Serialize)]
#[serde(tag = "status", rename_all = "camelCase")]
pub enum Status {
    Current,
    Outdated {
        latest: String,
        remedy: String,
    },
    /// No server could know of a newer one.
    Skipped {
        reason: &'static str,
    },
    Failed {
        reason: String,
    },
}

impl Status {
    /// `newer` is the server's answer: something newer, or nothing.
    fn of(newer: Result<Option<String>>, remedy: &str) -> Self {
        match newer {
            Ok(None) => Self::Current,
            Ok(Some(latest)) => Self::Outdated {
                latest,
                remedy: remedy.to_owned(),
            },
            Err(error) => Self::Failed {
                reason: format!("{error:#}"),
            },
        }
    }
}

pub fn outdated(inputs: &Inputs, report: &dyn Reporter) -> Result<Vec<Checked>> {
    let project = Project::open(inputs, Secrets::NotNeeded, report)?;
    let fetcher = project.fetcher(report);
    let servers = Servers::new(&fetcher)?;
    let loaded = Loaded::new(&project, project.names(), report)?;
    let planned = loaded.plan(Sources::local(BaseFacts::NoBase))?;
    let needed = loaded.needed_downloads(&planned)?;
    let nodes: Vec<_> = planned.iter().map(|planned| &planned.node).collect();

    report.stage("Asking for newer releases");
    let releases = releases(&nodes, &needed, &servers);
    let mut checked: Vec<_> = (releases.iter())
        .map(|file| check_release(file, &servers))
        .collect();
    checked.extend(check_images(&nodes, &needed, &servers));
    checked.extend(check_bases(&nodes, &servers)?);
    report.cancellation().check()?;
    Ok(checked)
}

/// Returns one file of each release that a node gets. Whether it gets containerd depends on its base,
/// which is not opened, so the lock file says that.
fn releases(
    nodes: &[&Node],
    needed: &BTreeSet<NeededDownload>,
    servers: &Servers,
) -> Vec<ReleasedFile> {
    let urls = needed.iter().filter_map(NeededDownload::url);
    let needed = urls.filter_map(|url| ReleasedFile::parse(&url));
    let known: Vec<_> = servers.pinned_releases().chain(needed).collect();
    let mut releases = BTreeMap::new();
    for node in nodes {
        for (position, upstream) in Upstream::ALL.into_iter().enumerate() {
            let version = upstream.version(node);
            let mut files = known.iter();
            let downloaded =
                files.find(|file| file.upstream == upstream && file.version == version);
            let kubelet = if node.is_linux() {
                "kubelet"
            } else {
                "kubelet.exe"
            };
            let stated = || {
                let is_stated = upstream.stated_version(node).is_some();
                is_stated.then(|| released_file(upstream, node, kubelet))
            };
            if let Some(file) = downloaded.cloned().or_else(stated) {
                releases.insert((position, version), file);
            }
        }
    }
    releases.into_values().collect()
}

fn check_release(file: &ReleasedFile, servers: &Servers) -> Checked {
    let current = format!("v{}", file.version);
    let name = file.upstream.key().to_string();
    let remedy = match file.upstream {
        Upstream::Kubernetes | Upstream::Containerd => format!("set {name}.version"),
        Upstream::Runc | Upstream::Crictl | Upstream::Cni => {
            format!("set artifacts.versions.{name}")
        }
    };
    let status = match current.parse::<Version>() {
        Ok(version) if !current.contains(['-', '+']) => {
            let newest = servers.newest_patch(file, &version);
            let newer = newest.map(|newest| Some(newest).filter(|newest| *newest != current));
            Status::of(newer, &remedy)
        }
        _ => Status::Skipped {
            reason: "a version with a suffix is no upstream patch release",
        },
    };
    Checked {
        kind: "release",
        name,
        current,
        status,
    }
}

/// An image is outdated if its series has a newer patch, or else if its tag has moved.
fn check_images(
    nodes: &[&Node],
    needed: &BTreeSet<NeededDownload>,
    servers: &Servers,
) -> Vec<Checked> {
    let kubernetes_tags: BTreeSet<_> = nodes.iter().map(|node| node.version.image_tag()).collect();
    let pulls = needed.iter().filter_map(|needed| match needed {
        NeededDownload::Image(pull) => Some((&pull.name, servers.pinned(needed))),
        _ => None,
    });
    let mut checked = Vec::new();
    for (full_name, pinned) in pulls.collect::<BTreeMap<_, _>>() {
        let image = ImageName(full_name.clone());
        let mut name = format!("{}/{}", image.registry(), image.repository());
        let mut current = image.tag_or_digest().to_owned();
        // Kubernetes' own images follow its version, which is checked already.
        if name.contains("/kube-") && kubernetes_tags.contains(&current) {
            continue;
        }
        let mut status = match image.digest() {
            Some(_) => Status::Skipped {
                reason: "the spec names it by its digest",
            },
            None => Status::of(servers.newer_tag(&image), "name the new tag in the spec"),
        };
        if let (Status::Current, Some(pinned)) = (&status, pinned) {
            let moved = (servers.tagged_digest(&image))
                .map(|digest| (digest != pinned).then(|| digest.to_string()));
            status = Status::of(moved, RENEW);
            if matches!(status, Status::Outdated { .. }) {
                name.clone_from(full_name);
                current = pinned.to_string();
            }
        }
        checked.push(Checked {
            kind: "image",
            name,
            current,
            status,
        });
    }
    checked
}

/// A base's URL, such as one with `latest` in it, may lead to a newer image than the pinned one.
fn check_bases(nodes: &[&Node], servers: &Servers) -> Result<Vec<Checked>> {
    let bases = nodes
        .iter()
        .map(|node| Ok(BaseSource::of(node)?.download()));
    let bases = bases.collect::<Result<BTreeSet<_>>>()?;
    let mut checked = Vec::new();
    for base in bases.into_iter().flatten() {
        let pinned = servers.pinned(&base).filter(|_| base.stated().is_none());
        let (NeededDownload::File(download), Some(pinned)) = (&base, pinned) else {
            continue;
        };
        let published = servers.published_digest(download);
        let newer = published.map(|digest| (digest != pinned).then(|| digest.to_string()));
        checked.push(Checked {
            kind: "base",
            name: download.name.clone(),
            current: pinned.to_string(),
            status: Status::of(newer, RENEW),
        });
    }
    Ok(checked)
}
