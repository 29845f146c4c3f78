//! What a kubelet finds on a booted node and not in the overlay: a runtime, its address, and kubeadm's files.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use super::features::TOKEN_FILE;
use crate::support::Need::{self, All, Lab, Tool};
use crate::support::{Project, Run, lab, offline, repository};

pub const NEEDS: Need = All(&[Lab("older"), Tool("unshare"), Tool("findmnt")]);

/// A real containerd 1.6, which speaks both versions of the CRI. It stands in for CRI-O and cri-dockerd too.
pub struct Runtime {
    folder: Project,
    process: Child,
}

impl Runtime {
    pub fn start() -> Self {
        let folder = Project::empty();
        let cni = json!({"conf_dir": folder.path("cni"), "bin_dir": folder.path("cni")});
        let config = json!({
            "version": 2,
            "disabled_plugins": ["io.containerd.internal.v1.opt"],
            "root": folder.path("root"),
            "state": folder.path("state"),
            "grpc": {"address": folder.path("socket")},
            "plugins": {"io.containerd.grpc.v1.cri": {"containerd": {"snapshotter": "native"}, "cni": cni}},
        });
        let config = folder.write("config.toml", toml::to_string(&config).unwrap());
        let process = offline("sh")
            .args(["-c", r#"ip link set lo up && exec "$0" --config "$1""#])
            .arg(lab::path("older/bookworm/usr/bin/containerd"))
            .arg(config)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let runtime = Self { folder, process };
        Command::new(lab::path("older/bookworm/usr/bin/ctr"))
            .arg("--address")
            .arg(runtime.socket())
            .args(["--connect-timeout", "120s", "version"])
            .succeeds();
        runtime
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path("socket")
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Gives a clone an address of each family, and runs the overlay's own script that chooses among them.
const IDENTIFY: &str = r#"
    hostname clone
    ip link add eth0 type veth peer name switch
    ip link set eth0 up
    ip link set switch up
    ip address add 10.77.0.31/24 dev eth0
    ip address add fd00::31/64 dev eth0 nodad
    mkdir -p "$1/run"
    mount --bind "$1/run" /run
    NODEBAKE_SETTINGS=$1/etc/nodebake/settings sh "$1/usr/local/bin/nodebake-identify"
"#;

/// Adds to an overlay what the node gets at boot, or from the programs that were skipped.
pub fn boot(overlay: &Path) {
    if overlay.join("usr/local/bin/nodebake-identify").exists() {
        offline("unshare")
            .args(["--uts", "sh", "-ec", IDENTIFY, "sh"])
            .arg(overlay)
            .succeeds();
    }
    write(overlay, TOKEN_FILE, "abcdef.0123456789abcdef");
    let config = overlay.join("var/lib/kubelet/credential-provider-config.yaml");
    if let Ok(text) = fs::read_to_string(config) {
        // At its start the kubelet only checks that the program exists.
        let config: Value = serde_saphyr::from_str(&text).unwrap();
        let name = config["providers"][0]["name"].as_str().unwrap();
        let path = format!("/var/lib/kubelet/credential-provider/{name}");
        let program = write(overlay, &path, "#!/bin/sh\n");
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn write(overlay: &Path, path: &str, text: &str) -> PathBuf {
    let path = overlay.join(&path[1..]);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    path
}

/// The files that a release's real kubeadm writes for the kubelet, made once for each runtime.
pub struct Kubeadm {
    minor: String,
    roots: Mutex<HashMap<&'static str, Project>>,
}

impl Kubeadm {
    pub fn of(minor: &str) -> Self {
        Self {
            minor: minor.to_owned(),
            roots: Mutex::default(),
        }
    }

    /// Adds the files to an overlay.
    pub fn finish(&self, overlay: &Path, runtime: &'static str) {
        let mut roots = self.roots.lock().unwrap();
        let root = roots.entry(runtime).or_insert_with(|| self.run(runtime));
        for folder in ["etc/kubernetes", "var/lib/kubelet"] {
            fs::create_dir_all(overlay.join(folder)).unwrap();
            Command::new("cp")
                .arg("-RT")
                .args([root.path(folder), overlay.join(folder)])
                .succeeds();
        }
    }

    fn run(&self, runtime: &str) -> Project {
        let socket = match runtime {
            "containerd" => "unix:///run/containerd/containerd.sock",
            "crio" => "unix:///var/run/crio/crio.sock",
            _ if self.minor.as_str() < "1.24" => "/var/run/dockershim.sock",
            _ => "unix:///var/run/cri-dockerd.sock",
        };
        let api_version = "kubeadm.k8s.io/v1beta3";
        let init = json!({
            "apiVersion": api_version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": "10.77.0.11"},
            "nodeRegistration": {"name": "cp1", "criSocket": socket},
        });
        let cluster = json!({
            "apiVersion": api_version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": lab::version(&self.minor),
        });
        let root = Project::empty();
        root.write("kubeadm.yaml", format!("{init}\n---\n{cluster}\n"));
        for phase in ["certs ca", "kubeconfig kubelet", "kubelet-start"] {
            offline(repository("tests/lab/isolate.sh"))
                .arg(root.root())
                .arg(lab::binaries(&self.minor).join("kubeadm"))
                .args(["init", "phase"])
                .args(phase.split(' '))
                .arg("--config=/kubeadm.yaml")
                .succeeds();
        }
        root
    }
}
