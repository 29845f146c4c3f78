//! The servers of a site: a proxy, and behind it a registry and an OIDC provider with a private CA.

use std::process::{Child, Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use crate::bake::sh;
use crate::boot::site::{GATEWAY, TestNetwork};
use crate::support::{Project, Run, lab};

pub const HOST: &str = "192.0.2.10";
pub const REGISTRY: &str = "192.0.2.10:5000";
pub const ISSUER: &str = "https://192.0.2.10:8443";
pub const PROXY: &str = "http://10.77.0.1:3128";

/// The servers stop when this value is dropped. Their CA is the project's `company.pem`.
pub struct Outside {
    servers: Vec<Child>,
    key: EcdsaKeyPair,
}

/// Writes the documents that the OIDC provider serves, and returns the key that signs its tokens.
fn write_oidc_provider(project: &Project) -> EcdsaKeyPair {
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ES256, key.as_ref(), &random).unwrap();
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
    project.write("provider/keys", keys.to_string());
    project.write(
        "provider/.well-known/openid-configuration",
        json!({"issuer": ISSUER, "jwks_uri": format!("{ISSUER}/keys")}).to_string(),
    );
    key
}

impl Outside {
    pub fn start(site: &TestNetwork, project: &Project) -> Self {
        super::new_ca(project, "company");
        sh(
            project,
            &format!(
                "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=server -CA company.pem -CAkey company.key -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:false -out server.pem -keyout server.key 2>/dev/null"
            ),
        );
        let key = write_oidc_provider(project);
        let registry = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": REGISTRY, "tls": {"certificate": "../server.pem", "key": "../server.key"}},
        });
        project.write("provider/registry.yml", registry.to_string());
        let log = project.path("proxy.log");
        project.write(
            "provider/proxy.conf",
            format!(
                "Port 3128\nListen {GATEWAY}\nLogLevel Connect\nLogFile \"{}\"\n",
                log.display()
            ),
        );

        site.network.ip(&format!("address add {HOST}/32 dev lo"));
        let start = |mut command: Command, words: &str| {
            command
                .args(words.split(' '))
                .current_dir(project.path("provider"));
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        let servers = vec![
            start(
                site.network
                    .command(lab::path("registry/bin/docker-registry")),
                "serve registry.yml",
            ),
            start(
                site.network.command("openssl"),
                "s_server -WWW -quiet -accept 8443 -cert ../server.pem -key ../server.key",
            ),
            start(site.network.command("tinyproxy"), "-d -c proxy.conf"),
        ];
        let all_listen =
            "until [ $(ss -Hltn | grep -cE ':(3128|5000|8443) ') = 3 ]; do sleep 0.1; done";
        let outside = Self { servers, key };
        site.network
            .command("timeout")
            .args(["60", "sh", "-c", all_listen])
            .succeeds();
        outside
    }

    pub fn token(&self, claims: &Value) -> String {
        let signed = [&json!({"alg": "ES256"}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let signature = self
            .key
            .sign(&SystemRandom::new(), signed.as_bytes())
            .unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
