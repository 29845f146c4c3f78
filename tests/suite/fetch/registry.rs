//! These tests pull images from the real registry.

use serde_json::json;

use super::content::{ServedImage, digest, members};
use super::real_registry::{Registry, auth};
use super::server::{Fault, Response};
use super::site::{Upstreams, assert_says};

pub const APP: &str = "registry.example.org/team/app:1.0";
const BUILDS: [&str; 5] = [
    "linux/amd64/v3",
    "linux/amd64",
    "linux/arm/v7",
    "linux/arm64/v8",
    "unknown/unknown",
];

/// A site that pulls only `APP`, with the image in its registry's storage.
pub fn site_with(image: &ServedImage) -> Upstreams {
    let mut site = Upstreams::new();
    site.set("artifacts images", json!([]));
    site.set("artifacts pull", json!([APP]));
    Registry::open(&site.project).push("team/app:1.0", image);
    site
}

pub fn use_registry(site: &mut Upstreams, url: &str) {
    site.set(
        "artifacts mirrors registries registry.example.org",
        json!(url),
    );
}

pub fn log_in(site: &Upstreams, host: &str) {
    let config = json!({"auths": {host: {"auth": auth()}}});
    site.project.write("docker/config.json", config.to_string());
}

#[test(needs = [Lab("registry")])]
fn each_node_gets_its_own_platform_from_an_index() {
    let image = ServedImage::multi_platform("app", &BUILDS);
    let mut site = site_with(&image);
    let registry = Registry::with_password(&site.project);
    use_registry(&mut site, &registry.url());
    log_in(&site, &registry.host);
    site.set(
        "nodes w2",
        json!({"roles": ["worker"], "address": "10.77.0.22", "arch": "arm64"}),
    );
    site.ok(&["render", "--all", "-o", "out", "--tags", "images"]);
    for (node, platform) in [("w1", "linux/amd64"), ("w2", "linux/arm64/v8")] {
        let held: Vec<_> = members(&site.find(&format!("out/{node}"), "app-1.0"))
            .into_values()
            .collect();
        let has = |build: &&str| held.contains(&ServedImage::new("app", build).blobs[1]);
        assert_eq!(
            BUILDS.into_iter().filter(has).collect::<Vec<_>>(),
            [platform]
        );
    }
    assert_says(
        &site.project.read("nodebake.lock"),
        &[&format!("\"{APP}\" = \"{}\"", digest(image.root()))],
    );
    assert!(!site.holds(".cache", &ServedImage::new("app", "linux/arm/v7").blobs[1]));
}

#[test(needs = [Lab("registry")])]
fn an_absent_platform_tag_or_name_is_explained() {
    let mut site = site_with(&ServedImage::multi_platform(
        "app",
        &["linux/s390x", "linux/arm64"],
    ));
    let registry = Registry::open(&site.project);
    registry.push("team/app:arm", &ServedImage::new("app", "linux/arm64"));
    for (name, code, cause) in [
        (
            "team/app:1.0",
            1,
            "built only for [linux/arm64, linux/s390x]",
        ),
        ("team/app:arm", 1, "built only for [linux/arm64]"),
        (
            "team/app:2.0",
            1,
            "404 Not Found; check the name and the tag",
        ),
        ("team/App:1.0", 2, "lower case"),
    ] {
        // A registry on loopback is reached without a mirror, and without TLS.
        let name = format!("{}/{name}", registry.host);
        site.set("artifacts pull", json!([name]));
        assert_says(
            &site.exits(code, &["fetch"]),
            &[&name, "for linux/amd64", cause],
        );
    }
}

#[test(needs = [Lab("registry")])]
fn a_pull_survives_cuts_and_errors_but_never_a_wrong_digest() {
    let image = ServedImage::multi_platform("app", &["linux/amd64"]);
    let mut site = site_with(&image);
    let registry = Registry::with_password(&site.project);
    let relay = registry.relay();
    use_registry(&mut site, &relay.url());
    log_in(&site, &relay.address.to_string());
    let manifest = digest(image.manifests[0].to_string());
    let layer = digest(&image.blobs[1]);
    let answer = |status| Fault::Answer(Response::status(status).with("Retry-After", 0));

    // The first request of a run gets only the login challenge, so a harmless fault goes to it.
    relay.fail("manifests/1.0", Fault::IgnoreRange);
    for end in ["manifests/1.0", &manifest, &layer] {
        relay.fail(end, Fault::Corrupt);
        assert_says(
            &site.exits(1, &["fetch", "--tags", "images"]),
            &[APP, "its digest is"],
        );
        assert!(!site.project.path("nodebake.lock").exists());
    }
    for file in site.files(".cache/v1/blobs") {
        let name = file.file_name().unwrap().to_str().unwrap();
        assert_eq!(
            digest(std::fs::read(&file).unwrap()),
            format!("sha256:{name}")
        );
    }

    site.clear_cache();
    relay.fail("manifests/1.0", answer(429));
    relay.fail(&manifest, Fault::Cut);
    relay.fail(&layer, Fault::Cut);
    relay.fail(&layer, answer(500));
    assert_says(
        &site.exits(0, &["fetch", "--tags", "images"]),
        &["429", "500", "download was interrupted"],
    );
    assert!(
        relay
            .requests(&layer)
            .last()
            .unwrap()
            .headers
            .contains_key("range")
    );
    assert!(site.holds(".cache", &image.blobs[1]));
}

#[test(needs = [Lab("registry")])]
fn a_private_ca_is_trusted_only_when_named() {
    let mut site = site_with(&ServedImage::new("app", "linux/amd64"));
    let registry = Registry::with_tls(&site.project);
    log_in(&site, &registry.host);
    site.set(
        "artifacts pull",
        json!([format!("{}/team/app:1.0", registry.host)]),
    );
    assert_says(&site.exits(1, &["fetch"]), &["certificate", "artifacts.ca"]);
    site.set("artifacts ca", json!("nodebake.yaml"));
    assert_says(
        &site.exits(2, &["fetch"]),
        &["artifacts.ca", "holds no certificate"],
    );
    site.project.write(
        "saved.pem",
        format!(
            "\u{feff}{}",
            site.project.read("ca.pem").replace('\n', "\r\n")
        ),
    );
    site.set("artifacts ca", json!("saved.pem"));
    assert_says(&site.ok(&["fetch"]), &["team/app:1.0"]);
}
