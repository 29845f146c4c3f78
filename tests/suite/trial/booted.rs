//! These trials boot the lab's base with its own boot loader and kernel.

use std::fs;

use serde_json::{Value, json};

use super::Trial;
use crate::bake::sh;
use crate::boot::{roots, workload};
use crate::cli::assert_has;
use crate::support::Need::{self, All, Tool};
use crate::support::{Project, lab, rehearsal, repository};

const NEEDS: Need = All(&[roots::NEEDS, Tool("qemu-system-x86_64"), Tool("setpriv")]);

pub fn bake(project: &Project, words: &str) {
    let base = lab::base("qcow2");
    let words = format!(
        "bake --engine direct --no-provenance --force --base {} {words}",
        base.display()
    );
    project.ok(&words.split(' ').collect::<Vec<_>>());
}

pub fn cluster(nodes: Value) -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": lab::version("1.34")},
        "cluster": {"etcd": {"version": lab::etcd_version("1.34")}},
        "artifacts": {"binaries": lab::binaries("1.34"), "images": [lab::images("1.34")]},
        "nodes": nodes,
    });
    Project::new(&spec.to_string())
}

pub fn control_plane() -> Value {
    let network =
        json!({"interface": "ens192", "addresses": "10.77.0.11/24", "gateway": "10.77.0.1"});
    json!({"roles": ["control-plane"], "address": "10.77.0.11", "network": network})
}

#[test(tier = Boot, needs = [NEEDS])]
fn the_demo_image_passes_and_is_kept_running_with_no_way_out() {
    let project =
        Project::new(&fs::read_to_string(repository("examples/demo/nodebake.yaml")).unwrap());
    std::os::unix::fs::symlink(lab::path(""), project.path("lab")).unwrap();
    let etcd = lab::etcd_version("1.34");
    bake(
        &project,
        &format!("-o demo.qcow2 --set cluster.etcd.version={etcd}"),
    );
    sh(&project, "cksum demo.qcow2 >before");
    let trial = Trial::passes(
        &project,
        "demo.qcow2 --keep",
        &["demo  api", "demo  node", "demo  pod", "passed"],
    );
    let id = trial.line("to stop: kill ").unwrap();
    assert_has(
        &fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap(),
        &["user,restrict=on"],
    );
    let api = trial.api();
    workload::serve(&api, "demo");
    workload::visit(&api, "visitor", "demo");
    sh(&project, "cksum demo.qcow2 | cmp - before");
}

#[test(tier = Boot, needs = [NEEDS])]
fn a_cluster_of_two_passes_behind_a_balancer_and_with_a_data_disk() {
    let mut first = control_plane();
    first["dataDisk"] = json!({"device": "/dev/disk/by-id/scsi-etcd"});
    let dhcp = json!({"path": "/etc/systemd/network/dhcp.network", "content": "[Match]\nName=e*\n[Network]\nDHCP=ipv4\n"});
    let wanted = "/etc/systemd/system/multi-user.target.wants/systemd-networkd.service";
    let enabled = json!({"path": wanted, "link": "/lib/systemd/system/systemd-networkd.service"});
    let project = cluster(json!({"cp1": first, "pool": {"files": [dhcp, enabled]}}));
    roots::amend(&project, |spec| {
        spec["cluster"]["endpoint"] = "api.example.org:443".into()
    });
    bake(&project, "--all --thin -o images");
    let words = "--all images --allow-backing-file --junit junit.xml";
    Trial::passes(
        &project,
        words,
        &[
            "cp1  pod",
            "pool  pod-network",
            "pool  service",
            "pool  dns",
            "in place of the load balancer",
            "blank disks",
        ],
    );
    assert_has(
        &project.read("junit.xml"),
        &[
            "failures=\"0\"",
            "name=\"pool: pod-network\"",
            "name=\"pool: dns\"",
            " time=",
        ],
    );
}

