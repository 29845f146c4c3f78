use std::fs;
use std::path::Path;

use nodebake_core::report::Recorder;

use super::Pins;
use crate::node::Upstream;
use crate::node::locked::{Locked, LockedVersions};
use crate::release::Dependency::{
    self, Cni, Containerd, Coredns, Crictl, Etcd, Nginx, Pause, Runc,
};
use crate::spec::Spec;
use crate::spec::load::Layers;

/// The defaults that releases wrote into files of formats 1 and 2.
/// Each row is a minor with its etcd, containerd and runc.
type Defaults = [(u64, &'static str, &'static str, &'static str)];

const OF_0_1_0: &Defaults = &[
    (21, "3.4.13-0", "1.6.38", "1.3.3"),
    (22, "3.5.0-0", "1.6.38", "1.3.3"),
    (23, "3.5.1-0", "1.6.38", "1.3.3"),
    (24, "3.5.3-0", "1.6.38", "1.3.3"),
    (25, "3.5.4-0", "1.6.38", "1.3.3"),
    (26, "3.5.6-0", "1.7.29", "1.3.3"),
    (27, "3.5.7-0", "1.7.29", "1.3.3"),
    (28, "3.5.9-0", "1.7.29", "1.3.3"),
    (29, "3.5.12-0", "1.7.29", "1.3.3"),
    (30, "3.5.12-0", "1.7.29", "1.3.3"),
    (31, "3.5.15-0", "1.7.29", "1.3.3"),
    (32, "3.5.16-0", "2.1.5", "1.3.3"),
    (33, "3.5.21-0", "2.1.5", "1.3.3"),
    (34, "3.6.5-0", "2.1.5", "1.3.3"),
    (35, "3.6.6-0", "2.1.5", "1.3.3"),
];
const NEWEST_OF_0_1_0: &Defaults = &[
    (36, "3.6.8-0", "2.3.2", "1.4.3"),
    (37, "3.7.0-0", "2.3.2", "1.4.3"),
];
const OF_0_2_0: &Defaults = &[
    (31, "3.5.24-0", "1.7.34", "1.3.6"),
    (32, "3.5.24-0", "2.3.4", "1.4.3"),
    (33, "3.5.26-0", "2.3.4", "1.4.3"),
    (34, "3.6.5-0", "2.3.4", "1.4.3"),
    (35, "3.6.6-0", "2.3.4", "1.4.3"),
    (36, "3.6.8-0", "2.3.4", "1.4.3"),
];

fn load(path: &Path) -> Spec {
    let layers = Layers {
        spec: vec![path.to_owned()],
        ..Layers::default()
    };
    layers.load(&Recorder::default()).unwrap()
}

fn spec(minor: u64, nodes: &str) -> Spec {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("nodebake.yaml");
    let text = format!(
        "{{apiVersion: nodebake/v1, kubernetes: {{version: v1.{minor}.0}}, nodes: {{{nodes}}}}}"
    );
    fs::write(&path, text).unwrap();
    load(&path)
}

fn plain_spec(minor: u64) -> Spec {
    spec(minor, "w1: {}")
}

fn url(upstream: Upstream, version: &str) -> String {
    format!("{}/v{version}/file", upstream.home())
}

/// The text of a file of format 1 that pins these URLs and images.
fn old_file(names: &[impl AsRef<str>]) -> String {
    let digest = "a".repeat(64);
    let table = |are_urls: bool| -> String {
        let names: std::collections::BTreeSet<_> = names.iter().map(AsRef::as_ref).collect();
        let own = names
            .into_iter()
            .filter(|name| name.contains("://") == are_urls);
        own.map(|name| format!("'{name}' = 'sha256:{digest}'\n"))
            .collect()
    };
    format!(
        "version = 1\n[files]\n{}[images]\n{}",
        table(true),
        table(false)
    )
}

fn parse(text: &str) -> anyhow::Result<Pins> {
    Pins::parse(text, Path::new("nodebake.lock"), "restore it")
}

fn versions(text: &str, spec: &Spec) -> LockedVersions {
    let mut locked = Locked::default();
    parse(text).unwrap().settle(&mut locked, spec);
    locked.versions
}

/// Asserts that a file which these minors share gives each of them its own versions back.
fn assert_kept(rows: &Defaults) {
    let mut names = Vec::new();
    for (minor, etcd, containerd, runc) in rows {
        names.push(url(Upstream::Kubernetes, &format!("1.{minor}.2")));
        names.push(url(Upstream::Containerd, containerd));
        names.push(url(Upstream::Runc, runc));
        names.push(format!("registry.k8s.io/etcd:{etcd}"));
    }
    let versions = versions(&old_file(&names), &plain_spec(rows[0].0));
    for &(minor, etcd, containerd, runc) in rows {
        let found = [Etcd, Containerd, Runc].map(|dependency| versions.recorded(dependency, minor));
        assert_eq!(
            found,
            [etcd, containerd, runc].map(Some),
            "1.{minor} among {rows:?}"
        );
    }
}

#[test]
fn the_defaults_of_every_release_are_kept_for_one_minor_or_for_several() {
    for defaults in [OF_0_1_0, NEWEST_OF_0_1_0, OF_0_2_0] {
        assert_kept(defaults);
        defaults.windows(1).for_each(assert_kept);
        defaults.windows(2).for_each(assert_kept);
    }
}

#[test]
fn two_releases_of_one_major_go_to_their_own_minors() {
    let names = [
        url(Upstream::Kubernetes, "1.36.0"),
        url(Upstream::Containerd, "2.1.5"),
        url(Upstream::Containerd, "2.3.2"),
    ];
    let versions = versions(&old_file(&names), &plain_spec(35));
    assert_eq!(versions.recorded(Containerd, 35), Some("2.1.5"));
    assert_eq!(versions.recorded(Containerd, 36), Some("2.3.2"));
}

#[test]
fn every_dependency_is_read_but_not_an_add_ons_image_of_the_same_name() {
    let names = [
        &url(Upstream::Cni, "1.8.0"),
        &url(Upstream::Crictl, "1.37.0"),
        "mirror.example/k8s/kube-proxy:v1.37.0",
        "mirror.example/k8s/pause:3.4.2",
        "mirror.example/k8s/coredns:v1.14.3",
        "docker.io/library/nginx:1.28.0-alpine",
        "docker.io/library/nginx:1.20.0",
        "docker.io/bitnami/etcd:3.7.0-0",
    ];
    let versions = versions(&old_file(&names), &plain_spec(37));
    let recorded = |dependency: Dependency| versions.recorded(dependency, 37);
    assert_eq!(
        [Cni, Crictl, Pause, Coredns, Nginx].map(recorded),
        ["1.8.0", "1.37.0", "3.4.2", "v1.14.3", "1.28.0-alpine"].map(Some)
    );
    assert_eq!(recorded(Etcd), None);
}

#[test]
fn a_version_that_one_node_states_is_not_given_to_the_others() {
    let names = ["2.0.5", "2.1.5"].map(|version| url(Upstream::Containerd, version));
    let spec = spec(34, "w1: {}, w2: {containerd: {version: 2.0.5}}");
    assert_eq!(
        versions(&old_file(&names), &spec).recorded(Containerd, 34),
        Some("2.1.5")
    );
}

#[test]
fn writing_a_shared_file_keeps_the_versions_of_a_cluster_with_its_own_kubernetes() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("shared.lock");
    let names = ["1.7.29", "2.1.5"].map(|version| url(Upstream::Containerd, version));
    fs::write(&path, old_file(&names)).unwrap();
    Pins::default().add_to(&path, &plain_spec(34)).unwrap();
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains("version = 3"), "{text}");
    assert_eq!(
        versions(&text, &plain_spec(31)).recorded(Containerd, 31),
        Some("1.7.29")
    );
}

