//! This loopback mirror serves every download source, each in its upstream layout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::content::{ServedImage, digest, gzip, sha256, tar};
use super::server::{Response, Server};

/// Its methods take versions without their `v`, and platforms as `linux/amd64`. The mirror stops
/// when it is dropped.
pub struct Mirror {
    pub server: Server,
    files: Arc<Mutex<BTreeMap<String, Response>>>,
}

impl Mirror {
    pub fn start() -> Self {
        let files = Arc::new(Mutex::new(BTreeMap::<String, Response>::new()));
        let served = Arc::clone(&files);
        let server = Server::start(move |request| {
            let path = request.path.split('?').next().unwrap();
            let found = served.lock().unwrap().get(path).cloned();
            found.unwrap_or(Response::status(404))
        });
        Self { server, files }
    }

    /// The value for `artifacts.mirrors`. It prints as one line of YAML.
    pub fn settings(&self) -> Value {
        let url = |path: &str| format!("{}/{path}", self.server.url());
        json!({
            "kubernetes": url("kubernetes"),
            "containerd": url("containerd"),
            "runc": url("runc"),
            "crictl": url("crictl"),
            "cni": url("cni"),
            "registries": {"registry.k8s.io": url("registry.k8s.io"), "docker.io": url("docker.io")},
        })
    }

    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.files
            .lock()
            .unwrap()
            .insert(path.to_owned(), Response::ok(bytes));
    }

    pub fn kubernetes(&self, version: &str, platform: &str, name: &str, program: &[u8]) {
        let path = format!("/kubernetes/v{version}/bin/{platform}/{name}");
        self.put(&format!("{path}.sha256"), sha256(program));
        self.put(&path, program);
    }

    pub fn containerd(&self, version: &str, platform: &str, programs: &[(&str, Vec<u8>)]) {
        let file = format!("containerd-{version}-{}.tar.gz", platform.replace('/', "-"));
        let archive = release("bin/", programs);
        let path = format!("/containerd/v{version}/{file}");
        self.put(
            &format!("{path}.sha256sum"),
            format!("{}  {file}\n", sha256(&archive)),
        );
        self.put(&path, archive);
    }

    /// One signed list holds the checksums of all of a release's files.
    pub fn runc(&self, version: &str, builds: &[(&str, Vec<u8>)]) {
        let mut list = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n".to_owned();
        for (arch, program) in builds {
            list += &format!("{}  runc.{arch}\n", sha256(program));
            self.put(&format!("/runc/v{version}/runc.{arch}"), program);
        }
        self.put(&format!("/runc/v{version}/runc.sha256sum"), list);
    }

    pub fn crictl(&self, version: &str, platform: &str, program: Vec<u8>) {
        let name = if platform.starts_with("windows") {
            "crictl.exe"
        } else {
            "crictl"
        };
        self.crictl_archive(version, platform, &release("", &[(name, program)]));
    }

    pub fn crictl_archive(&self, version: &str, platform: &str, archive: &[u8]) {
        let path = format!(
            "/crictl/v{version}/crictl-v{version}-{}.tar.gz",
            platform.replace('/', "-")
        );
        self.put(&format!("{path}.sha256"), sha256(archive) + "\n");
        self.put(&path, archive);
    }

    pub fn cni(&self, version: &str, platform: &str, plugins: &[(&str, Vec<u8>)]) {
        let file = format!("cni-plugins-{}-v{version}.tgz", platform.replace('/', "-"));
        let archive = release("./", &[plugins, &[("LICENSE", b"Terms".to_vec())]].concat());
        let path = format!("/cni/v{version}/{file}");
        self.put(
            &format!("{path}.sha256"),
            format!("{}  {file}\n", sha256(&archive)),
        );
        self.put(&path, archive);
    }

    /// `name` is in full, such as `registry.k8s.io/pause:3.10` or `docker.io/library/nginx:1`.
    pub fn image(&self, name: &str, image: &ServedImage) {
        let (repository, tag) = name.rsplit_once(':').unwrap();
        self.put(&format!("/v2/{repository}/manifests/{tag}"), image.root());
        for manifest in image.manifests.iter().map(Value::to_string) {
            self.put(
                &format!("/v2/{repository}/manifests/{}", digest(&manifest)),
                manifest,
            );
        }
        for blob in &image.blobs {
            self.put(&format!("/v2/{repository}/blobs/{}", digest(blob)), blob);
        }
    }
}

fn release(folder: &str, programs: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let members = programs
        .iter()
        .map(|(name, bytes)| (format!("{folder}{name}"), bytes.clone()));
    gzip(&tar(&members.collect::<Vec<_>>()), 0)
}
