//! These tests cover the lock file, `--locked`, `--offline` and bundles.

use std::fs;

use serde_json::{Value, json};

use super::content::{ServedImage, digest, members, program, sha256, tar};
use super::site::{KUBELET, KUBELET_URL, PAUSE, PLATFORMS, Upstreams, assert_says, kubelet};
use crate::support::Run;

#[test]
fn the_lock_holds_a_moved_tag_until_it_is_updated() {
    let site = Upstreams::new();
    let old = digest(ServedImage::multi_platform(PAUSE, &PLATFORMS).root());
    assert_says(
        &site.ok(&["fetch"]),
        &[&format!("{old}  {PAUSE} for linux/amd64")],
    );
    let lock = site.project.read("nodebake.lock");
    assert_says(
        &lock,
        &[
            &old,
            &format!("\"{KUBELET_URL}\" = \"{}\"", digest(kubelet())),
        ],
    );
    assert!(!lock.contains("127.0.0.1"), "{lock}");

    let moved = ServedImage::multi_platform("moved", &PLATFORMS);
    site.mirror.image(PAUSE, &moved);
    site.clear_cache();
    assert_says(&site.ok(&["fetch", "--locked"]), &[&old]);
    assert_eq!(site.project.read("nodebake.lock"), lock);

    site.project.write(
        "nodebake.lock",
        format!("{lock}\"a.example/unused:1\" = \"{old}\"\n"),
    );
    let listed: Value = serde_json::from_str(&site.ok(&["fetch", "--update", "--json"])).unwrap();
    let new = digest(moved.root());
    assert_eq!(
        listed["artifacts"][2],
        json!({"kind": "image", "name": PAUSE, "platform": "linux/amd64", "digest": new})
    );
    assert_eq!(site.project.read("nodebake.lock"), lock.replace(&old, &new));
}

#[test]
fn a_file_replaced_with_its_checksum_is_caught_by_the_lock() {
    let site = Upstreams::new();
    site.ok(&["fetch"]);
    site.clear_cache();
    site.mirror.kubernetes(
        "1.34.3",
        "linux/amd64",
        "kubelet",
        &program("swapped", "linux/amd64"),
    );
    assert_says(
        &site.exits(1, &["fetch"]),
        &[KUBELET_URL, "nodebake.lock records"],
    );
}

#[test]
fn locked_refuses_any_change_before_using_the_network() {
    let site = Upstreams::new();
    assert_says(
        &site.exits(2, &["render", "-o", "out", "--locked"]),
        &["--locked", KUBELET_URL, PAUSE],
    );
    assert!(site.mirror.server.requests("").is_empty());
    site.ok(&["fetch", KUBELET[0], KUBELET[1]]);
    let lock = site.project.read("nodebake.lock");
    let stderr = site.exits(2, &["fetch", "--locked"]);
    assert!(
        stderr.contains(PAUSE) && !stderr.contains(KUBELET_URL),
        "{stderr}"
    );
    assert_eq!(site.project.read("nodebake.lock"), lock);
}

#[test]
fn offline_names_all_that_is_missing_and_uses_what_is_cached() {
    let site = Upstreams::new();
    let stderr = site.exits(2, &["render", "-o", "out", "--offline"]);
    assert_says(
        &stderr,
        &[KUBELET_URL, PAUSE, "kube-proxy:v1.34.3 for linux/amd64"],
    );
    let outcome = site
        .command(&["fetch"])
        .env("NODEBAKE_OFFLINE", "1")
        .outcome();
    assert_eq!(outcome.code, Some(2), "{outcome}");
    assert!(site.mirror.server.requests("").is_empty() && !site.project.path(".nodebake").exists());

    site.ok(&["fetch"]);
    let lock = site.project.read("nodebake.lock");
    let asked = site.mirror.server.requests("").len();
    site.ok(&["render", "-o", "warm"]);
    fs::remove_file(site.project.path("nodebake.lock")).unwrap();
    site.ok(&["render", "-o", "out", "--offline"]);
    assert_eq!(site.project.read("nodebake.lock"), lock);
    assert_eq!(site.mirror.server.requests("").len(), asked);
}

