//! These tests check what is downloaded, and what never is.

use std::fs;

use serde_json::{Value, json};

use super::content::{ServedImage, digest, members, program};
use super::mirror::Mirror;
use super::site::{KUBELET_URL, PAUSE, PLATFORMS, Upstreams, assert_says};
use crate::support::Project;

const CONTAINERD: [&str; 4] = [
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "containerd-stress",
];

/// Puts the default releases of the runtime for Kubernetes 1.34 on the mirror.
pub fn stock_runtime(mirror: &Mirror, platform: &str) {
    let named = |name| (name, program(name, platform));
    mirror.containerd("2.3.4", platform, &CONTAINERD.map(named));
    mirror.runc(
        "1.4.3",
        &["amd64", "arm64"].map(|arch| (arch, program("runc", &format!("linux/{arch}")))),
    );
    mirror.crictl("1.34.0", platform, program("crictl", platform));
    mirror.cni("1.9.1", platform, &["bridge", "loopback"].map(named));
}

/// Returns what `fetch` would download, from the list that `--offline` gives.
fn wanted(project: &Project, args: &[&str]) -> Vec<String> {
    let outcome = project.run(&[&["fetch", "--offline"], args].concat());
    let lines = outcome
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("  "));
    let wanted: Vec<_> = lines.map(str::to_owned).collect();
    assert_eq!(
        outcome.code,
        Some(if wanted.is_empty() { 0 } else { 2 }),
        "{outcome}"
    );
    wanted
}

fn assert_stated_versions_are_wanted(project: &Project) {
    let versions = [
        "defaults.containerd.version=1.7.20",
        "artifacts.versions.runc=v1.1.14",
        "artifacts.versions.crictl=1.33.0",
        "artifacts.versions.cni=1.5.1",
    ];
    let chosen = wanted(
        project,
        &versions.map(|setting| ["--set", setting]).concat(),
    )
    .join("\n");
    assert_says(
        &chosen,
        &[
            "/containerd-1.7.20-",
            "/v1.1.14/runc",
            "/crictl-v1.33.0-",
            "-v1.5.1.tgz",
        ],
    );
}

#[test]
fn the_makers_urls_and_images_follow_from_each_nodes_steps() {
    let project = Project::new(
        "apiVersion: nodebake/v1
kubernetes: {version: v1.34.3, images: {nginx: 'nginx:1.27'}}
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {roles: [worker], address: 10.77.0.21, arch: arm64, containerd: {install: true}}
",
    );
    assert_eq!(
        wanted(&project, &["-n", "w1"]),
        [
            "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet",
            "https://github.com/containerd/containerd/releases/download/v2.3.4/containerd-2.3.4-linux-arm64.tar.gz",
            "https://github.com/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-arm64-v1.9.1.tgz",
            "https://github.com/kubernetes-sigs/cri-tools/releases/download/v1.34.0/crictl-v1.34.0-linux-arm64.tar.gz",
            "https://github.com/opencontainers/runc/releases/download/v1.4.3/runc.arm64",
            "docker.io/library/nginx:1.27 for linux/arm64",
            "registry.k8s.io/coredns/coredns:v1.12.1 for linux/arm64",
            "registry.k8s.io/kube-proxy:v1.34.3 for linux/arm64",
            "registry.k8s.io/pause:3.10.1 for linux/arm64",
        ]
    );
    let control_plane = wanted(&project, &["-n", "cp1"]).join("\n");
    assert_says(
        &control_plane,
        &[
            "amd64/kubectl",
            "/etcd:3.6.5-0",
            "/kube-apiserver:",
            "/kube-scheduler:",
        ],
    );
    assert!(
        !control_plane.contains("nginx") && !control_plane.contains("github"),
        "{control_plane}"
    );
    assert_eq!(
        wanted(&project, &["-n", "cp1", "--tags", "kubelet"]),
        [KUBELET_URL]
    );

    let redhat = wanted(&project, &["--set", "nodes.w1.osFamily=redhat"]).join("\n");
    assert_says(
        &redhat,
        &["/v2.3.4/containerd-static-2.3.4-linux-arm64.tar.gz"],
    );

    assert_stated_versions_are_wanted(&project);
}

