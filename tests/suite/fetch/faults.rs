//! These tests cover failing servers, shared and damaged caches, proxies, and hostile archives.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use super::content::{digest, gzip, header, program, sha256, tar};
use super::server::{Fault, Response};
use super::site::{KUBELET, KUBELET_URL, Upstreams, assert_says, kubelet};
use crate::support::Run;

const FETCH: [&str; 3] = ["fetch", KUBELET[0], KUBELET[1]];

fn busy(status: u16, retry_after: &str) -> Fault {
    Fault::Answer(Response::status(status).with("Retry-After", retry_after))
}

#[test]
fn busy_and_failing_servers_are_asked_again() {
    let site = Upstreams::new();
    let server = &site.mirror.server;
    server.fail("kubelet.sha256", Fault::Answer(Response::status(500)));
    server.fail("kubelet.sha256", Fault::Cut);
    server.fail("kubelet", busy(429, "1"));
    server.fail("kubelet", busy(503, "Wed, 21 Oct 2015 07:28:00 GMT"));
    assert_says(
        &site.exits(0, &FETCH),
        &[
            "500 Internal Server Error; trying again in 500ms",
            "); trying again in 1s",
            "429 Too Many Requests; trying again in 1s",
            "Unavailable; trying again in 0s",
        ],
    );
    assert!(site.holds(".cache", &kubelet()));
}

#[test]
fn retries_end_and_a_missing_file_or_long_wait_gets_none() {
    let site = Upstreams::new();
    let server = &site.mirror.server;
    (0..5).for_each(|_| server.fail("kubelet", busy(500, "0")));
    assert_says(
        &site.exits(1, &FETCH),
        &[KUBELET_URL, "500", "after 5 tries"],
    );
    server.fail("kubelet", busy(429, "21600"));
    assert_says(&site.exits(1, &FETCH), &["a wait of 6h"]);
    assert_eq!(server.requests("kubelet").len(), 6);

    let absent = [&FETCH[..], &["--set", "kubernetes.version=v1.34.99"]].concat();
    assert_says(
        &site.exits(1, &absent),
        &["404", "check that this release exists"],
    );
    assert_eq!(
        server.requests("99/bin/linux/amd64/kubelet.sha256").len(),
        1
    );
    assert!(!site.project.path("nodebake.lock").exists());
}

#[test]
fn a_cut_download_resumes_or_starts_again() {
    for second in [None, Some(Fault::IgnoreRange)] {
        let site = Upstreams::new();
        let server = &site.mirror.server;
        server.fail("kubelet", Fault::Cut);
        second
            .into_iter()
            .for_each(|fault| server.fail("kubelet", fault));
        assert_says(&site.exits(0, &FETCH), &["download was interrupted"]);
        let ranges: Vec<_> = server
            .requests("kubelet")
            .iter()
            .map(|request| request.headers.get("range").cloned())
            .collect();
        assert_eq!(
            ranges,
            [None, Some(format!("bytes={}-", kubelet().len() / 2))]
        );
        assert!(site.holds(".cache", &kubelet()));
    }
}

