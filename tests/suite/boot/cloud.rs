//! A base like Debian's published one, with packages from Debian's own repositories, booted by UEFI.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};

use super::api::Api;
use super::qemu::{self, Machine, PATIENCE};
use super::site::Site;
use super::{roots, workload};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::fetch::server::Server;
use crate::kubeadm::machine::{self, MINOR};
use crate::kubeadm::qemu::HOST;
use crate::support::{Project, Run, has_lab, has_tools, lab};

fn can_boot() -> bool {
    roots::can_boot(MINOR)
        && has_lab(&["cloud"])
        && has_tools(&["qemu-system-x86_64", "genisoimage"])
}

/// Runs these words on the cloud base, and asserts that there is no warning.
#[track_caller]
fn nodebake(project: &Project, words: &str) {
    let (started, mut command) = (
        Instant::now(),
        project.command(&Vec::from_iter(words.split(' '))),
    );
    command.env_remove("NODEBAKE_OFFLINE");
    let outcome = command
        .arg("--base")
        .arg(lab::path("cloud/base.qcow2"))
        .outcome();
    assert!(
        outcome.code == Some(0) && !outcome.stderr.contains("warning"),
        "{words}: {outcome}"
    );
    println!("{:>4} s  nodebake {words}", started.elapsed().as_secs());
}

/// From the SBOM, which reads them from dpkg's database in the image.
fn packages(project: &Project, image: &str) -> BTreeSet<String> {
    let sbom: Value = serde_json::from_str(&project.read(&format!("{image}.cdx.json"))).unwrap();
    let components = sbom["components"].as_array().unwrap().iter();
    let urls = components.filter_map(|it| it["purl"].as_str());
    urls.filter(|it| it.starts_with("pkg:deb"))
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "make test-cloud"]
fn the_shortest_spec_runs_a_pod_with_a_data_source_and_with_none() {
    if !can_boot() {
        return;
    }
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version(MINOR)},
        "nodes": {"one": {"roles": ["control-plane", "worker"], "address": HOST.address}},
        // These take the place of downloads.
        "artifacts": {"binaries": lab::binaries(MINOR), "images": [lab::images(MINOR)]},
        "cluster": {"etcd": {"version": roots::ETCD_VERSION}},
    });
    let project = Project::new(&spec.to_string());
    nodebake(&project, "bake -o one.qcow2");
    project.ok(&["verify", "--strict", "one.qcow2"]);

    nodebake(&project, "fetch -o bundle.tar");
    nodebake(
        &project,
        "bake --cache empty --bundle bundle.tar --offline --locked --size 8G -o apart.qcow2",
    );
    let installed = packages(&project, "one.qcow2");
    assert!(
        installed
            .iter()
            .any(|it| it.starts_with("pkg:deb/debian/containerd@"))
    );
    assert_eq!(packages(&project, "apart.qcow2"), installed);

    let seed = [
        ("meta-data", "instance-id: one".to_owned()),
        (
            "user-data",
            "#cloud-config\nfinal_message: seeded".to_owned(),
        ),
    ];
    let seed = qemu::seed(&project, &seed);
    for (disk, seed) in [("one.qcow2", &[][..]), ("apart.qcow2", &seed)] {
        let site = Site::create();
        let node = Machine::boot_by_uefi(&site, &project, disk, seed);
        let mut api = Api::new(&site, &project, MINOR);
        (api.server, api.patience) = (Some("127.0.0.1"), PATIENCE / 2);
        api.wait_for_nodes(&["one"]);
        workload::serve(&api, "one");
        workload::visit(&api, "visitor", "one");
        let console = node.console_with(&["EFI v2", "efi: "]);
        assert_eq!(console.contains("seeded"), !seed.is_empty());
    }
}

#[test]
#[ignore = "make test-cloud"]
fn kubeadm_init_passes_and_two_clones_share_no_identity() {
    if !can_boot() || !machine::can_bake() {
        return;
    }
    let project = machine::lab_project(
        json!({"osPackages": {"install": ["open-iscsi", "nvme-cli"], "freeze": true}}),
    );
    let server = Server::of_folder(lab::path("kubeadm/site"));
    project.write(
        "nodebake.yaml",
        project
            .read("nodebake.yaml")
            .replace(machine::SERVER, &server.url()),
    );
    nodebake(&project, "bake --size 8G -o capi.qcow2");
    project.ok(&["verify", "--strict", "capi.qcow2"]);
    sh(
        &project,
        "for clone in a b; do qemu-img create -q -f qcow2 -b capi.qcow2 -F qcow2 $clone.qcow2; done",
    );

    let [(_, user_data), meta_data, _] = HOST.seed("init", &HOST.init(&json!({})));
    let mut user_data: Value =
        serde_json::from_str(user_data.trim_start_matches("#cloud-config")).unwrap();
    let show = "cd /etc; for file in machine-id ssh/ssh_host_ed25519_key.pub iscsi/initiatorname.iscsi nvme/hostid nvme/hostnqn; do echo \"identity: $(cat $file)\"; done; echo identity shown";
    user_data["runcmd"]
        .as_array_mut()
        .unwrap()
        .insert(0, show.into());
    let seed = qemu::seed(
        &project,
        &[
            ("user-data", format!("#cloud-config\n{user_data}")),
            meta_data,
        ],
    );
    let identity = |console: String| {
        let values = console
            .lines()
            .filter_map(|line| Some(line.split_once("identity: ")?.1.trim().to_owned()));
        BTreeSet::from_iter(values.filter(|it| it.len() >= 32))
    };

    let site = Site::create();
    let first = identity(
        Machine::boot_by_uefi(&site, &project, "a.qcow2", &seed).console_with(&["identity shown"]),
    );
    let clone = Machine::boot_by_uefi(&site, &project, "b.qcow2", &seed);
    let second = identity(clone.console_with(&["identity shown"]));
    assert!(
        first.len() == 5 && second.len() == 5 && first.is_disjoint(&second),
        "{first:?} {second:?}"
    );

    let console = clone.console_with(&["kubeadm succeeded", "kubeadm failed"]);
    assert_has(&console, &["Running pre-flight checks"]);
    let mut api = Api::with_kubeconfig(&site, &project, MINOR, &machine::kubeconfig(&console));
    (api.server, api.patience) = (Some("127.0.0.1"), PATIENCE / 2);
    api.wait_for_nodes(&[HOST.name]);
    machine::run_pods(&api, HOST.name, HOST.name);
}