#[test]
fn a_kubeadm_node_gets_everything_for_its_architecture() {
    for (arch, platform) in [("amd64", "linux/amd64"), ("arm64", "linux/arm64")] {
        let mut site = Upstreams::new();
        site.set("kubernetes bootstrap", json!("kubeadm"));
        site.set("cluster", json!({}));
        site.set(
            "nodes",
            json!({"pool": {"roles": ["worker"], "arch": arch}}),
        );
        stock_runtime(&site.mirror, platform);
        for name in ["kubelet", "kubeadm", "kubectl"] {
            site.mirror
                .kubernetes("1.34.3", platform, name, &program(name, platform));
        }
        for name in [
            "kube-apiserver:v1.34.3",
            "kube-controller-manager:v1.34.3",
            "kube-scheduler:v1.34.3",
            "etcd:3.6.5-0",
            "coredns/coredns:v1.12.1",
        ] {
            site.mirror.image(
                &format!("registry.k8s.io/{name}"),
                &ServedImage::multi_platform(name, &PLATFORMS),
            );
        }
        site.ok(&["render", "-o", "out"]);
        let files = site.files("out");
        for name in [
            "kubelet",
            "kubeadm",
            "kubectl",
            "containerd",
            "containerd-shim-runc-v2",
            "ctr",
            "runc",
            "crictl",
            "bridge",
            "loopback",
        ] {
            let is_program = |file: &std::path::PathBuf| {
                file.ends_with(name) && fs::read(file).unwrap() == program(name, platform)
            };
            assert!(files.iter().any(is_program), "{name} for {platform}");
        }
        assert!(
            !files
                .iter()
                .any(|file| file.ends_with("LICENSE") || file.ends_with("containerd-stress"))
        );
        assert_eq!(site.files("out/var/lib/nodebake/images").len(), 7);
    }
}

#[test]
fn a_windows_node_gets_its_programs_and_a_sandbox_for_each_windows() {
    let mut site = Upstreams::new();
    let platform = "windows/amd64";
    site.set("nodes w1 os", json!("windows"));
    site.set("nodes w1 containerd install", json!(true));
    site.set("artifacts pull", json!(["docker.io/library/for-linux:1"]));
    for name in [
        "kubelet.exe",
        "kube-proxy.exe",
        "kubectl.exe",
        "kubeadm.exe",
        "kube-log-runner.exe",
    ] {
        site.mirror
            .kubernetes("1.34.3", platform, name, &program(name, platform));
    }
    let named = |name| (name, program(name, platform));
    site.mirror.containerd(
        "2.3.4",
        platform,
        &["containerd.exe", "containerd-shim-runhcs-v1.exe", "ctr.exe"].map(named),
    );
    let builds = [
        "linux/amd64",
        "windows/amd64/10.0.17763.1",
        "windows/amd64/10.0.20348.1",
    ];
    site.mirror
        .image(PAUSE, &ServedImage::multi_platform("pause", &builds));

    // Old Windows base layers are served from elsewhere.
    let mut foreign = ServedImage::new("foreign", platform);
    foreign.manifests[0]["layers"][0]["urls"] =
        json!([format!("{}/layer", site.mirror.server.url())]);
    let layer = foreign.blobs.pop().unwrap();
    site.mirror.put("/layer", &layer);
    site.mirror.image("docker.io/library/foreign:1", &foreign);
    site.set("artifacts windows/amd64 pull", json!(["foreign:1"]));

    site.ok(&["render", "-o", "out"]);
    for name in [
        "kubelet.exe",
        "kube-proxy.exe",
        "containerd.exe",
        "containerd-shim-runhcs-v1.exe",
    ] {
        assert!(site.holds("out", &program(name, platform)), "{name}");
    }
    let held: Vec<_> = members(&site.find("out", "pause-")).into_values().collect();
    assert_eq!(
        builds.map(|build| held.contains(&ServedImage::new("pause", build).blobs[1])),
        [false, true, true]
    );
    assert!(
        members(&site.find("out", "foreign-"))
            .into_values()
            .any(|blob| blob == layer)
    );
}

