//! A cluster keeps its own CA, and its nodes get valid certificates.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::{RENDER, assert_refused, assert_warned, project, render, rendered, spec};
use crate::cli::{assert_has, command, config};
use crate::support::{Project, Run};

const FINGERPRINTS: &str = "nodebake-ca.txt";
const STATE: &str = ".nodebake/state.json";

#[test(needs = [Tool("openssl")])]
fn a_checkout_without_the_state_makes_no_second_ca() {
    let project = project("v1.34.3", "");
    assert_has(
        &render(&project).stderr,
        &[
            "made the CA of a new cluster",
            "nodebake-ca.txt",
            "commit it",
        ],
    );
    assert!(!render(&project).stderr.contains("made the CA"));
    let noted: Value = toml::from_str(&project.read(FINGERPRINTS)).unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args(["x509", "-noout", "-fingerprint", "-sha256", "-in"]);
    let said = openssl
        .arg(project.path("out/w1/etc/kubernetes/ssl/ca.pem"))
        .succeeds();
    let (_, fingerprint) = said.trim().split_once('=').unwrap();
    let digest = fingerprint.replace(':', "").to_lowercase();
    assert_eq!(noted["clusters"][0]["ca"], format!("sha256:{digest}"));

    let clone = Project::new(&project.read("nodebake.yaml"));
    clone.write(
        FINGERPRINTS,
        project.read(FINGERPRINTS).replace('\n', "\r\n"),
    );
    let worker = ["render", "-n", "w1", "--skip-tags=artifacts", "-o", "w1"];
    for args in [
        &worker[..],
        &["certs", "issue"],
        &[&worker[..], &["--accept-changes"]].concat(),
    ] {
        assert_has(
            &clone.refused(args),
            &["there is no state here", FINGERPRINTS, "--state"],
        );
    }
    clone.ok(&["plan"]);
    assert!(!clone.path(".nodebake").exists());
    // nodebake also refuses when the spec has another name, and when the state is another cluster's.
    fs::rename(clone.path("nodebake.yaml"), clone.path("site.yaml")).unwrap();
    let renamed = [&worker[..], &["-f", "site.yaml"]].concat();
    clone.refused(&renamed);
    clone.write(STATE, rendered("").read(STATE));
    assert_has(&clone.refused(&renamed), &["this state has different CAs"]);
    clone.write(STATE, project.read(STATE));
    clone.ok(&renamed);
}

#[test]
fn the_fingerprints_follow_a_rotation() {
    let project = rendered("");
    let state = project.read(STATE);
    let noted = project.read(FINGERPRINTS);
    for _ in 0..3 {
        project.ok(&["certs", "rotate-ca", "--force"]);
        project.ok(&RENDER);
    }
    assert_ne!(project.read(FINGERPRINTS), noted);
    project.write(STATE, state);
    assert_has(&project.refused(&RENDER), &["this state has different CAs"]);
}

