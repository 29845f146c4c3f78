//! `verify` compares an image with the spec.

use std::process::Command;

use super::{findings, good, plant, project};
use crate::cli::assert_has;
use crate::support::{Project, Run, lab};

#[test(needs = [Root, Tool("setfacl")])]
fn each_kind_of_difference_is_named() {
    let project = good("cp1", &[]);
    assert_eq!(
        findings(&project, &["-n", "cp1", "image"]),
        Default::default()
    );
    plant(
        &project,
        "rm $k/kubelet.env; sed -i s/systemd/SYSTEMD/ $k/kubelet-config.yaml; chmod 700 image/usr/local/bin/kubectl
         chown 5:6 image/etc/hostname; ln -sfn /x image/etc/systemd/system/swap.target; setfacl -m u:7:r image/etc/modules-load.d/*
         printf x | dd of=image/usr/local/bin/kubelet bs=1 seek=30 conv=notrunc status=none
         rm $k/ssl/ca-key.pem; mkdir $k/ssl/ca-key.pem; rm image/usr/lib/sysusers.d/*",
    );
    assert_has(
        &findings(&project, &["-n", "cp1", "image"])["spec"],
        &[
            "/etc/kubernetes/kubelet.env: is missing",
            "/etc/kubernetes/kubelet-config.yaml: has other content",
            "/usr/local/bin/kubelet: has other content",
            "/usr/local/bin/kubectl: has mode 0700, not 0755",
            "/etc/hostname: is owned by 5:6, not 0:0",
            "swap.target: leads to /x, not /dev/null",
            "nodebake.conf: has an ACL for the users [7]",
            "ca-key.pem: is a directory, not a file",
            "passwd",
        ],
    );
}

#[test]
fn it_works_without_state_and_makes_none() {
    let project = good("cp1", &[]);
    plant(&project, "rm -r .nodebake");
    assert_eq!(
        findings(&project, &["-n", "cp1", "image"]),
        Default::default()
    );
    assert_has(
        &project.ok(&["verify", "-n", "cp1", "image"]),
        &["part spec", "not compared: /etc/kubernetes/ssl/ca-key.pem"],
    );
    let found = findings(
        &project,
        &[
            "-n",
            "cp1",
            "--set",
            "defaults.scheduler.extraArgs.v=3",
            "image",
        ],
    );
    assert_eq!(
        found["spec"],
        "/etc/kubernetes/manifests/kube-scheduler.manifest: has other content\n"
    );
    assert!(!project.path(".nodebake").exists());
}

/// Bakes each node to `out/NODE.raw`.
fn bake_all_on_the_real_base(project: &Project, settings: &[&str]) {
    let base = lab::base("raw");
    let bake = [
        "bake",
        "--all",
        "--engine",
        "direct",
        "--no-provenance",
        "--format",
        "raw",
        "--base",
        base.to_str().unwrap(),
        "-o",
        "out",
    ];
    project.ok(&[&bake[..], settings].concat());
}

/// This test uses the real binaries, the real images and the real base.
#[test(needs = [Lab("base"), Lab("kubernetes/1.34"), Lab("images/1.34"), Tool("debugfs")])]
fn a_baked_addressed_cluster_passes_every_check_until_it_is_changed() {
    let project = project();
    let binaries = format!("artifacts.binaries={}", lab::binaries("1.34").display());
    let images = format!("artifacts.images={}", lab::images("1.34").display());
    let version = format!("kubernetes.version={}", lab::version("1.34"));
    let etcd = format!("cluster.etcd.version={}", lab::etcd_version("1.34"));
    let settings = [
        "--set",
        &binaries,
        "--set",
        &images,
        "--set",
        &version,
        "--set",
        "nodes.pool=null",
        "--set",
        &etcd,
    ];
    bake_all_on_the_real_base(&project, &settings);
    let verify = |node: &str| {
        findings(
            &project,
            &[&["-n", node, &format!("out/{node}.raw")], &settings[..]].concat(),
        )
    };
    let modified = || {
        project
            .path("out/cp1.raw")
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
    };
    let before = modified();
    assert_eq!(verify("cp1"), Default::default());
    assert_eq!(verify("w1"), Default::default());
    assert_eq!(modified(), before);

    project.write(
        "script",
        "write nodebake.yaml /etc/kubernetes/manifests/old.bak\nrm /etc/hosts\n",
    );
    Command::new("debugfs")
        .args(["-w", "-f", "script", "out/w1.raw?offset=1048576"])
        .current_dir(project.root())
        .succeeds();
    assert_has(
        &verify("w1")["spec"],
        &[
            "old.bak: should not be there",
            "/etc/hosts: is missing the change",
        ],
    );
}