#[test]
fn plan_spec_and_skipped_artifacts_download_nothing() {
    let mut site = Upstreams::new();
    site.set(
        "base",
        json!({"url": format!("{}/base", site.mirror.server.url()), "checksum": digest("")}),
    );
    let plan = site.ok(&["plan"]);
    assert_says(
        &plan,
        &[
            "bin/kubelet",
            "needs the image registry.k8s.io/pause:3.10.1",
        ],
    );
    site.ok(&["spec"]);
    let stderr = site.exits(0, &["render", "-o", "out", "--skip-tags", "artifacts"]);
    assert!(!stderr.contains("pull"), "{stderr}");
    assert!(site.mirror.server.requests("").is_empty());
    assert!(!site.project.path(".cache").exists() && !site.project.path("nodebake.lock").exists());

    site.ok(&["render", "-o", "whole"]);
    let archive = site.find("whole", "pause-");
    assert_says(
        &site.ok(&["plan"]),
        &[archive.file_name().unwrap().to_str().unwrap()],
    );
}

#[test]
fn what_the_spec_names_never_falls_back_to_a_download() {
    let mut site = Upstreams::new();
    site.set("artifacts binaries", json!("bin"));
    assert_says(
        &site.exits(2, &["render", "-o", "out"]),
        &["artifacts.binaries", "cannot read"],
    );
    site.project.write("bin/other", "");
    assert_says(
        &site.exits(2, &["render", "-o", "out"]),
        &["has no `kubelet`", "`kubernetes` to artifacts.download"],
    );
    let own = program("my kubelet", "linux/amd64");
    site.project.write("bin/kubelet", &own);
    assert_says(
        &site.exits(0, &["render", "-o", "out"]),
        &["the node will have to pull it"],
    );

    site.set("nodes w1 containerd install", json!(true));
    for name in CONTAINERD.iter().chain(&["runc", "crictl"]) {
        site.project
            .write(&format!("bin/{name}"), program(name, "linux/amd64"));
    }
    assert_says(
        &site.exits(2, &["render", "-o", "runtime"]),
        &["no subfolder `cni`"],
    );
    site.project
        .write("bin/cni/mine", program("mine", "linux/amd64"));
    site.ok(&["render", "-o", "runtime"]);
    assert!(site.project.path("runtime/opt/cni/bin/mine").exists());
    site.set("artifacts images", json!(["absent.tar"]));
    assert_says(&site.exits(2, &["fetch"]), &["absent.tar"]);
    assert!(
        site.mirror.server.requests("").is_empty() && !site.project.path("nodebake.lock").exists()
    );

    site.set("artifacts images", Value::Null);
    site.set("artifacts download", json!(["images", "cni"]));
    stock_runtime(&site.mirror, "linux/amd64");
    assert_eq!(site.ok(&["fetch"]).lines().count(), 3);
    site.ok(&["render", "-o", "mixed"]);
    assert!(site.holds("mixed", &own) && site.project.path("mixed/opt/cni/bin/bridge").exists());
}

#[test]
fn local_images_are_completed_only_when_asked() {
    let mut site = Upstreams::new();
    site.ok(&["render", "-o", "out"]);
    site.project
        .write("pause.tar", fs::read(site.find("out", "pause-")).unwrap());
    site.clear_cache();
    site.set("artifacts images", json!([]));
    assert_eq!(wanted(&site.project, &[]), [KUBELET_URL]);
    site.set("artifacts images", json!("pause.tar"));
    site.set("artifacts pull", json!(["busybox", PAUSE]));
    assert_eq!(
        wanted(&site.project, &[]),
        [
            KUBELET_URL,
            "docker.io/library/busybox:latest for linux/amd64"
        ]
    );
    site.set("artifacts pull", json!([]));
    site.set("artifacts download", json!(["images"]));
    assert_eq!(
        wanted(&site.project, &[]),
        [
            KUBELET_URL,
            "registry.k8s.io/kube-proxy:v1.34.3 for linux/amd64"
        ]
    );
}
