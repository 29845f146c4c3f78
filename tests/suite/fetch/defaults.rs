//! These tests check the versions that a spec gets when it names none.

use serde_json::json;

use super::site::assert_says;
use crate::support::Project;

const GITHUB: &str = "https://github.com";

fn project(version: &str, bootstrap: &str) -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": version, "bootstrap": bootstrap},
        "nodes": {"a": {"roles": ["control-plane"], "address": "10.77.0.11"}},
    });
    Project::new(&spec.to_string())
}

/// Returns the refusal of an offline `fetch`, which lists every download.
fn downloads(project: &Project) -> String {
    project.refused(&["fetch"])
}

#[test]
fn kubeadm_gets_the_tags_of_its_patch_release() {
    for (version, etcd, coredns) in [
        ("v1.23.17", "3.5.6-0", "v1.8.6"),
        ("v1.24.17", "3.5.6-0", "v1.8.6"),
        ("v1.28.15", "3.5.15-0", "v1.10.1"),
        ("v1.29.10", "3.5.15-0", "v1.11.1"),
        ("v1.30.4", "3.5.12-0", "v1.11.1"),
        ("v1.30.5", "3.5.15-0", "v1.11.3"),
    ] {
        let wanted = [format!("/etcd:{etcd} "), format!("/coredns:{coredns} ")];
        assert_says(
            &downloads(&project(version, "kubeadm")),
            &[&wanted[0], &wanted[1]],
        );
    }
}

#[test]
fn a_static_node_gets_a_mended_etcd_and_one_that_can_go_on_to_3_6() {
    for (version, tag) in [
        ("v1.22.4", "etcd:3.5.24-0"),
        ("v1.23.6", "etcd:3.5.24-0"),
        ("v1.33.4", "etcd:3.5.32-0"),
    ] {
        assert_says(&downloads(&project(version, "static")), &[tag]);
    }
    let project = project("v1.33.4", "static");
    for version in ["kubernetes.version=v1.33.4", "kubernetes.version=v1.34.3"] {
        project.ok(&[
            "render",
            "--skip-tags=artifacts",
            "--strict",
            "--force",
            "-o",
            "out",
            "--set",
            version,
        ]);
    }
}

#[test]
fn the_runtime_is_of_a_supported_series_with_its_fixes() {
    for (version, containerd, runc) in [
        ("v1.31.4", "1.7.34", "1.3.6"),
        ("v1.32.3", "2.3.4", "1.4.3"),
        ("v1.35.0", "2.3.4", "1.4.3"),
        ("v1.36.0", "2.3.4", "1.4.3"),
    ] {
        let wanted = [
            format!("containerd-{containerd}-linux"),
            format!("runc/releases/download/v{runc}/"),
        ];
        let listed = downloads(&project(version, "kubeadm"));
        assert_says(
            &listed,
            &[&wanted[0], &wanted[1], "cni-plugins-linux-amd64-v1.9.1.tgz"],
        );
    }
}

#[test]
fn a_lock_file_or_an_archive_keeps_an_earlier_default() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let project = project("v1.22.4", "static");
    let runc = format!("{GITHUB}/opencontainers/runc/releases/download/v1.3.3/runc.amd64");
    let lock = format!(
        "version = 1\n[files]\n'{runc}' = '{digest}'\n[images]\n'registry.k8s.io/etcd:3.5.0-0' = '{digest}'\n"
    );
    project.write("nodebake.lock", lock);
    assert_says(
        &project.refused(&["plan"]),
        &["etcd 3.5.0 can corrupt its data", "fetch --update"],
    );
    let named = "--set=cluster.etcd.version=3.5.0";
    let listed = project.refused(&["fetch", named, "--set", "defaults.containerd.install=true"]);
    assert_says(&listed, &[&runc, "etcd:3.5.0-0", "containerd-1.6.39"]);
    assert_says(
        &project.run(&["plan", named]).stderr,
        &["warning: ", "etcd 3.5.0 can corrupt its data"],
    );

    let project = self::project("v1.33.4", "static");
    project.write(
        "etcd.tar",
        crate::cli::artifacts::docker_archive("registry.k8s.io/etcd:3.5.21-0", "amd64"),
    );
    project.ok(&[
        "render",
        "--skip-tags=artifacts",
        "-o",
        "out",
        "--set",
        "artifacts.images=etcd.tar",
    ]);
    assert_says(
        &project.read("out/etc/kubernetes/manifests/etcd.manifest"),
        &["etcd:3.5.21-0"],
    );
}

#[test]
fn a_lock_file_gives_its_images_and_its_chart_unless_the_spec_states_others() {
    let project = project("v1.34.3", "static");
    let lock = "version = 3
        [versions.kubernetes.'1.34']
        coredns = 'v1.12.9'
        nginx = '1.28.0-alpine'
        [versions.charts]
        flannel = 'v0.27.0'";
    project.write("nodebake.lock", lock);
    let downloads = |plugin: &str, more: &[&str]| {
        let plugin = format!("--set=cluster.networkPlugin={plugin}");
        let fetch = ["fetch", "--set=nodes.w1.address=10.77.0.21", &plugin];
        project.refused(&[&fetch[..], more].concat())
    };
    assert_says(
        &downloads("none", &[]),
        &["coredns:v1.12.9", "nginx:1.28.0-alpine"],
    );
    assert_says(&downloads("flannel", &[]), &["0.27.0"]);
    let stated = "--set=kubernetes.images.nginx=docker.io/library/nginx:1.30.1-alpine";
    assert_says(&downloads("none", &[stated]), &["nginx:1.30.1-alpine"]);
}