#[test]
fn two_specs_in_one_folder_share_no_state_unless_told_to() {
    for (prod, dev) in [("cluster: {name: prod}", "cluster: {name: dev}"), ("", "")] {
        let project = Project::empty();
        project.write("prod.yaml", spec("v1.34.3", prod));
        project.write("dev.yaml", spec("v1.34.3", dev));
        let with = |more: &[&'static str]| [&RENDER[..], more].concat();
        project.ok(&["certs", "issue", "-f", "prod.yaml"]);
        for args in [
            with(&["-f", "dev.yaml"]),
            vec!["kubeconfig", "-f", "dev.yaml"],
        ] {
            assert_has(&project.refused(&args), &["--state", "--accept-changes"]);
        }
        project.ok(&with(&["-f", "dev.yaml", "--state", "dev"]));
        let of_dev = project.read("out/w1/etc/kubernetes/ssl/ca.pem");
        project.ok(&with(&["-f", "prod.yaml"]));
        assert_ne!(project.read("out/w1/etc/kubernetes/ssl/ca.pem"), of_dev);

        project.write("renamed.yaml", spec("v1.34.3", "cluster: {name: live}"));
        project.ok(&with(&["-f", "renamed.yaml", "--accept-changes"]));
        project.ok(&with(&["-f", "renamed.yaml", "--strict"]));
    }
}

/// Runs nodebake with its clock moved.
fn at(project: &Project, offset: &str, args: &[&str]) {
    let nodebake = project.command(args);
    let mut faketime = Command::new("faketime");
    faketime
        .args(["-f", offset])
        .arg(nodebake.get_program())
        .args(args);
    faketime
        .current_dir(project.root())
        .env("NODEBAKE_OFFLINE", "true")
        .succeeds();
}

#[test(needs = [Tool("faketime")])]
fn certificates_near_their_end_are_issued_anew_and_verify_reports_them() {
    let project = project("v1.34.3", "");
    at(&project, "-8758h", &RENDER);
    let verify = [
        "verify",
        "--no-spec",
        "--strict",
        "--skip=kubelet-service,kubelet-flags,version-skew",
        "--json",
        "out/w1",
    ];
    let status = || {
        let result: Value = serde_json::from_str(&project.run(&verify).stdout).unwrap();
        let mut checks = result["checks"].as_array().unwrap().iter();
        checks
            .find(|check| check["name"] == "certificate-ends")
            .unwrap()["status"]
            .clone()
    };
    assert_eq!(status(), "failed");
    let outcome = project.run(&[&RENDER[..], &["--read-only-state"]].concat());
    assert_has(
        &outcome.stderr,
        &["warning: the certificate", "due for renewal"],
    );
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    assert_eq!(status(), "passed");
}

#[test(needs = [Tool("faketime")])]
fn what_was_made_while_the_clock_was_ahead_reaches_no_node() {
    let project = project("v1.34.3", "");
    at(&project, "+1y", &["certs", "issue"]);
    assert_has(&project.refused(&RENDER), &["is not valid until", "clock"]);

    let project = rendered("");
    at(&project, "+1y", &["certs", "renew"]);
    let ahead = project.read(STATE);
    project.ok(&RENDER);
    assert!(
        !ahead.contains(
            project
                .read("out/w1/etc/kubernetes/ssl/kubelet-server.pem")
                .lines()
                .nth(2)
                .unwrap()
        )
    );
}

#[test]
fn a_generic_pool_leaves_the_check_of_kubelets_on_and_says_what_logs_need() {
    let project = project("v1.34.3", "  pool: {}");
    let outcome = project.run(&[&RENDER[..], &["--strict"]].concat());
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(
        &outcome.stderr,
        &[
            "note: pool holds no serving certificate",
            "kubectl certificate approve",
        ],
    );
    let flags = command(&project, "cp1", "kube-apiserver").join(" ");
    assert_has(
        &flags,
        &["--kubelet-certificate-authority=/etc/kubernetes/ssl/ca.pem"],
    );
    assert_eq!(
        config(&project, "pool", "kubelet-config.yaml")["serverTLSBootstrap"],
        true
    );
}

#[test]
#[rustfmt::skip]
fn no_serving_certificate_lets_a_worker_pose_as_another() {
    assert_refused(&[
        ("v1.34.3", "  kubernetes: {address: 10.77.0.22}", "pose as the API server, at kubernetes"),
        ("v1.34.3", "  localhost: {address: 10.77.0.22}", "pose as the API server"),
        ("v1.34.3", "cluster: {endpoint: '10.77.0.21:6443'}", "pose as the API server, at 10.77.0.21"),
        ("v1.34.3", "  10.77.0.21: {address: 10.77.0.22}", "pose as the node w1"),
    ]);
    assert_warned(&[
        ("v1.34.3", "pki: {certificates: {web: {sans: ['*.default.svc']}}}", "pose as the API server"),
        ("v1.34.3", "pki: {certificates: {web: {sans: [10.77.0.11]}}}", "pose as the node cp1"),
    ]);
}

#[test(needs = [Tool("strace")])]
fn a_run_that_is_killed_while_it_replaces_a_folder_leaves_it_marked() {
    let project = rendered("");
    // strace kills nodebake just before it swaps the second output into place.
    let mut strace = Command::new("strace");
    strace.args([
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "inject=renameat2:signal=KILL:when=2",
    ]);
    strace
        .arg(project.command(&[]).get_program())
        .args(RENDER)
        .args(["--set", "defaults.labels.new=a"]);
    assert_ne!(strace.current_dir(project.root()).outcome().code, Some(0));
    let is_new = |node| {
        project
            .read(&format!("out/{node}/etc/kubernetes/kubelet.env"))
            .contains("new=a")
    };
    assert!(is_new("cp1") && !is_new("w1"));
    assert_has(&project.read("out/UNFINISHED.txt"), &["\ncp1\nw1\n"]);

    let outcome = project.run(&["verify", "--no-spec", "out/cp1"]);
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["did not finish", "UNFINISHED.txt"]);
    let part = project.run(&[&RENDER[..], &["--limit", "cp1"]].concat());
    assert_has(
        &part.stderr,
        &["warning: out/UNFINISHED.txt", "1 of the outputs"],
    );
    assert_has(&render(&project).stderr, &["left out unfinished"]);
    assert!(!project.path("out/UNFINISHED.txt").exists());
}
