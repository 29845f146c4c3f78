//! These tests check what the state remembers, and the phases of a rotation.

use std::process::Command;

use serde_json::Value;

use crate::cli::{CLUSTER, assert_has, render, with_settings};
use crate::silent::RENDER;
use crate::support::{Project, Run};

/// The warnings of a render.
#[track_caller]
fn warnings(project: &Project, options: &[&str], settings: &[&str]) -> String {
    let args = [&RENDER, options].concat();
    let outcome = project.run(&with_settings(&args, settings));
    assert_eq!(outcome.code, Some(0), "{outcome}");
    let lines = outcome
        .stderr
        .lines()
        .filter(|line| line.starts_with("warning"));
    lines.collect()
}

#[test]
fn a_change_that_a_running_cluster_cannot_follow_is_reported_each_time() {
    let project = Project::new(&CLUSTER.replace("v1.34.3", "v1.31.4"));
    assert_eq!(warnings(&project, &[], &[]), "");
    let before = project.read(".nodebake/state.json");
    let remembered = |text: &str| serde_json::from_str::<Value>(text).unwrap()["cluster"].clone();
    for (settings, report) in [
        (
            &["kubernetes.version=v1.33.4"][..],
            "update every control-plane node to 1.32 first",
        ),
        (&["kubernetes.version=v1.30.3"], "cannot go back to 1.30"),
        (
            &["cluster.podSubnet=10.1.0.0/16"],
            "cluster.podSubnet: this state's cluster was made with 10.233.64.0/18",
        ),
        (
            &["cluster.serviceSubnet=10.2.0.0/16"],
            "made with 10.233.0.0/18",
        ),
        (
            &["cluster.dnsDomain=other.local"],
            "made with cluster.local",
        ),
        (&["cluster.etcd.version=3.4.23"], "stay with 3.5"),
        (
            &["cluster.etcd.version=3.6.5"],
            "update to 3.5.32 or a later 3.5 first",
        ),
        (
            &["nodes.cp1.address=10.77.0.99"],
            "etcd knows this member at 10.77.0.11",
        ),
        (
            &["nodes.cp1=null", "nodes.w1.roles=[control-plane]"],
            "would start an empty cluster",
        ),
    ] {
        assert_has(
            &warnings(&project, &[], settings),
            &[report, "--accept-changes"],
        );
        let now = project.read(".nodebake/state.json");
        assert_eq!(remembered(&now), remembered(&before), "{settings:?}");
        let update = ["update", "--all", "--base=unread.raw", "-o", "bundles"];
        assert_has(
            &project.refused(&with_settings(&update, settings)),
            &[report],
        );
        assert!(!project.path("bundles").exists());
    }
    for minor in ["v1.32.3", "v1.33.4"] {
        assert_eq!(
            warnings(&project, &[], &[&format!("kubernetes.version={minor}")]),
            ""
        );
    }
    assert_has(&warnings(&project, &[], &[]), &["was last made with 1.33"]);
    assert_eq!(warnings(&project, &["--accept-changes"], &[]), "");
    assert_eq!(warnings(&project, &[], &[]), "");
}

#[test]
fn a_worker_may_catch_up_with_the_control_plane_in_one_go() {
    let project = Project::new(CLUSTER);
    assert_eq!(
        warnings(&project, &[], &["nodes.w1.kubernetes.version=v1.31.4"]),
        ""
    );
    assert_eq!(warnings(&project, &[], &[]), "");
}

#[test]
fn certs_marks_the_certificates_of_no_node_until_a_rotation_ends_them() {
    let project = Project::new(CLUSTER);
    render(&project, &[]);
    let orphans = |action: &[&str]| {
        let list = project.ok(&[&["certs"], action, &["--json", "--set=nodes.w1=null"]].concat());
        let list: Value = serde_json::from_str(&list).unwrap();
        let rows = list["certificates"].as_array().unwrap().iter();
        rows.filter(|row| row["orphaned"] == true)
            .map(|row| row["name"].clone())
            .collect::<Vec<_>>()
    };
    let expected = ["w1/kube-proxy", "w1/kubelet-server", "w1/node-w1"];
    assert_eq!(orphans(&["list"]), expected);
    let rotate = ["rotate-ca", "--force"];
    assert_eq!([orphans(&rotate), orphans(&rotate)], [expected; 2]);
    assert_eq!(orphans(&rotate), [""; 0]);
}

