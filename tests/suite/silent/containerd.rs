//! These tests check containerd's configuration as containerd reads it.

use serde_json::{Value, json};

use super::{assert_refused, project, render, rendered};
use crate::support::{Project, Run, lab, offline};

const CRI: &str = "io.containerd.grpc.v1.cri";

fn config(project: &Project) -> Value {
    toml::from_str(&project.read("out/w1/etc/containerd/config.toml")).unwrap()
}

#[test]
fn the_pause_image_is_written_under_the_name_that_it_is_imported_with() {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (typed, full) in [
        (
            "rancher/mirrored-pause:3.6".into(),
            "docker.io/rancher/mirrored-pause:3.6".into(),
        ),
        (
            format!("a.example/pause:3.6@{digest}"),
            format!("a.example/pause@{digest}"),
        ),
    ] {
        let project = project("v1.34.3", "");
        project.ok(&[
            &super::RENDER[..],
            &["--set", &format!("kubernetes.images.pause={typed}")],
        ]
        .concat());
        assert_eq!(
            config(&project)["plugins"][CRI]["sandbox_image"],
            json!(full)
        );
    }
}

#[test]
fn a_file_in_format_4_is_taken_by_every_version() {
    for (version, format, metrics) in [
        (
            "2.3.4",
            4,
            "/plugins/io.containerd.server.v1.metrics/address",
        ),
        ("2.1.5", 3, "/metrics/address"),
    ] {
        let project = project(
            "v1.34.3",
            &format!(
                "defaults: {{containerd: {{version: {version}, configFile: a.toml, config: {{debug: {{uid: 7}}}}}}}}"
            ),
        );
        project.write(
            "a.toml",
            "version = 4\nimports = []\n[plugins.'io.containerd.server.v1.grpc']\naddress = '/run/containerd/containerd.sock'\n[plugins.'io.containerd.server.v1.metrics']\naddress = '127.0.0.1:1338'\n",
        );
        let outcome = render(&project);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        let config = config(&project);
        assert_eq!(config["version"], format);
        assert_eq!(config.pointer(metrics).unwrap(), "127.0.0.1:1338");
        assert_eq!(config["debug"].is_null(), format == 4);
        assert_eq!(config["imports"], json!(["/etc/containerd/conf.d/*.toml"]));
    }
}

/// Before containerd 2, the drop-in alone would reset the pause image and the cgroup driver.
#[test(needs = [Lab("registry")])]
fn a_drop_in_is_read_and_resets_nothing() {
    let project = rendered(&format!(
        "defaults:
  containerd: {{config: {{plugins: {{{CRI}: {{containerd: {{default_runtime_name: nvidia}}}}}}}}}}
  files:
    - path: /etc/containerd/conf.d/nvidia.toml
      content: |
        version = 2
        [plugins.\"{CRI}\".containerd.runtimes.nvidia]
        runtime_type = \"io.containerd.runc.v2\""
    ));
    let script =
        r#"mount --bind "$1" /etc && "$2" --config /etc/containerd/config.toml config dump"#;
    let mut dump = offline("sh");
    dump.args(["-c", script, "sh"])
        .arg(project.path("out/w1/etc"))
        .arg(lab::path("registry/bin/containerd"));
    let read: Value = toml::from_str(&dump.succeeds()).unwrap();
    let cri = &read["plugins"][CRI];
    assert_eq!(cri["sandbox_image"], "registry.k8s.io/pause:3.10.1");
    for runtime in ["runc", "nvidia"] {
        assert_eq!(
            cri["containerd"]["runtimes"][runtime]["options"]["SystemdCgroup"], true,
            "{runtime}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn what_would_start_no_pod_is_refused() {
    assert_refused(&[
        ("v1.34.3", &format!("defaults: {{containerd: {{config: {{plugins: {{{CRI}: {{containerd: {{default_runtime_name: nvidai, runtimes: {{nvidia: {{}}}}}}}}}}}}}}}}"), "did you mean `nvidia`?"),
        ("v1.34.3", "defaults: {runtime: docker, docker: {config: {default-runtime: nvidia}}}", "no runtime `nvidia`"),
        ("v1.34.3", "defaults: {files: [{path: /etc/containerd/conf.d/a.toml, content: version = 3}]}", "higher than 2"),
        ("v1.34.3", "defaults: {files: [{path: /etc/containerd/conf.d/a.toml, content: 'a: b'}]}", "not valid TOML"),
    ]);
}

#[test]
fn a_windows_node_on_the_containerd_of_its_base_is_told_where_the_plugins_are() {
    let project = rendered(
        "  win: {os: windows, kubeProxy: {enabled: false}}\ncluster: {kubeletServing: verified}",
    );
    let config: Value =
        toml::from_str(&project.read("out/win/Program Files/containerd/config.toml")).unwrap();
    let cni = &config["plugins"][CRI]["cni"];
    assert!(
        cni["bin_dir"] == "C:/opt/cni/bin" && cni["conf_dir"] == "C:/etc/cni/net.d",
        "{cni}"
    );
}
