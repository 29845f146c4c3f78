//! This module makes the image that the boot tests share, and the cloud-init data that turns a
//! clone of it into a node.

use std::fs;
use std::path::PathBuf;
use std::process::Child;
use std::time::Instant;

use serde_json::{Value, json};

use super::{project, spec};
use crate::boot::api::Api;
use crate::boot::workload;
use crate::support::Need::{self, All, Lab, Root, Tool};
use crate::support::{Namespace, Project, Run, lab};

pub const MINOR: &str = "1.34";
pub const TOKEN: &str = "abcdef.0123456789abcdef";
pub const SERVER: &str = "http://127.0.0.1:8080";

/// The needs of [`bake`].
pub const NEEDS: Need = All(&[
    Root,
    Lab("kubeadm/base"),
    Lab("kubeadm/site"),
    Tool("ip"),
    Tool("nsenter"),
]);

/// This server offers the lab's releases and images inside a namespace. It is killed when dropped.
struct Server {
    process: Child,
}

impl Server {
    fn start(network: &Namespace) -> Self {
        let mut httpd = network.command(lab::path("userland/root/bin/busybox"));
        httpd.args(["httpd", "-f", "-p", "127.0.0.1:8080", "-h"]);
        let process = httpd.arg(lab::path("kubeadm/site")).spawn().unwrap();
        Self { process }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A project whose one generic node has these settings, and all of whose artifacts are downloads.
pub fn lab_project(mut node: Value) -> Project {
    node["containerd"]["version"] = json!(lab::containerd_version());
    node["labels"] = json!({"example.org/image": "lab"});
    node["kubelet"]["extraArgs"] = json!({"max-pods": "77"});
    node["sysprep"] = json!({"user": "builder"});
    let mut spec = spec(&lab::version(MINOR), node);
    spec["cluster"] =
        json!({"networkPlugin": "bridge", "etcd": {"version": lab::etcd_version("1.34")}});
    spec["artifacts"] = json!({
        "versions": {"runc": "1.1.5", "cni": "1.1.1"},
        "pull": ["docker.io/library/busybox:1.35.0"],
        "mirrors": {"registries": {"registry.k8s.io": SERVER, "docker.io": SERVER}},
    });
    for maker in ["kubernetes", "containerd", "runc", "crictl", "cni"] {
        spec["artifacts"]["mirrors"][maker] = json!(format!("{SERVER}/{maker}"));
    }
    project(&spec)
}

/// Fetches a bundle, stops the server, and bakes from the bundle with an empty cache.
pub fn bake(project: &Project, output: &str) -> PathBuf {
    let network = Namespace::create();
    let nodebake = |args: &str| {
        let started = Instant::now();
        let mut command = network.command(env!("CARGO_BIN_EXE_nodebake"));
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.to_lowercase().ends_with("_proxy"))
        {
            command.env_remove(name);
        }
        command.env_remove("NODEBAKE_OFFLINE");
        let outcome = command
            .args(args.split(' '))
            .current_dir(project.root())
            .outcome();
        assert_eq!(outcome.code, Some(0), "{args}: {outcome}");
        assert!(!outcome.stderr.contains("warning"), "{args}: {outcome}");
        println!("{:>4} s  nodebake {args}", started.elapsed().as_secs());
    };
    let server = Server::start(&network);
    nodebake("fetch --cache connected -o bundle.tar");
    drop(server);
    fs::remove_dir_all(project.path("connected")).unwrap();

    std::os::unix::fs::symlink(lab::path("kubeadm/base/base.raw"), project.path("base.raw"))
        .unwrap();
    nodebake(&format!(
        "bake --cache apart --bundle bundle.tar --locked --base base.raw --size 6G --engine direct --no-provenance -o {output}"
    ));
    project.path(output)
}

/// A machine's place on its network.
pub struct Host<'a> {
    pub name: &'a str,
    pub interface: &'a str,
    pub address: &'a str,
    pub gateway: &'a str,
}

impl Host<'_> {
    /// The files of a NoCloud seed that runs `kubeadm VERB` with these documents, as Cluster API does.
    pub fn seed(&self, verb: &str, documents: &[Value]) -> [(&'static str, String); 3] {
        let documents: Vec<_> = documents.iter().map(Value::to_string).collect();
        let script = format!(
            "kubeadm {verb} --config /run/kubeadm/config.yaml && result=succeeded || result=failed
            [ ! -f /etc/kubernetes/admin.conf ] || echo \"kubeconfig: $(base64 -w0 /etc/kubernetes/admin.conf)\"
            echo \"kubeadm $result\""
        );
        let user_data = json!({
            "growpart": {"mode": "off"},
            "locale": false,
            "resize_rootfs": false,
            "ssh_genkeytypes": ["ed25519"],
            "write_files": [
                {"path": "/run/kubeadm/config.yaml", "content": format!("---\n{}", documents.join("\n---\n"))},
            ],
            "runcmd": [script],
        });
        let network = json!({"version": 2, "ethernets": {self.interface: {
            "addresses": [format!("{}/24", self.address)], "gateway4": self.gateway,
        }}});
        let identity = json!({"instance-id": self.name, "local-hostname": self.name});
        [
            ("user-data", format!("#cloud-config\n{user_data}\n")),
            ("meta-data", identity.to_string()),
            ("network-config", network.to_string()),
        ]
    }

    /// The documents for `kubeadm init`.
    pub fn init(&self, registration: &Value) -> Vec<Value> {
        vec![
            json!({
                "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration",
                "bootstrapTokens": [{"token": TOKEN}],
                "localAPIEndpoint": {"advertiseAddress": self.address},
                "nodeRegistration": registration,

                "timeouts": {"controlPlaneComponentHealthCheck": "20m", "kubeletHealthCheck": "20m", "kubernetesAPICall": "10m"},
            }),
            json!({
                "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
                "kubernetesVersion": lab::version(MINOR),
                "apiServer": {"certSANs": ["127.0.0.1"]},
                "etcd": {"local": {"imageTag": format!("{}-0", lab::etcd_version("1.34"))}},
                "networking": {"podSubnet": "10.233.64.0/18", "serviceSubnet": "10.233.0.0/18"},
            }),
        ]
    }
}

/// The administrator's kubeconfig, from the output of a seed's script that has ended.
#[track_caller]
pub fn kubeconfig(output: &str) -> String {
    use base64::prelude::*;

    assert!(output.contains("kubeadm succeeded"), "{output}");
    let (_, rest) = output.split_once("kubeconfig: ").unwrap();
    let encoded = rest.split_whitespace().next().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

/// A pod on `client` reaches one on `server` through kubeadm's kube-proxy and CoreDNS.
pub fn run_pods(api: &Api, server: &str, client: &str) {
    // The lab's CoreDNS 1.8 cannot read kubeadm's Corefile, and has no resolver to forward to.
    let corefile = ".:53 {\n  health\n  ready\n  kubernetes cluster.local\n}\n";
    let config = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "coredns", "namespace": "kube-system"},
        "data": {"Corefile": corefile},
    });
    api.apply("corefile", &config);
    let restart = "delete pods --namespace=kube-system --selector=k8s-app=kube-dns --wait=false";
    api.wait("CoreDNS restarted", restart, |_| true);
    workload::serve(api, server);
    workload::visit(api, "visitor", client);

    let query = r"{.metadata.labels.example\.org/image},{.status.capacity.pods}";
    let node = api.kubectl(&format!("get node {client} --output=jsonpath={query}"));
    assert_eq!(node.stdout, "lab,77", "the baked label and flag: {node}");
}