/// Asserts whether the CAs of the phase `truster` accept the leaves of the phase `signer`.
fn assert_leaves_trusted(project: &Project, truster: usize, signer: usize, expected: bool) {
    for (ca, leaf) in [
        ("ca", "apiserver"),
        ("etcd-ca", "etcd-peer"),
        ("front-proxy-ca", "front-proxy-client"),
    ] {
        let mut verify = Command::new("openssl");
        verify.args([
            "verify",
            "-CAfile",
            &format!("{truster}/{ca}.pem"),
            &format!("{signer}/{leaf}.pem"),
        ]);
        let is_trusted = verify.current_dir(project.root()).outcome().code == Some(0);
        assert_eq!(
            is_trusted, expected,
            "{leaf} of phase {signer} in phase {truster}"
        );
    }
}

/// Asserts whether the phase `truster` accepts the service account key of the phase `signer`.
fn assert_key_trusted(project: &Project, truster: usize, signer: usize, expected: bool) {
    let mut public = Command::new("openssl");
    public.args([
        "pkey",
        "-pubout",
        "-in",
        &format!("{signer}/service-account-key.pem"),
    ]);
    let public = public.current_dir(project.root()).succeeds();
    let trusted = project.read(&format!("{truster}/service-account.pem"));
    assert_eq!(
        trusted.contains(&public),
        expected,
        "the key of phase {signer} in phase {truster}"
    );
}

#[test(needs = [Tool("openssl")])]
fn each_phase_of_a_rotation_goes_with_the_one_before_and_with_no_other() {
    let project = Project::new(CLUSTER);
    let keep = |phase: usize| {
        render(&project, &[]);
        let certs = project.path("out/cp1/etc/kubernetes/ssl");
        Command::new("cp")
            .arg("-r")
            .arg(certs)
            .arg(project.path(&phase.to_string()))
            .succeeds();
    };
    keep(0);
    for phase in 1..=3 {
        project.ok(&["certs", "rotate-ca"]);
        if phase < 3 {
            project.ok(&[
                "render",
                "--node=cp1",
                "--skip-tags=artifacts",
                "--force",
                "-o",
                "one",
            ]);
            assert_has(
                &project.refused(&["certs", "rotate-ca"]),
                &["made for pool, w1,"],
            );
        }
        keep(phase);
        let verify = ["verify", "--node=cp1", "--skip-tags=artifacts", "out/cp1"];
        project.ok(&verify);
    }
    for truster in 0..4 {
        for signer in 0..4 {
            let trusts_old_signer = truster <= 2 && signer <= 1;
            let trusts_new_signer = truster >= 1 && signer >= 2;
            let expected = trusts_old_signer || trusts_new_signer;
            assert_leaves_trusted(&project, truster, signer, expected);
            assert_key_trusted(&project, truster, signer, expected);
        }
    }
}

#[test]
fn the_service_account_key_can_be_rotated_alone() {
    let project = Project::new(CLUSTER);
    let files = || {
        render(&project, &[]);
        ["ca", "apiserver", "service-account"]
            .map(|name| project.read(&format!("out/cp1/etc/kubernetes/ssl/{name}.pem")))
    };
    let before = files();
    project.ok(&["certs", "rotate-ca", "--only=service-account"]);
    for _ in 0..2 {
        project.ok(&["certs", "rotate-ca", "--force"]);
    }
    let after = files();
    assert_eq!(after[..2], before[..2]);
    assert!(!after[2].contains(&before[2]));
}

#[test]
fn a_node_warns_in_the_last_quarter_of_a_certificates_life() {
    let project = Project::new(CLUSTER);
    render(&project, &[]);
    let after = |days: u64| {
        let script = format!(
            "date() {{ echo $(($(command date +%s) + {days} * 86400 + 3600)); }}; . out/w1/usr/local/bin/nodebake-expiry"
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &script, "-", "once"])
            .env("NODEBAKE_SETTINGS", "out/w1/etc/nodebake/settings")
            .current_dir(project.root());
        command.succeeds()
    };
    assert_eq!(after(270), "");
    assert_has(
        &after(280),
        &["kube-proxy expires in 84 days. Run 'nodebake certs renew'"],
    );
    assert_has(
        &after(3400),
        &[
            "kubelet-server has expired",
            "ca expires in 249 days. Run 'nodebake certs rotate-ca'",
        ],
    );
}