/// A setting that breaks a control-plane node.
struct Fault {
    /// The stage at which the trial must fail.
    stage: &'static str,
    /// The key in the node's settings that gets `value`.
    key: &'static str,
    value: Value,
    /// A regular expression for the cause that the trial must report.
    cause: &'static str,
}

fn faults() -> [Fault; 5] {
    let file = |path: &str, content: &str| json!([{"path": path, "content": content}]);
    let drop_in = |unit: &str, text: &str| {
        file(
            &format!("/etc/systemd/system/{unit}.service.d/zz.conf"),
            &format!("[Service]\n{text}\n"),
        )
    };
    let missing_disk = "[Unit]\nDefaultDependencies=no\nBefore=local-fs.target\n[Mount]\nWhat=none\nWhere=/srv\nType=nosuchfs\n";
    let mut mount = file("/etc/systemd/system/srv.mount", missing_disk);
    let required = json!({"path": "/etc/systemd/system/local-fs.target.requires/srv.mount", "link": "../srv.mount"});
    mount.as_array_mut().unwrap().push(required);
    [
        Fault {
            stage: "boot",
            key: "files",
            value: mount,
            cause: "srv.mount|/srv",
        },
        Fault {
            stage: "network",
            key: "files",
            value: drop_in("systemd-networkd", "ExecStart=\nExecStart=/bin/false"),
            cause: "systemd-networkd.service: (Main process exited|Failed)",
        },
        Fault {
            stage: "runtime",
            key: "files",
            value: drop_in(
                "containerd",
                "ExecStart=\nExecStart=/usr/bin/containerd --config /etc/fstab",
            ),
            cause: "failed to unmarshal TOML",
        },
        Fault {
            stage: "kubelet",
            key: "files",
            value: drop_in(
                "kubelet",
                "ExecStart=\nExecStart=/usr/local/bin/kubelet --network-plugin=cni",
            ),
            cause: "unknown flag: --network-plugin",
        },
        Fault {
            stage: "api",
            key: "etcd",
            value: json!({"extraArgs": {"no-such-flag": "1"}}),
            cause: "no-such-flag",
        },
    ]
}

fn assert_fails_at_its_stage(fault: Fault) {
    let Fault {
        stage,
        key,
        value,
        cause,
    } = fault;
    let mut node = control_plane();
    node[key] = value;
    let project = cluster(json!({"cp1": node}));
    bake(&project, "-o cp1.qcow2");
    let trial = Trial::run(&project, "cp1.qcow2 --junit junit.xml --keep-disks");
    let outcome = &trial.outcome;
    assert_eq!(outcome.code, Some(1), "{outcome}");
    assert_has(
        &outcome.stdout,
        &[&format!("cp1 failed at the stage `{stage}`"), "logs: logs"],
    );
    assert!(
        regex::Regex::new(cause).unwrap().is_match(&outcome.stdout),
        "{outcome}"
    );
    assert_has(
        &project.read("junit.xml"),
        &["failures=\"1\"", &format!("cp1: {stage}")],
    );
    assert_has(&project.read("logs/cp1.journal.log"), &["systemd[1]"]);

    // `inspect` finds the cause on the kept disk too, and `verify` finds no difference from the spec.
    let said = project.ok(&["inspect", "logs/cp1.qcow2", "--allow-backing-file"]);
    let (_, boot) = said.split_once("\nbooted ").unwrap();
    println!("{boot}");
    assert!(regex::Regex::new(cause).unwrap().is_match(boot));
    let found = crate::verify::findings(&project, &["logs/cp1.qcow2", "--allow-backing-file"]);
    assert!(
        found.contains_key("never-booted") && !found.contains_key("spec"),
        "{found:?}"
    );
}

#[test(tier = Boot, needs = [NEEDS])]
fn a_broken_image_fails_at_its_own_stage() {
    // Each trial takes minutes, so one that fails must not hide the others.
    let passed = faults().map(|fault| {
        std::panic::catch_unwind(|| rehearsal::part(|| assert_fails_at_its_stage(fault))).is_ok()
    });
    assert_eq!(passed, [true; 5]);
}