#[test]
fn a_bundle_gives_the_same_bytes_with_the_servers_stopped() {
    let site = Upstreams::new();
    site.ok(&["fetch", "-o", "bundle.tar"]);
    site.ok(&["render", "-o", "online.tar"]);
    site.clear_cache();
    assert_says(&site.exits(2, &["fetch", "-o", "bundle.tar"]), &["--force"]);
    site.ok(&["fetch", "-o", "again.tar"]);
    site.clear_cache();
    let Upstreams {
        project, mirror, ..
    } = site;
    drop(mirror);
    let render = ["render", "--bundle", "bundle.tar", "-o", "offline.tar"];
    super::site::online(&project, &render)
        .arg("--locked")
        .succeeds();
    let read = |name| fs::read(project.path(name)).unwrap();
    assert!(read("bundle.tar") == read("again.tar") && read("online.tar") == read("offline.tar"));

    let stderr = project.refused(&[
        "fetch",
        "--bundle",
        "bundle.tar",
        "--set",
        "nodes.w1.arch=arm64",
    ]);
    assert_says(
        &stderr,
        &[
            "bundle.tar is missing these downloads",
            "linux/arm64/kubelet",
            "pause:3.10.1 for linux/arm64",
        ],
    );
}

#[test]
fn a_damaged_bundle_is_refused() {
    let site = Upstreams::new();
    site.ok(&["fetch", "-o", "bundle.tar", KUBELET[0], KUBELET[1]]);
    site.clear_cache();
    let whole = fs::read(site.project.path("bundle.tar")).unwrap();
    let mut flipped = whole.clone();
    flipped[4096] ^= 1;
    let index = members(&site.project.path("bundle.tar"))["bundle.toml"].clone();
    for (bytes, cause) in [
        (whole[..4096].to_vec(), "not a complete bundle"),
        (flipped, "its digest is"),
        (Vec::new(), "not a complete bundle"),
        (
            tar(&[("bundle.toml", index), ("../x", kubelet())]),
            "not a complete bundle",
        ),
        (
            tar(&[("bundle.toml", b"version = 4".to_vec())]),
            "upgrade nodebake",
        ),
    ] {
        site.project.write("bad.tar", bytes);
        assert_says(
            &site.exits(2, &["fetch", "--bundle", "bad.tar"]),
            &["bad.tar", cause],
        );
        assert!(site.files(".cache/v1/blobs").is_empty());
    }
}

#[test]
fn a_bad_lock_file_is_refused_with_its_line_and_a_resaved_one_is_read() {
    let site = Upstreams::new();
    site.ok(&["fetch"]);
    let lock = site.project.read("nodebake.lock");
    site.project.write(
        "nodebake.lock",
        format!("\u{feff}{}", lock.replace('\n', "\r\n")),
    );
    site.ok(&["fetch", "--locked"]);
    let lines_before = lock.lines().position(|line| line == "[files]").unwrap();
    let at_table = format!("nodebake.lock:{}:", lines_before + 1);
    let at_first_pin = format!("nodebake.lock:{}:", lines_before + 2);
    for (text, cause) in [
        (
            lock.replace("version = 3", "version = 4\nmore = true"),
            "upgrade nodebake",
        ),
        (lock.replace("[files]", "<<<<<<< HEAD"), &at_table),
        (lock.replace(&sha256(kubelet()), "../x"), &at_first_pin),
    ] {
        site.project.write("nodebake.lock", &text);
        assert_says(&site.exits(2, &["fetch"]), &[cause]);
        assert_eq!(site.project.read("nodebake.lock"), text);
    }
    site.ok(&["fetch", "--update"]);
    assert_eq!(site.project.read("nodebake.lock"), lock);
}

#[test]
fn the_lock_or_the_bundle_keeps_a_version_until_the_spec_or_an_update_moves_it() {
    const OLD_PAUSE: &str = "registry.k8s.io/pause:3.2.1";
    let site = Upstreams::new();
    site.mirror.image(
        OLD_PAUSE,
        &ServedImage::multi_platform(OLD_PAUSE, &PLATFORMS),
    );
    site.ok(&["fetch"]);
    let lock = site.project.read("nodebake.lock");
    let older = lock.replace("pause = \"3.10.1\"", "pause = \"3.2.1\"");
    site.project.write("nodebake.lock", older);
    assert_says(&site.ok(&["fetch", "-o", "bundle.tar"]), &[OLD_PAUSE]);
    let stated = format!("--set=kubernetes.images.pause={PAUSE}");
    assert!(!site.ok(&["fetch", "--locked", &stated]).contains(OLD_PAUSE));

    fs::remove_file(site.project.path("nodebake.lock")).unwrap();
    assert_says(&site.ok(&["fetch", "--bundle", "bundle.tar"]), &[OLD_PAUSE]);
    assert_says(&site.ok(&["fetch", "--locked"]), &[OLD_PAUSE]);
    site.ok(&["fetch", "--update"]);
    assert_eq!(site.project.read("nodebake.lock"), lock);
}
