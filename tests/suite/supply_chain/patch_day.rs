//! `outdated` and `fetch --update`, against servers on loopback.

use serde_json::{Value, json};

use super::{item, words};
use crate::fetch::content::{ServedImage, digest, program, sha256};
use crate::fetch::server::{Fault, Response};
use crate::fetch::site::{KUBELET_URL, PAUSE, PLATFORMS, Upstreams, assert_says, kubelet};
use crate::support::Run;

const PAUSE_TAGS: &str = "/v2/registry.k8s.io/pause/tags/list";

fn tags(names: &[&str]) -> String {
    json!({"tags": names}).to_string()
}

/// A site with a base and a lock file, whose servers have nothing newer.
fn up_to_date() -> Upstreams {
    let mut site = Upstreams::new();
    let listed = tags(&["3.9", "3.10", "3.10.1", "3.10.7-rc", "3.11", "latest"]);
    site.mirror.put(PAUSE_TAGS, listed);
    site.mirror.put("/latest/base.raw", "January");
    site.mirror.put("/latest/SHA256SUMS", sha256("January"));
    let base = format!("{}/latest/base.raw", site.mirror.server.url());
    site.set("base url", json!(base));
    site.ok(&["fetch"]);
    site
}

fn publish_kubernetes(site: &Upstreams, version: &str) {
    let kubelet = program(version, "linux/amd64");
    (site.mirror).kubernetes(version, "linux/amd64", "kubelet", &kubelet);
    let name = format!("registry.k8s.io/kube-proxy:v{version}");
    (site.mirror).image(&name, &ServedImage::multi_platform(&name, &PLATFORMS));
}

#[test]
fn outdated_lists_newer_patches_and_changes_nothing() {
    let mut site = up_to_date();
    assert_eq!(site.ok(&words("outdated --exit-code")), "");
    let lock = site.project.read("nodebake.lock");

    for version in ["1.34.4", "1.34.6", "1.35.0"] {
        publish_kubernetes(&site, version);
    }
    site.set("artifacts versions runc", json!("1.3.3"));
    site.mirror.runc("1.3.4", &[("amd64", b"runc".to_vec())]);
    site.mirror.put("/latest/SHA256SUMS", sha256("February"));
    site.mirror.put(PAUSE_TAGS, tags(&["3.10.10", "3.10.2"]));
    let next = format!("<{PAUSE_TAGS}?last=3.10.1>; rel=\"next\"");
    let first_page = Response::ok(tags(&["3.10.1"])).with("Link", next);
    (site.mirror.server).fail(PAUSE_TAGS, Fault::Answer(first_page));

    let listed: Value = serde_json::from_str(&site.ok(&words("outdated --json"))).unwrap();
    let checked = &listed["checked"];
    assert_eq!(
        *item(checked, "name", "kubernetes"),
        json!({"kind": "release", "name": "kubernetes", "current": "v1.34.3", "status": "outdated",
            "latest": "v1.34.6", "remedy": "set kubernetes.version"})
    );
    assert_eq!(item(checked, "name", "runc")["latest"], "v1.3.4");
    assert_eq!(item(checked, "kind", "image")["latest"], "3.10.10");
    assert_eq!(item(checked, "kind", "base")["latest"], digest("February"));

    site.mirror.put(PAUSE_TAGS, tags(&["3.10.1"]));
    let moved = ServedImage::multi_platform("moved", &PLATFORMS);
    site.mirror.image(PAUSE, &moved);
    let outcome = site.command(&words("outdated --exit-code")).outcome();
    assert_eq!(outcome.code, Some(1), "{outcome}");
    let new_digest = &digest(moved.root())[..19];
    assert_says(&outcome.stdout, &["v1.34.6", PAUSE, new_digest]);
    assert_eq!(site.project.read("nodebake.lock"), lock);
}

#[test]
fn outdated_never_takes_no_answer_for_nothing_newer() {
    let site = up_to_date();
    let denied = Fault::Answer(Response::status(401));
    site.mirror.server.fail(PAUSE_TAGS, denied);
    let url = site.mirror.server.url();
    let wrong = format!("outdated --set artifacts.mirrors.kubernetes={url}/typo");
    assert_says(
        &site.exits(1, &words(&wrong)),
        &["could not be checked", "/typo/v1.34.3/", "listing its tags"],
    );
    let asked = site.mirror.server.requests("").len();
    let stderr = site.exits(2, &words("outdated --offline"));
    assert_says(&stderr, &["needs the network"]);
    assert_eq!(site.mirror.server.requests("").len(), asked);
    let fork = words("outdated --set kubernetes.version=v1.34.3-acme.1");
    assert_says(&site.exits(0, &fork), &["v1.34.3-acme.1 is not checked"]);
}

#[test]
fn an_update_says_what_moved_and_what_went() {
    let site = up_to_date();
    let update = words("fetch --update");
    assert_says(&site.exits(0, &update), &["nothing changed in"]);
    publish_kubernetes(&site, "1.34.4");
    let newer = "fetch --update --set kubernetes.version=v1.34.4 --set base=null";
    assert_says(
        &site.exits(0, &words(newer)),
        &[
            "moved https://dl.k8s.io/release/v*/bin/linux/amd64/kubelet: v1.34.3 -> v1.34.4",
            "moved registry.k8s.io/kube-proxy: v1.34.3@sha256:",
            &format!("dropped {}/latest/base.raw", site.mirror.server.url()),
        ],
    );
    let back: Value = serde_json::from_str(&site.ok(&words("fetch --update --json"))).unwrap();
    let changes = back["updated"][0]["changes"].as_array().unwrap();
    assert_eq!(changes.len(), 3, "{changes:?}");
    assert_eq!(changes[0]["from"], json!([]));
    assert_eq!(changes[0]["to"], json!([digest("January")]));
}

#[test]
fn an_update_refuses_a_released_file_whose_bytes_changed() {
    let site = Upstreams::new();
    site.ok(&["fetch"]);
    let lock = site.project.read("nodebake.lock");
    let swapped = program("swapped", "linux/amd64");
    (site.mirror).kubernetes("1.34.3", "linux/amd64", "kubelet", &swapped);
    assert_says(
        &site.exits(1, &words("fetch --update -o bundle.tar")),
        &[KUBELET_URL, "never changes", &digest(&swapped)],
    );
    assert_eq!(site.project.read("nodebake.lock"), lock);
    assert!(!site.project.path("bundle.tar").exists());
    let offline = site.ok(&words("fetch --offline --lock other.lock"));
    assert_says(&offline, &[&digest(kubelet())]);

    let others = lock.lines().filter(|line| !line.contains(KUBELET_URL));
    let without: String = others.map(|line| format!("{line}\n")).collect();
    site.project.write("nodebake.lock", without);
    assert_says(&site.ok(&words("fetch --update")), &[&digest(&swapped)]);
}

#[test]
fn no_bundle_is_written_if_a_cluster_fails() {
    let site = Upstreams::new();
    let missing = "artifacts: {pull: [registry.k8s.io/missing:1]}";
    for (name, more) in [("good", ""), ("bad", missing)] {
        let spec = format!("extends: nodebake.yaml\ncluster: {{name: {name}}}\n{more}");
        site.project.write(&format!("{name}.yaml"), spec);
    }
    site.project.write("all.tar", "the last bundle");
    let fetch = words("fetch -o all.tar --force --each good.yaml bad.yaml");
    assert_says(&site.exits(1, &fetch), &["all.tar is not written"]);
    assert_eq!(site.project.read("all.tar"), "the last bundle");
}
