//! The image in qemu, on its own boot loader and kernel, with a NoCloud disk that runs `kubeadm init`.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::machine::{self, Host, MINOR};
use crate::boot::api::Api;
use crate::boot::qemu::Machine;
use crate::boot::site::Site;
use crate::support::{Project, Run, has_tools};

const PATIENCE: Duration = Duration::from_secs(1800);

/// On qemu's default network.
const HOST: Host = Host {
    name: "only",
    interface: "eth0",
    address: "10.0.2.15",
    gateway: "10.0.2.2",
};

/// The console, once it shows one of these texts.
fn console_with(project: &Project, started: Instant, texts: &[&str]) -> String {
    loop {
        let console = fs::read(project.path("console.log")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        if let Some(text) = texts.iter().find(|text| console.contains(**text)) {
            println!("{:>4} s  {text}", started.elapsed().as_secs());
            return console.into_owned();
        }
        assert!(started.elapsed() < PATIENCE, "never shown: {texts:?}");
        thread::sleep(Duration::from_secs(2));
    }
}

#[test]
#[ignore = "make test-kubeadm-boot"]
fn cloud_init_starts_a_cluster_from_a_nocloud_disk() {
    if !machine::can_bake() || !has_tools(&["qemu-system-x86_64", "genisoimage"]) {
        return;
    }
    let project = machine::lab_project(json!({}));
    machine::bake(&project, "capi.qcow2");
    for (name, text) in HOST.seed("init", &HOST.init(&json!({}))) {
        project.write(&format!("seed/{name}"), text);
    }
    let mut iso = Command::new("genisoimage");
    iso.args([
        "-volid", "cidata", "-joliet", "-rock", "-o", "seed.iso", "seed",
    ]);
    iso.current_dir(project.root()).succeeds();

    let site = Site::create();
    let started = Instant::now();
    let seed = ["-drive", "file=seed.iso,format=raw,if=virtio,readonly=on"];
    let _machine = Machine::boot(&site, &project, "capi.qcow2", &seed);
    console_with(&project, started, &["Using Kubernetes", "kubeadm failed"]);
    let console = console_with(&project, started, &["kubeadm succeeded", "kubeadm failed"]);

    let mut api = Api::with_kubeconfig(&site, &project, MINOR, &machine::kubeconfig(&console));
    api.server = Some("127.0.0.1");
    api.patience = PATIENCE;
    api.wait_for_nodes(&[HOST.name]);
    machine::run_pods(&api, HOST.name, HOST.name);
}
