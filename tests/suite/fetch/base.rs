//! These tests download the base image from the URL in the spec.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha512};

use super::content::digest;
use super::server::{Fault, Response};
use super::site::{Upstreams, assert_says};
use crate::support::lab;

#[test]
fn the_base_is_checked_against_a_stated_or_listed_checksum() {
    let mut site = Upstreams::new();
    let url = site.mirror.server.url();
    let disk = b"a disk image";
    let sha512 = hex::encode(Sha512::digest(disk));
    site.mirror.put("/cloud.qcow2", disk);
    site.mirror.put(
        "/SHA512SUMS",
        format!("{}  other.qcow2\n{sha512}  cloud.qcow2\n", "0".repeat(128)),
    );
    site.set(
        "base url",
        json!(format!("{url}/cloud.qcow2?signature=hunter2")),
    );
    site.set("base checksum", json!(digest("another")));
    site.mirror.server.fail(
        "hunter2",
        Fault::Answer(Response::status(503).with("Retry-After", 0)),
    );
    let stderr = site.exits(1, &["fetch"]);
    assert!(
        stderr.contains("base.checksum") && !stderr.contains("hunter2"),
        "{stderr}"
    );

    site.set("base checksum", json!(format!("{url}/SHA512SUMS")));
    site.ok(&["fetch", "-o", "bundle.tar"]);
    assert_says(
        &site.project.read("nodebake.lock"),
        &[&format!("/cloud.qcow2\" = \"sha512:{sha512}\"")],
    );
    site.clear_cache();
    site.ok(&["fetch", "--bundle", "bundle.tar"]);
    assert!(site.holds(".cache", disk));

    site.set("base checksum", json!(digest(disk).to_uppercase()));
    site.exits(2, &["fetch", "--locked"]);
    assert_says(&site.ok(&["fetch"]), &[&digest(disk)]);
    for (key, value) in [("checksum", "md5:0123"), ("url", "ftp://a.example/b")] {
        assert_says(
            &site.exits(2, &["spec", "--set", &format!("base.{key}={value}")]),
            &[&format!("base.{key}")],
        );
    }
    let spec = site.project.read("nodebake.yaml");
    let with_login = site
        .project
        .write("login.yaml", spec.replace("http://", "http://me:hunter2@"));
    let stderr = site.exits(2, &["spec", "-f", with_login.to_str().unwrap()]);
    assert!(
        stderr.contains("password") && !stderr.contains("hunter2"),
        "{stderr}"
    );
}

#[test(needs = [Lab("base")])]
fn bake_starts_from_the_specs_base() {
    let mut site = Upstreams::new();
    assert_says(
        &site.exits(2, &["bake", "-o", "node.qcow2"]),
        &["--base", "base.url"],
    );
    let disk = fs::read(lab::base("qcow2")).unwrap();
    site.set(
        "base",
        json!({"url": format!("{}/base", site.mirror.server.url()), "checksum": digest(&disk)}),
    );
    site.mirror.put("/base", disk);
    site.ok(&[
        "bake",
        "-o",
        "node.qcow2",
        "--engine",
        "direct",
        "--no-provenance",
    ]);

    // The lock file is enough for `verify`. The mirror's kubelet holds no version, so two checks
    // are skipped.
    for is_cached in [true, false] {
        let report = site.ok(&[
            "verify",
            "node.qcow2",
            "--skip",
            "kubelet-flags,version-skew",
        ]);
        let spec = if is_cached {
            "ok   spec"
        } else {
            "part spec: 2 not compared"
        };
        assert_says(&report, &[spec, "ok   record", "ok   pause-image"]);
        if is_cached {
            site.clear_cache();
        }
    }
    assert_eq!(site.mirror.server.requests("/kubelet").len(), 1);
}

#[test]
fn a_url_that_only_a_browser_would_take_is_refused_without_being_quoted() {
    let site = Upstreams::new();
    for (url, cause) in [
        ("http://me:hunter2@127.0.0.1/b", "user name or password"),
        ("http://hunter2@127.0.0.1/b", "user name or password"),
        ("http://127.0.0.1/a hunter2", "not a URL"),
        ("http://127.0.0.1\\hunter2", "not a URL"),
        ("http:127.0.0.1/hunter2", "not a URL"),
        ("http:///127.0.0.1/hunter2", "not a URL"),
    ] {
        let setting = format!("artifacts.mirrors.runc={url}");
        let stderr = site.exits(2, &["spec", "--set", &setting]);
        assert!(
            stderr.contains(cause) && !stderr.contains("hunter2"),
            "{url}: {stderr}"
        );
    }
}

#[test]
fn a_base_that_cannot_be_read_is_refused_before_any_download_or_certificate() {
    let site = Upstreams::new();
    site.project.write("notes.raw", "no disk");
    for base in ["missing.qcow2", "notes.raw"] {
        let stderr = site.exits(2, &["bake", "--base", base, "-o", "out/w1.raw"]);
        assert_says(&stderr, &[base]);
        assert!(site.mirror.server.requests("").is_empty());
        for name in [".nodebake", "nodebake.lock", "out"] {
            assert!(!site.project.path(name).exists(), "{name}");
        }
    }
}