#[test]
fn the_files_of_each_release_are_migrated_whole() {
    for release in ["0.1.0", "0.2.0"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/suite/released")
            .join(release);
        let spec = load(&folder.join("nodebake.yaml"));
        let old = fs::read_to_string(folder.join("nodebake.lock")).unwrap();
        let new = parse(&old).unwrap().migrated(&spec).to_text().unwrap();
        let (_, pins) = old.split_once("[files]").unwrap();
        let versions = "version = 3\n\n[versions.kubernetes.\"1.34\"]\npause = \"3.10.1\"\n\n";
        assert_eq!(new, format!("{versions}[files]{pins}"));
        assert_eq!(parse(&new).unwrap().migrated(&spec).to_text().unwrap(), new);
    }
}

#[test]
fn a_bad_version_is_refused_with_its_line() {
    for (table, line, cause) in [
        ("'1.34']\nrunc = '../1'", 3, "is not a version"),
        (
            "'34']\nrunc = '1.3.3'",
            2,
            "is not a Kubernetes minor version",
        ),
    ] {
        let error = parse(&format!("version = 3\n[versions.kubernetes.{table}")).unwrap_err();
        let message = error.to_string();
        let place = format!("nodebake.lock:{line}:");
        assert!(
            message.starts_with(&place) && message.contains(cause),
            "{message}"
        );
    }
}
