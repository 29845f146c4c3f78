//! These tests check where registry logins come from, and where they must not go.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::content::{ServedImage, digest};
use super::real_registry::{PASSWORD, REFRESH_TOKEN, Registry, auth};
use super::registry::{log_in, site_with, use_registry};
use super::server::{Fault, Response, Server};
use super::site::{Upstreams, assert_says};
use crate::support::Run;

/// Fetches into an empty cache, and checks that nothing printed or kept holds a secret.
#[track_caller]
fn fetch(site: &Upstreams, code: i32) -> String {
    let _ = fs::remove_dir_all(site.project.path(".cache"));
    let mut command = site.command(&[
        "fetch",
        "--tags",
        "images",
        "-o",
        "kept/bundle.tar",
        "--force",
    ]);
    let outcome = command.env("PATH", site.project.path("helpers")).outcome();
    assert_eq!(outcome.code, Some(code), "{outcome}");
    let kept = [
        site.files(".cache"),
        site.files("kept"),
        site.files("nodebake.lock"),
    ]
    .concat();
    let kept = kept
        .iter()
        .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
    for text in kept.chain([outcome.to_string()]) {
        for secret in [PASSWORD, REFRESH_TOKEN, &auth(), "eyJ"] {
            assert!(!text.contains(secret), "{secret} in {text}");
        }
    }
    outcome.stderr
}

/// The helper `vault` knows the login for `host`, `empty` knows none, and `noisy` prints only the password.
fn write_credential_helpers(site: &Upstreams, host: &str) {
    let login = json!({"ServerURL": host, "Username": "builder", "Secret": PASSWORD});
    for (name, script) in [
        (
            "vault",
            format!("read -r host\n[ \"$1 $host\" = 'get {host}' ] && echo '{login}'"),
        ),
        (
            "empty",
            "echo credentials not found in native keychain\nexit 1".to_owned(),
        ),
        ("noisy", format!("echo {PASSWORD}\necho {PASSWORD} >&2")),
    ] {
        let helper = site.project.write(
            &format!("helpers/docker-credential-{name}"),
            format!("#!/bin/sh\n{script}\n"),
        );
        fs::set_permissions(helper, Permissions::from_mode(0o755)).unwrap();
    }
}

#[test(needs = [Lab("registry")])]
fn a_password_comes_from_the_docker_config_or_a_helper() {
    let mut site = site_with(&ServedImage::new("app", "linux/amd64"));
    let registry = Registry::with_password(&site.project);
    use_registry(&mut site, &registry.url());
    let host = &registry.host;
    assert_says(&fetch(&site, 1), &["401", &format!("docker login {host}")]);

    write_credential_helpers(&site, host);
    let stored = json!({host: {"auth": auth()}});
    for (config, code, says) in [
        (json!({"auths": stored}), 0, ""),
        (
            json!({"auths": {format!("http://{host}/v2/"): {"username": "builder", "password": PASSWORD}}}),
            0,
            "",
        ),
        (
            json!({"credsStore": "empty", "credHelpers": {host: "vault"}}),
            0,
            "",
        ),
        (json!({"credsStore": "vault", "auths": {host: {}}}), 0, ""),
        (json!({"credsStore": "empty", "auths": stored}), 0, ""),
        (
            json!({"credsStore": "absent", "auths": stored}),
            0,
            "cannot run docker-credential-absent",
        ),
        (json!({"credsStore": "noisy"}), 1, "did not print a login"),
        (
            json!({"auths": {host: {"username": "other", "password": PASSWORD}}}),
            1,
            "may read it",
        ),
        (
            json!({"auths": {"registry.example.org": {"auth": auth()}}}),
            1,
            "docker login",
        ),
        (json!({"auths": {host: PASSWORD}}), 2, "config.json:1"),
        (
            json!({"auths": {host: {"auth": PASSWORD}}}),
            2,
            "not base64",
        ),
    ] {
        site.project.write("docker/config.json", config.to_string());
        assert_says(&fetch(&site, code), &[says]);
    }
}

#[test(needs = [Lab("registry")])]
fn tokens_are_asked_for_with_no_login_a_password_or_an_identity_token() {
    let image = ServedImage::multi_platform("app", &["linux/amd64", "linux/arm64"]);
    let mut site = site_with(&image);
    Registry::open(&site.project).push("public/team/app:1.0", &image);
    let (registry, tokens) = Registry::with_tokens(&site.project);
    use_registry(&mut site, &format!("{}/public/", registry.url()));
    fetch(&site, 0);
    assert_eq!(tokens.requests("").len(), 1);

    use_registry(&mut site, &registry.url());
    assert_says(&fetch(&site, 1), &["401", "docker login"]);
    log_in(&site, &registry.host);
    tokens.fail(
        "",
        Fault::Answer(Response::status(429).with("Retry-After", 0)),
    );
    assert_says(&fetch(&site, 0), &["429"]);
    let config = json!({"auths": {&registry.host: {"identitytoken": REFRESH_TOKEN}}});
    site.project.write("docker/config.json", config.to_string());
    fetch(&site, 0);
}

#[test(needs = [Lab("registry")])]
fn a_redirect_to_another_server_carries_no_login() {
    let image = ServedImage::new("app", "linux/amd64");
    let mut site = site_with(&image);
    let registry = Registry::with_password(&site.project);
    let relay = registry.relay();
    let layer = image.blobs[1].clone();
    use_registry(&mut site, &relay.url());
    log_in(&site, &relay.address.to_string());
    let storage = Server::start(move |_| Response::ok(&layer));
    let redirect = |to: String| {
        let response = Response::status(307).with("Location", to);
        relay.fail(&digest(&image.blobs[1]), Fault::Answer(response));
    };

    redirect(format!("/v2/team/app/blobs/{}", digest(&image.blobs[1])));
    fetch(&site, 0);
    redirect(format!("{}/layer?signature={REFRESH_TOKEN}", storage.url()));
    fetch(&site, 0);
    redirect(format!("{}/layer", storage.url()));
    let challenge = format!("Bearer realm=\"{}/token\"", storage.url());
    storage.fail(
        "/layer",
        Fault::Answer(Response::status(401).with("WWW-Authenticate", challenge)),
    );
    fetch(&site, 1);
    let requests = storage.requests("");
    assert_eq!(requests.len(), 2);
    assert!(
        requests
            .iter()
            .all(|request| !request.headers.contains_key("authorization"))
    );
}
