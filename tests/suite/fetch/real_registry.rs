//! This module runs Debian's docker-registry on a loopback port, with each kind of login.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use super::content::{ServedImage, digest};
use super::server::{Received, Response, Server};
use crate::support::{Project, lab};

pub const PASSWORD: &str = "correct-horse";
pub const REFRESH_TOKEN: &str = "battery-staple";
const BCRYPT_OF_PASSWORD: &str = "$2b$04$abcdefghijklmnopqrstuuPoaPXzWjiVz4HaNq2LJXksWbO79E.S6";

/// `builder:PASSWORD`, as a Docker configuration and a Basic header hold it.
pub fn auth() -> String {
    BASE64_STANDARD.encode(format!("builder:{PASSWORD}"))
}

/// A registry keeps its images in the project, so all registries of one project hold the same
/// images. It stops when it is dropped.
pub struct Registry {
    pub host: String,
    process: Child,
}

impl Registry {
    pub fn open(project: &Project) -> Self {
        Self::start(project, Value::Null, Value::Null)
    }

    pub fn with_password(project: &Project) -> Self {
        Self::start(project, htpasswd(project), Value::Null)
    }

    /// The registry's certificate comes from a new CA, whose certificate is written to `ca.pem`.
    pub fn with_tls(project: &Project) -> Self {
        let ca = authority();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        project.write("ca.pem", ca.pem());
        let tls = json!({
            "certificate": project.write("registry/tls.crt", leaf.signed_by(&key, &ca).unwrap().pem()),
            "key": project.write("registry/tls.key", key.serialize_pem()),
        });
        Self::start(project, htpasswd(project), tls)
    }

    /// The registry accepts the tokens of the returned server, which lets anyone read `public/`.
    pub fn with_tokens(project: &Project) -> (Self, Server) {
        let ca = Arc::new(authority());
        let bundle = project.write("registry/issuer.pem", ca.pem());
        let server = Server::start(move |request| issue(request, &ca));
        let realm = format!("{}/token", server.url());
        let auth = json!({"token": {"realm": realm, "service": "the registry", "issuer": "test", "rootcertbundle": bundle}});
        (Self::start(project, auth, Value::Null), server)
    }

    fn start(project: &Project, auth: Value, tls: Value) -> Self {
        let host = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": project.path("registry/storage")}},
            "http": {"addr": host},
        });
        if !auth.is_null() {
            config["auth"] = auth;
        }
        if !tls.is_null() {
            config["http"]["tls"] = tls;
        }
        let file = project.write("registry/config.yml", config.to_string());
        let mut process = quiet(&lab::path("registry/bin/docker-registry"))
            .arg("serve")
            .arg(file)
            .spawn()
            .unwrap();
        // A connection alone proves nothing: a child that another test is starting may still hold
        // the socket with which the port was chosen. Under TLS the answer is an HTTP error.
        let answer = || -> std::io::Result<[u8; 4]> {
            let mut stream = TcpStream::connect(&host)?;
            let mut start = [0; 4];
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            stream.read_exact(&mut start).map(|()| start)
        };
        while !answer().is_ok_and(|start| start == *b"HTTP") {
            assert!(
                process.try_wait().unwrap().is_none(),
                "the registry refused {config}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        Self { host, process }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// The registry must need no login. `name` is `REPOSITORY:TAG`.
    pub fn push(&self, name: &str, image: &ServedImage) {
        let (repository, tag) = name.split_once(':').unwrap();
        let agent = agent(true);
        let base = format!("{}/v2/{repository}", self.url());
        for blob in &image.blobs {
            let started = agent
                .post(format!("{base}/blobs/uploads/"))
                .send_empty()
                .unwrap();
            let location = started.headers()["location"].to_str().unwrap();
            agent
                .put(format!("{location}&digest={}", digest(blob)))
                .send(&blob[..])
                .unwrap();
        }
        let by_digest = image
            .manifests
            .iter()
            .map(|manifest| (digest(manifest.to_string()), manifest));
        for (reference, manifest) in
            by_digest.chain([(tag.to_owned(), image.manifests.last().unwrap())])
        {
            let request = agent.put(format!("{base}/manifests/{reference}"));
            request
                .content_type(manifest["mediaType"].as_str().unwrap())
                .send(manifest.to_string())
                .unwrap();
        }
    }

    /// A server that passes requests on to this registry, and can be told to spoil them.
    pub fn relay(&self) -> Server {
        let url = self.url();
        Server::start(move |request| {
            let mut call = agent(false).get(format!("{url}{}", request.path));
            for name in ["accept", "authorization", "range"] {
                if let Some(value) = request.headers.get(name) {
                    call = call.header(name, value);
                }
            }
            let mut reply = call.call().unwrap();
            let mut response = Response::ok(reply.body_mut().read_to_vec().unwrap());
            response.status = reply.status().as_u16();
            for name in ["www-authenticate", "docker-content-digest", "content-range"] {
                if let Some(value) = reply.headers().get(name) {
                    response = response.with(name, value.to_str().unwrap());
                }
            }
            response
        })
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn quiet(program: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

fn agent(is_strict: bool) -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    config.http_status_as_error(is_strict).build().new_agent()
}

fn htpasswd(project: &Project) -> Value {
    let file = project.write(
        "registry/htpasswd",
        format!("builder:{BCRYPT_OF_PASSWORD}\n"),
    );
    json!({"htpasswd": {"realm": "test", "path": file}})
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, "test CA");
    CertifiedIssuer::self_signed(
        params,
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    )
    .unwrap()
}

/// Signs a token for the service and scope asked for, so the registry judges how they were passed.
fn issue(request: &Received, ca: &CertifiedIssuer<KeyPair>) -> Response {
    let query = request
        .path
        .split_once('?')
        .map_or(&*request.body, |(_, query)| query);
    let field = |name: &str| {
        let value = query
            .split('&')
            .find_map(|field| field.strip_prefix(&format!("{name}=")));
        let escapes = [("%3A", ":"), ("%2F", "/"), ("%20", " "), ("+", " ")];
        escapes
            .iter()
            .fold(value.unwrap_or_default().to_owned(), |text, (from, to)| {
                text.replace(from, to)
            })
    };
    let is_known = match request.headers.get("authorization") {
        Some(header) if *header != format!("Basic {}", auth()) => return Response::status(401),
        Some(_) => true,
        None => field("grant_type") == "refresh_token" && field("refresh_token") == REFRESH_TOKEN,
    };
    let scope = field("scope");
    let name = scope.split(':').nth(1).unwrap();
    let actions = if is_known || name.starts_with("public/") {
        vec!["pull"]
    } else {
        vec![]
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(ca.der())]});
    let claims = json!({
        "iss": "test", "aud": field("service"), "nbf": now - 60, "exp": now + 600,
        "access": [{"type": "repository", "name": name, "actions": actions}],
    });
    let signed = [header, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let random = ring::rand::SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        ca.key().serialized_der(),
        &random,
    );
    let signature = key.unwrap().sign(&random, signed.as_bytes()).unwrap();
    let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
    let key = if request.method == "POST" {
        "access_token"
    } else {
        "token"
    };
    Response::ok(json!({key: token}).to_string())
}
