//! These tests boot a base like Debian's published one by UEFI, with packages from Debian's
//! repositories.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::{Value, json};

use super::roots;
use crate::cli::assert_has;
use crate::fetch::server::Server;
use crate::kubeadm::machine::{self, MINOR};
use crate::kubeadm::qemu::HOST;
use crate::support::Need::{self, All, FullRun, Lab, Tool};
use crate::support::{Project, Run, lab, rehearsal};
use crate::trial::{Trial, seed};

const NEEDS: Need = All(&[
    roots::NEEDS,
    FullRun(&[Lab("cloud")]),
    Tool("qemu-system-x86_64"),
    Tool("genisoimage"),
]);

/// Runs nodebake with these arguments on the cloud base, and asserts that there is no warning.
#[track_caller]
fn nodebake(project: &Project, words: &str) {
    let started = Instant::now();
    let mut command = project.command(&words.split(' ').collect::<Vec<_>>());
    command.env_remove("NODEBAKE_OFFLINE");
    let outcome = command
        .arg("--base")
        .arg(rehearsal::slow_base("cloud/base.qcow2"))
        .outcome();
    assert!(
        outcome.code == Some(0) && !outcome.stderr.contains("warning"),
        "{words}: {outcome}"
    );
    println!("{:>4} s  nodebake {words}", started.elapsed().as_secs());
}

/// Returns the image's Debian packages from its SBOM, which lists those in dpkg's database.
fn packages(project: &Project, image: &str) -> BTreeSet<String> {
    let sbom: Value = serde_json::from_str(&project.read(&format!("{image}.cdx.json"))).unwrap();
    let components = sbom["components"].as_array().unwrap().iter();
    let urls = components.filter_map(|component| component["purl"].as_str());
    urls.filter(|url| url.starts_with("pkg:deb"))
        .map(String::from)
        .collect()
}

#[test(tier = Cloud, needs = [NEEDS])]
fn the_shortest_spec_runs_a_pod_with_a_config_drive_and_with_no_data() {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version(MINOR)},
        "nodes": {"one": {"roles": ["control-plane", "worker"], "address": HOST.address}},
        // The lab's files take the place of downloads.
        "artifacts": {"binaries": lab::binaries(MINOR), "images": [lab::images(MINOR)]},
        "cluster": {"etcd": {"version": lab::etcd_version("1.34")}},
    });
    let project = Project::new(&spec.to_string());
    // A rehearsal stops at the first bake, so the spec of the second is checked here.
    project.ok(&["plan", "--set", "defaults.provider=openstack"]);
    nodebake(&project, "bake -o one.qcow2");
    project.ok(&["verify", "--strict", "one.qcow2"]);

    nodebake(&project, "fetch -o bundle.tar");
    nodebake(
        &project,
        "bake --cache empty --bundle bundle.tar --offline --locked --size 8G --set defaults.provider=openstack -o apart.qcow2",
    );
    let installed = packages(&project, "one.qcow2");
    assert!(
        installed
            .iter()
            .any(|url| url.starts_with("pkg:deb/debian/containerd@"))
    );
    assert_eq!(packages(&project, "apart.qcow2"), installed);

    project.ok(&[
        "verify",
        "--strict",
        "--set",
        "defaults.provider=openstack",
        "apart.qcow2",
    ]);
    let user_data = "#cloud-config\nwrite_files: [{path: /run/from-the-drive, content: seeded}]";
    let drive = [
        (
            "openstack/latest/meta_data.json",
            json!({"uuid": "one", "hostname": "one"}).to_string(),
        ),
        ("openstack/latest/user_data", user_data.into()),
    ];
    seed(&project, "config-2", &drive);
    project.write(
        "drive.sh",
        "#!/bin/sh\ncat /run/from-the-drive /run/cloud-init/cloud-id && ls -d /sys/firmware/efi\n",
    );
    Trial::passes(
        &project,
        "apart.qcow2 --uefi --attach seed.iso --run drive.sh",
        &["one  pod"],
    );
    assert_has(
        &project.read("logs/one.script1.log"),
        &["seededconfigdrive"],
    );

    project.write("blank.raw", [0; 4096]);
    Trial::passes(&project, "one.qcow2 --attach blank.raw", &["one  pod"]);
}

#[test(tier = Cloud, needs = [NEEDS, machine::NEEDS])]
fn two_proxmox_clones_form_a_cluster_pass_goss_and_share_no_identity() {
    let project = machine::lab_project(json!({
        "provider": "proxmox",
        "osPackages": {"install": ["open-iscsi", "nvme-cli", "goss"], "freeze": true},
        "files": [
            {"path": "/etc/goss.yaml", "content": include_str!("goss.yaml")},
        ],
    }));
    let server = Server::of_folder(lab::path("kubeadm/site"));
    project.write(
        "nodebake.yaml",
        project
            .read("nodebake.yaml")
            .replace(machine::SERVER, &server.url()),
    );
    nodebake(&project, "bake --size 8G -o capi.qcow2");
    project.ok(&["verify", "--strict", "capi.qcow2"]);
    project.write(
        "goss.sh",
        "#!/bin/sh\nexec goss --gossfile /etc/goss.yaml validate --no-color --max-concurrent 2\n",
    );
    let show = "#!/bin/sh\ncd /etc; cat machine-id ssh/ssh_host_ed25519_key.pub iscsi/initiatorname.iscsi nvme/hostid nvme/hostnqn\n";
    project.write("identity.sh", show);
    let words = "capi.qcow2 capi.qcow2 --run identity.sh --run goss.sh --timeout 45m";
    let expected = [
        "-2  kubeadm",
        "-2  service",
        "-2  agent",
        "not tried: capi-2 pod-network, as under kubeadm, `bridge` has no routes between nodes",
    ];
    Trial::passes(&project, words, &expected);
    let logs = |ending: &str| -> Vec<String> {
        std::fs::read_dir(project.path("logs"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.to_str().unwrap().ends_with(ending))
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect()
    };
    let identities = logs(".script1.log").join("\n");
    let distinct: BTreeSet<_> = identities.lines().filter(|line| line.len() >= 32).collect();
    assert_eq!(distinct.len(), 10, "{identities}");
    for result in logs(".script2.log") {
        println!("{result}");
        assert_has(&result, &["Failed: 0, Skipped: 0"]);
    }
}
