//! Registry logins, from Docker's `config.json` and its credential helpers.
//!
//! Nothing here has `Debug`, and no message quotes the file or a helper's output.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodebake_core::error::bad_input;
use nodebake_core::report::Reporter;
use serde::Deserialize;

use super::options::env_path;

pub const DOCKER_HUB: &str = "registry-1.docker.io";
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Clone)]
pub enum Login {
    /// The value of an `Authorization` header.
    Basic(String),
    /// An OAuth refresh token.
    IdentityToken(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, Auth>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperReply {
    username: String,
    secret: String,
}

/// The login for a registry's `host` or `host:port`, if there is one.
pub fn login(host: &str, report: &dyn Reporter) -> Result<Option<Login>> {
    let Some(path) = config_path().filter(|path| path.exists()) else {
        return Ok(None);
    };
    let name = path.display();
    let text = nodebake_core::text::read(&path)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let config: Config = serde_json::from_str(&text).map_err(|error| {
        let line = error.line();
        bad_input!("{name}:{line}: this is not a Docker configuration; correct it, or set DOCKER_CONFIG to another folder")
    })?;
    let helper = entry(&config.cred_helpers, host).or(config.creds_store.as_ref());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        match ask(helper, host) {
            Ok(Some(login)) => return Ok(Some(login)),
            Ok(None) => {}
            // A failing helper is not fatal, as the image may be public.
            Err(error) => report.notice(&format!(
                "{name}: {error:#}; continuing without this credential helper"
            )),
        }
    }
    Ok(match entry(&config.auths, host) {
        Some(found) if !found.identitytoken.is_empty() => {
            Some(Login::IdentityToken(found.identitytoken.clone()))
        }
        Some(found) if !found.auth.is_empty() => {
            let wrapped: String = found.auth.split_whitespace().collect();
            let pair = BASE64_STANDARD.decode(wrapped).map_err(|_| {
                bad_input!("{name}: the `auth` of {host} is not base64; run `docker login {host}`")
            })?;
            Some(basic(pair))
        }
        Some(found) if !found.username.is_empty() => {
            Some(basic(format!("{}:{}", found.username, found.password)))
        }
        _ => None,
    })
}

fn config_path() -> Option<PathBuf> {
    let dir = env_path("DOCKER_CONFIG").or_else(|| Some(env_path("HOME")?.join(".docker")));
    Some(dir?.join("config.json"))
}

/// Finds the entry for `host`. A key may be a full URL, and Docker Hub has several names.
fn entry<'a, T>(map: &'a Option<BTreeMap<String, T>>, host: &str) -> Option<&'a T> {
    let map = map.as_ref()?;
    let is_for_host = |key: &str| {
        let bare = key.split_once("://").map_or(key, |(_, rest)| rest);
        match bare.split('/').next().unwrap_or(bare) {
            "docker.io" | "index.docker.io" => host == DOCKER_HUB,
            named => named.eq_ignore_ascii_case(host),
        }
    };
    let loose = || map.iter().find(|(key, _)| is_for_host(key));
    map.get(host).or_else(|| Some(loose()?.1))
}

fn ask(helper: &str, host: &str) -> Result<Option<Login>> {
    let program = format!("docker-credential-{helper}");
    ensure!(!helper.contains('/'), "{program:?} is not a program's name");
    let running = || format!("cannot run {program}");
    let mut child = Command::new(&program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .with_context(running)?;
    let server = if host == DOCKER_HUB {
        DOCKER_HUB_KEY
    } else {
        host
    };
    if let Some(mut input) = child.stdin.take() {
        // A helper may answer without reading its input, so a failed write is not an error.
        let _ = input.write_all(server.as_bytes());
    }
    let output = child.wait_with_output().with_context(running)?;
    if output.stdout.starts_with(b"credentials not found") {
        return Ok(None);
    }
    ensure!(output.status.success(), "`{program} get` failed for {host}");
    let Ok(HelperReply { username, secret }) = serde_json::from_slice(&output.stdout) else {
        bail!("`{program} get` did not print a login");
    };
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        // In Docker's helper protocol, this user name marks the secret as an identity token.
        "<token>" => Some(Login::IdentityToken(secret)),
        _ => Some(basic(format!("{username}:{secret}"))),
    })
}

fn basic(pair: impl AsRef<[u8]>) -> Login {
    Login::Basic(format!("Basic {}", BASE64_STANDARD.encode(pair)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_serves_only_its_own_host() {
        let keys = [DOCKER_HUB_KEY, "https://a.example/v2/", "b.example:5000"];
        let map = Some(keys.map(|key| (key.to_owned(), key)).into());
        for (host, key) in [
            (DOCKER_HUB, Some(DOCKER_HUB_KEY)),
            ("a.example", Some("https://a.example/v2/")),
            ("b.example:5000", Some("b.example:5000")),
            ("b.example", None),
            ("a.example.org", None),
        ] {
            assert_eq!(entry(&map, host).copied(), key, "{host}");
        }
    }
}
