//! These tests use servers, proxies and images that are unusual but valid.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::content::{ServedImage, digest, gzip, members, sha256};
use super::server::{Fault, Response};
use super::site::{KUBELET, KUBELET_URL, Upstreams, assert_says, kubelet};
use crate::support::Run;

const FETCH: [&str; 3] = ["fetch", KUBELET[0], KUBELET[1]];

#[test]
fn a_relative_location_is_followed_as_rfc_3986_says() {
    for (location, asked) in [
        ("?sig=1", "/amd64/kubelet?sig=1"),
        ("../k", "/linux/k"),
        ("./k", "/amd64/k"),
    ] {
        let site = Upstreams::new();
        let server = &site.mirror.server;
        server.fail(
            "kubelet",
            Fault::Answer(Response::status(302).with("Location", location)),
        );
        server.fail(asked, Fault::Answer(Response::ok(kubelet())));
        site.ok(&FETCH);
        assert_eq!(server.requests(asked).len(), 1, "{location}");
    }
}

#[test]
fn only_the_tries_that_gain_nothing_count() {
    let site = Upstreams::new();
    (0..6).for_each(|_| site.mirror.server.fail("kubelet", Fault::Cut));
    site.ok(&FETCH);
    assert!(site.holds(".cache", &kubelet()));
}

/// The server never goes on, so only the signal can end the wait. A timeout would be retried.
#[test(needs = [Tool("kill")])]
fn ctrl_c_ends_a_stalled_download() {
    for stalled in ["kubelet", "kubelet.sha256"] {
        let site = Upstreams::new();
        site.mirror.server.fail(stalled, Fault::Stall);
        let child = site.command(&FETCH).stderr(Stdio::piped()).spawn().unwrap();
        while site.mirror.server.requests(stalled).is_empty() {
            std::thread::sleep(Duration::from_millis(20));
        }
        Command::new("kill")
            .args(["-INT", &child.id().to_string()])
            .succeeds();
        let said = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(
            said.contains("cancelled") && !said.contains("download was interrupted"),
            "{said}"
        );
    }
}

#[test]
fn a_dead_proxy_and_an_unasked_encoding_are_named() {
    let mut site = Upstreams::new();
    let packed = Response::ok(gzip(&kubelet(), 1)).with("Content-Encoding", "gzip");
    site.mirror.server.fail("kubelet", Fault::Answer(packed));
    assert_says(
        &site.exits(1, &FETCH),
        &["`Content-Encoding: gzip`, which was not asked for"],
    );
    // A `Content-Encoding` header does no harm if the body is the file itself.
    let labelled = Response::ok(kubelet()).with("Content-Encoding", "gzip");
    site.mirror.server.fail("kubelet", Fault::Answer(labelled));
    site.ok(&FETCH);

    site.clear_cache();
    site.set(
        "artifacts mirrors kubernetes",
        json!("http://mirror.invalid"),
    );
    let dead = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let outcome = site
        .command(&FETCH)
        .env("http_proxy", format!("http://me:hunter2@{dead}"))
        .outcome();
    assert_says(&outcome.stderr, &[&format!("through the proxy {dead}")]);
    assert!(!outcome.stderr.contains("hunter2"));
}

#[test]
fn progress_names_the_mirror() {
    let site = Upstreams::new();
    let said = site.exits(0, &["fetch"]);
    let mirror = site.mirror.server.url();
    let lines: Vec<_> = said
        .lines()
        .filter(|line| line.contains("Downloading"))
        .collect();
    assert!(
        lines.len() == 3 && lines.iter().all(|line| line.contains(&mirror)),
        "{said}"
    );
    assert!(!said.contains(KUBELET_URL), "{said}");
}

#[test]
fn checksums_are_read_as_openssl_and_a_pipe_write_them() {
    let sum = sha256(kubelet());
    for list in [format!("SHA256(kubelet)= {sum}\n"), format!("{sum}  -\n")] {
        let site = Upstreams::new();
        site.mirror
            .server
            .fail("kubelet.sha256", Fault::Answer(Response::ok(list)));
        site.ok(&FETCH);
        assert_eq!(site.mirror.server.requests("/kubelet").len(), 1);
    }
}

/// An index whose only entry has `platform`, for an image whose configuration says `built`.
fn listed_as(built: &str, platform: Value) -> ServedImage {
    let mut image = ServedImage::multi_platform("app", &[built]);
    image.manifests.last_mut().unwrap()["manifests"][0]["platform"] = platform;
    image
}

#[test]
fn the_entry_in_an_index_decides_the_platform() {
    let name = "registry.k8s.io/app:1";
    for (node, built, platform) in [
        (
            json!({"arch": "arm64"}),
            "linux/amd64",
            json!({"os": "linux", "architecture": "arm64"}),
        ),
        (
            json!({"os": "windows"}),
            "windows/amd64",
            json!({"os": "windows", "architecture": "amd64", "os.version": "10.0.20348.1"}),
        ),
    ] {
        let mut site = Upstreams::new();
        site.mirror.image(name, &listed_as(built, platform.clone()));
        site.set("artifacts images", json!([]));
        site.set("artifacts pull", json!([name]));
        site.set("artifacts windows/amd64 pull", json!([name]));
        site.set("nodes w1", node);
        site.ok(&["render", "-o", "out", "--tags", "images,windows-images"]);
        let index: Value =
            serde_json::from_slice(&members(&site.find("out", "app-1"))["index.json"]).unwrap();
        assert_eq!(index["manifests"][0]["platform"], platform);
    }
}

#[test]
fn one_setting_locks_and_preloads_the_images_of_add_ons() {
    let mut site = Upstreams::new();
    let name = "registry.k8s.io/cni:1";
    let image = ServedImage::multi_platform("cni", &["linux/amd64"]);
    site.mirror.image(name, &image);
    site.project
        .write("cni.yaml", crate::silent::addons::running(name));
    site.set("cluster addons", json!(["cni.yaml"]));
    site.set("artifacts download", json!(["addons"]));
    site.ok(&["render", "-o", "out", "--strict"]);
    site.find("out/var/lib/nodebake/images", "cni-1");
    assert_says(
        &site.project.read("nodebake.lock"),
        &[&format!("\"{name}\" = \"{}\"", digest(image.root()))],
    );
    assert!(!site.project.path("out/etc/kubernetes/first-boot").exists());
}
