//! These tests use the README's spec with nothing but the default downloads. They need the
//! internet.
//!
//! With `MIRROR=lab`, and in a rehearsal, a server on loopback stands in for every upstream host.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::readme;
use crate::cli::assert_has;
use crate::fetch::server::Server;
use crate::support::{Project, Run, lab, rehearsal};
use crate::trial::Trial;

/// Every address that these tests use, beyond nodebake's own defaults.
struct Sources {
    bases: Vec<String>,
    minors: Vec<u32>,
    /// Each entry holds the settings of a node.
    platforms: Vec<Value>,
    /// A layer over each spec.
    layer: Value,
    _server: Option<(Server, Project)>,
}

impl Sources {
    fn chosen() -> Self {
        if rehearsal::is_on() || env::var("MIRROR").is_ok_and(|mirror| mirror == "lab") {
            Self::of_lab()
        } else {
            Self::published()
        }
    }

    fn published() -> Self {
        Self {
            bases: vec![
                "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2".into(),
                "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-amd64.img".into(),
            ],
            minors: (17..=37).collect(),
            platforms: vec![json!({}), json!({"arch": "arm64"}), json!({"osFamily": "redhat"})],
            layer: json!({}),
            _server: None,
        }
    }

    /// The lab has one minor, and other versions of the runtime and etcd than the defaults.
    fn of_lab() -> Self {
        let home = Project::empty();
        for entry in fs::read_dir(lab::path("kubeadm/site")).unwrap() {
            let entry = entry.unwrap();
            symlink(entry.path(), home.root().join(entry.file_name())).unwrap();
        }
        symlink(
            rehearsal::slow_base("cloud/base.qcow2"),
            home.path("base.qcow2"),
        )
        .unwrap();
        crate::bake::sh(&home, "sha256sum base.qcow2 >SHA256SUMS");
        let server = Server::of_folder(home.root().into());
        let url = server.url();
        let mut mirrors = json!({"registries": {"registry.k8s.io": url, "docker.io": url}});
        for project in ["kubernetes", "containerd", "runc", "crictl", "cni"] {
            mirrors[project] = json!(format!("{url}/{project}"));
        }
        Self {
            bases: vec![format!("{url}/base.qcow2")],
            minors: vec![34],
            platforms: vec![json!({})],
            layer: json!({
                "artifacts": {"mirrors": mirrors, "versions": {"runc": "1.1.5", "cni": "1.1.1"}},
                "cluster": {"etcd": {"version": format!("{}-0", lab::etcd_version("1.34"))}},
                "defaults": {"containerd": {"version": lab::containerd_version()}},
            }),
            _server: Some((server, home)),
        }
    }

    fn project(&self, spec: &Value) -> Project {
        let project = Project::new(&spec.to_string());
        project.write("sources.json", self.layer.to_string());
        project
    }
}

fn nodebake(project: &Project, words: &str) {
    let mut command = project.command(&words.split(' ').collect::<Vec<_>>());
    command.args(["-f", "nodebake.yaml", "-f", "sources.json", "--cache=cache"]);
    command.env_remove("NODEBAKE_OFFLINE").succeeds();
}

#[test(tier = Upstream, needs = [Root, Lab("kubeadm/site"), Tool("qemu-system-x86_64"), Tool("setpriv")])]
fn the_readmes_spec_passes_a_trial_on_each_published_base() {
    let sources = Sources::chosen();
    for base in &sources.bases {
        let project = sources.project(&readme::spec());
        nodebake(&project, "fetch");
        rehearsal::stop_before("the bake");
        nodebake(
            &project,
            &format!("bake --all --strict --base {base} --size 20G -o out"),
        );
        let stages = [
            "w1  pod-network",
            "pool  pod-network",
            "pool  service",
            "pool  dns",
        ];
        let trial = Trial::passes(&project, "--all out --timeout 90m", &stages);
        assert!(!trial.outcome.stdout.contains("not tried"));
    }
}

#[test(tier = Upstream, needs = [Lab("kubeadm/site")])]
fn every_default_download_of_every_minor_exists() {
    let sources = Sources::chosen();
    for minor in &sources.minors {
        let version = if *minor == 34 {
            lab::version("1.34")
        } else {
            format!("v1.{minor}.0")
        };
        for platform in &sources.platforms {
            for bootstrap in ["static", "kubeadm"] {
                let mut spec = readme::spec();
                spec["kubernetes"] = json!({"version": version, "bootstrap": bootstrap});
                spec["defaults"] = platform.clone();
                spec["defaults"]["containerd"] = json!({"install": true});
                if bootstrap == "kubeadm" {
                    spec["nodes"] = json!({"node": {}});
                }
                let project = sources.project(&spec);
                nodebake(&project, "fetch");
                assert_has(
                    &project.read("nodebake.lock"),
                    &["kubelet", "containerd", "etcd"],
                );
                println!("{version} {bootstrap} {platform}: all there");
                rehearsal::stop_before("the other downloads");
            }
        }
    }
}
