//! These tests run `verify` on a machine that has downloaded nothing.

use std::fs;

use serde_json::{Value, json};

use super::site::{Upstreams, assert_says, kubelet};
use crate::support::Run;

const KUBELET: &str = "/usr/local/bin/kubelet";

/// The rows of the checks `spec` and `record`, which must not depend on the working directory.
fn verify(site: &Upstreams) -> [Value; 2] {
    let [spec, image] = ["nodebake.yaml", "image"].map(|name| site.project.path(name));
    let run = |dir: &str| {
        let mut command = site.command(&[
            "verify",
            "--json",
            "--skip",
            "kubelet-flags,version-skew",
            "-f",
        ]);
        command
            .args([&spec, &image])
            .current_dir(site.project.path(dir));
        let outcome = command.outcome();
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(outcome.code == Some(0), report["passed"]);
        report
    };
    // A file that merely has the program's name must not be taken for it.
    site.project.write("elsewhere/kubelet", "");
    let report = run(".");
    assert_eq!(report, run("elsewhere"));
    [0, 1].map(|row| report["checks"][row].clone())
}

fn is_listed(row: &Value, list: &str) -> bool {
    row[list]
        .as_array()
        .unwrap()
        .iter()
        .any(|item| item["subject"] == KUBELET)
}

#[test]
fn an_altered_kubelet_is_found_by_the_record_or_the_lock_file_and_never_passes() {
    let site = Upstreams::new();
    site.ok(&["render", "-o", "image"]);
    site.clear_cache();
    let requests = site.mirror.server.requests("").len();
    let [spec, record] = verify(&site);
    assert_eq!(
        [&spec["status"], &record["status"]],
        ["incomplete", "passed"]
    );
    assert!(!is_listed(&spec, "notCompared"), "{spec}");

    let mut altered = kubelet();
    altered[1000] ^= 1;
    site.project.write(&format!("image{KUBELET}"), altered);
    let [spec, record] = verify(&site);
    assert!(is_listed(&spec, "findings") && is_listed(&record, "findings"));

    fs::remove_file(site.project.path("nodebake.lock")).unwrap();
    let [spec, record] = verify(&site);
    assert!(is_listed(&spec, "notCompared") && is_listed(&record, "findings"));

    fs::remove_file(site.project.path("image/etc/nodebake/record.json")).unwrap();
    let [spec, record] = verify(&site);
    assert_eq!(
        [&spec["status"], &record["status"]],
        ["incomplete", "skipped"]
    );
    assert!(is_listed(&spec, "notCompared"));

    fs::remove_file(site.project.path(&format!("image{KUBELET}"))).unwrap();
    assert!(is_listed(&verify(&site)[0], "findings"));
    assert_eq!(site.mirror.server.requests("").len(), requests);
}

#[test]
fn a_failed_download_leaves_no_new_state() {
    let mut site = Upstreams::new();
    site.set("kubernetes version", json!("v1.34.99"));
    assert_says(&site.exits(1, &["render", "-o", "image"]), &["404"]);
    assert!(!site.project.path(".nodebake").exists());
}