#[test]
fn a_download_that_fails_or_is_killed_leaves_no_half_file() {
    let site = Upstreams::new();
    let server = &site.mirror.server;
    server.fail("kubelet", Fault::Cut);
    server.fail("kubelet", Fault::Answer(Response::status(404)));
    site.exits(1, &FETCH);
    let half = &kubelet()[..kubelet().len() / 2];
    assert!(site.files(".cache/v1/blobs").is_empty() && !site.holds(".cache", half));

    server.fail("kubelet", Fault::Stall);
    let mut child = site.command(&FETCH).stderr(Stdio::null()).spawn().unwrap();
    while !site.holds(".cache", half) {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(site.files(".cache/v1/blobs").is_empty());
    site.ok(&FETCH);
    assert!(site.holds(".cache", &kubelet()) && !site.holds(".cache", half));
}

#[test]
fn a_wrong_digest_is_an_error_and_is_never_cached() {
    let site = Upstreams::new();
    site.mirror.server.fail("kubelet", Fault::Corrupt);
    let stderr = site.exits(1, &["render", "-o", "out", KUBELET[0], KUBELET[1]]);
    assert_says(
        &stderr,
        &[KUBELET_URL, &digest(kubelet()), "published checksum"],
    );
    assert!(
        site.files(".cache")
            .iter()
            .all(|file| file.metadata().unwrap().len() == 0)
    );
    assert!(!site.project.path("nodebake.lock").exists() && !site.project.path("out").exists());

    site.mirror.server.fail(
        "kubelet.sha256",
        Fault::Answer(Response::ok("<html>Log in</html>")),
    );
    assert_says(&site.exits(1, &FETCH), &["holds no checksum for kubelet"]);
}

#[test]
fn damage_to_the_cache_is_noticed_and_mended() {
    let site = Upstreams::new();
    site.ok(&["render", "-o", "first.tar"]);
    for file in [
        site.files(".cache/v1/images"),
        vec![site.find(".cache/v1/blobs", &sha256(kubelet()))],
    ]
    .concat()
    {
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        fs::write(&file, program("other", "linux/amd64")).unwrap();
    }
    assert_says(
        &site.exits(2, &["render", "-o", "out", "--offline"]),
        &[KUBELET_URL],
    );
    site.ok(&["render", "-o", "second.tar"]);
    let read = |name| fs::read(site.project.path(name)).unwrap();
    assert!(read("first.tar") == read("second.tar"));
}

#[test]
fn processes_that_share_a_cache_download_each_file_once() {
    let site = Upstreams::new();
    // The first process to ask is kept waiting, so that the others arrive meanwhile.
    site.mirror.server.fail("kubelet", busy(429, "1"));
    std::thread::scope(|scope| {
        for args in [
            &["fetch"][..],
            &FETCH,
            &["fetch", "--tags", "images"],
            &["fetch"],
        ] {
            scope.spawn(|| site.ok(args));
        }
    });
    assert_eq!(site.mirror.server.requests("kubelet").len(), 2);
    site.ok(&["render", "-o", "out", "--locked", "--offline"]);
}

#[test]
fn downloads_run_side_by_side() {
    let site = Upstreams::new();
    site.mirror.server.fail("kubelet", Fault::Stall);
    let mut child = site
        .command(&["fetch"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while site.files(".cache/v1/images").len() < 2 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    let has_kubelet = site.holds(".cache/v1/blobs", &kubelet());
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(!has_kubelet);
}

#[test]
fn a_proxy_carries_downloads_and_its_password_is_never_shown() {
    let mut site = Upstreams::new();
    let proxy = format!("http://me:hunter2@{}", site.mirror.server.address);
    site.command(&FETCH).env("http_proxy", &proxy).succeeds();
    assert!(
        site.mirror
            .server
            .requests("")
            .iter()
            .all(|request| request.method == "GET")
    );

    // nodebake connects only to the proxy, so the mirror's name need not resolve.
    site.clear_cache();
    site.set(
        "artifacts mirrors kubernetes",
        json!("http://mirror.invalid/kubernetes"),
    );
    let outcome = site.command(&FETCH).env("HTTP_PROXY", &proxy).outcome();
    assert!(
        outcome.code == Some(0) && !outcome.stderr.contains("hunter2"),
        "{outcome}"
    );
    let tunnel = &site.mirror.server.requests("mirror.invalid:80")[0];
    assert_eq!(
        tunnel.headers["proxy-authorization"],
        "Basic bWU6aHVudGVyMg=="
    );

    site.clear_cache();
    let outcome = site
        .command(&FETCH)
        .env("http_proxy", "http://me:hunter2@a b")
        .outcome();
    assert!(
        outcome.code == Some(2) && !outcome.stderr.contains("hunter2"),
        "{outcome}"
    );
}

#[test]
fn a_release_archive_cannot_reach_outside_or_expand_without_bound() {
    let mut site = Upstreams::new();
    site.set("nodes w1 containerd install", json!(true));
    super::needs::stock_runtime(&site.mirror, "linux/amd64");
    let crictl = || program("crictl", "linux/amd64");
    let outside = site.project.write("outside", crictl());
    let mut link = header("crictl", 0);
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_link_name(&outside).unwrap();
    link.set_cksum();
    for (archive, cause) in [
        (
            gzip(&tar(&[("../../../../../escaped", crictl())]), 1),
            "leads outside",
        ),
        (
            gzip(&tar(&[(outside.to_str().unwrap(), vec![])]), 1),
            "leads outside",
        ),
        (gzip(link.as_bytes(), 1), "holds no `crictl`"),
        (
            gzip(&tar(&[("crictl", vec![0; 2 << 20])]), 6),
            "expands to more than",
        ),
        (
            gzip(&tar(&[("crictl", crictl())])[..600], 1),
            "is truncated",
        ),
        (b"<html>".to_vec(), "not a complete .tar.gz"),
    ] {
        let _ = fs::remove_file(site.project.path("nodebake.lock"));
        site.mirror
            .crictl_archive("1.34.0", "linux/amd64", &archive);
        assert_says(
            &site.exits(1, &["render", "-o", "out"]),
            &["crictl-v1.34.0", cause],
        );
    }
    assert_eq!(fs::read(outside).unwrap(), crictl());
    assert!(!site.files("").iter().any(|file| file.ends_with("escaped")));
}
