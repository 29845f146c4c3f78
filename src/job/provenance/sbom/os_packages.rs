//! The operating system and its packages, as components.

use std::collections::BTreeMap;

use nodebake_core::facts::packages::{Installed, Package, SourcePackage};

use super::component::{Component, Kind, Source};
use super::purl::purl;
use crate::job::provenance::baked::Named;

/// What trivy calls a distribution. Under any other name, it finds no advisory.
#[derive(Clone, Copy)]
struct TrivyNames<'a> {
    /// The distribution's ID in `os-release`.
    id: &'a str,
    system: &'a str,
    /// The namespace of its package URLs. trivy skips a package that has another.
    namespace: &'a str,
}

/// The distributions that trivy does not simply call by their ID.
#[rustfmt::skip]
const RENAMED: [TrivyNames; 9] = [
    TrivyNames { id: "almalinux", system: "alma", namespace: "alma" },
    TrivyNames { id: "amzn", system: "amazon", namespace: "amazon" },
    TrivyNames { id: "mariner", system: "cbl-mariner", namespace: "cbl-mariner" },
    TrivyNames { id: "ol", system: "oracle", namespace: "oracle" },
    TrivyNames { id: "opensuse-leap", system: "opensuse-leap", namespace: "opensuse" },
    TrivyNames { id: "opensuse-tumbleweed", system: "opensuse-tumbleweed", namespace: "opensuse" },
    TrivyNames { id: "rhel", system: "redhat", namespace: "redhat" },
    TrivyNames { id: "sle-micro", system: "slem", namespace: "suse" },
    TrivyNames { id: "sles", system: "sles", namespace: "suse" },
];

fn trivy_names(id: &str) -> TrivyNames<'_> {
    let renamed = RENAMED.into_iter().find(|names| names.id == id);
    renamed.unwrap_or(TrivyNames {
        id,
        system: id,
        namespace: id,
    })
}

pub fn system(installed: &Installed, base: Named) -> Component {
    let id = &installed.distribution;
    let packages = (installed.packages.iter()).map(|own| package(own, installed));
    let packages: BTreeMap<_, _> = packages
        .map(|package| (package.id.clone(), package))
        .collect();
    Component {
        id: "base".into(),
        kind: Kind::OperatingSystem,
        name: trivy_names(id).system.to_owned(),
        version: Some(installed.release.clone()),
        digest: Some(base.digest),
        url: base.url,
        properties: vec![
            ("syft:distro:id", id.clone()),
            ("syft:distro:versionID", installed.release.clone()),
        ],
        parts: packages.into_values().collect(),
        ..Component::default()
    }
}

fn package(package: &Package, installed: &Installed) -> Component {
    let distribution = &installed.distribution;
    let distro = format!("{distribution}-{}", installed.release);
    let epoch = package.epoch.map(|epoch| epoch.to_string());
    let upstream = upstream(package);
    let qualifiers = [
        ("arch", Some(package.arch.as_str())),
        ("distro", Some(distro.as_str())),
        ("epoch", epoch.as_deref()),
        // trivy and grype each have their own name for an RPM's module.
        ("modularitylabel", package.module.as_deref()),
        ("rpmmod", package.module.as_deref()),
        ("upstream", upstream.as_deref()),
    ];
    let path = format!("{}/{}", trivy_names(distribution).namespace, package.name);
    let purl = purl(package.kind, &path, Some(&package.version), &qualifiers);
    Component {
        id: purl.clone(),
        name: package.name.clone(),
        version: Some(match epoch {
            Some(epoch) => format!("{epoch}:{}", package.version),
            None => package.version.clone(),
        }),
        purl: Some(purl),
        source: source(package),
        ..Component::default()
    }
}

/// The source package in the form that grype reads.
fn upstream(package: &Package) -> Option<String> {
    let SourcePackage { name, version } = package.source.as_ref()?;
    Some(match package.kind {
        "rpm" => format!("{name}-{version}.src.rpm"),
        _ if *version == package.version => name.clone(),
        _ => format!("{name}@{version}"),
    })
}

/// An RPM does not record its source's epoch, so scanners take it to be the package's own.
fn source(package: &Package) -> Option<Source> {
    let SourcePackage { name, version } = package.source.as_ref()?;
    let parts = version.rsplit_once('-').filter(|_| package.kind == "rpm");
    let (upstream_version, release) = parts.unzip();
    Some(Source {
        name: name.clone(),
        epoch: package.epoch,
        version: upstream_version.unwrap_or(version).to_owned(),
        release: release.map(String::from),
    })
}
