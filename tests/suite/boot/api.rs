//! Tests use a cluster as its administrator would: with the real kubectl and nodebake's kubeconfig.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::site::TestNetwork;
use crate::support::{Outcome, Project, Run, lab, rehearsal};

/// A client of a cluster. When a failing test drops it, it prints the nodes, pods and events.
pub struct Api<'a> {
    site: &'a TestNetwork,
    project: &'a Project,
    kubectl: PathBuf,
    started: Instant,
    /// How long one wait may take.
    pub patience: Duration,
    /// The control-plane address to ask, if not the kubeconfig's own.
    pub server: Option<&'a str>,
}

impl<'a> Api<'a> {
    /// The printed times count from this call, so call it just before the nodes boot.
    pub fn new(site: &'a TestNetwork, project: &'a Project, minor: &str) -> Self {
        Self::with_kubeconfig(site, project, minor, &project.ok(&["kubeconfig"]))
    }

    pub fn with_kubeconfig(
        site: &'a TestNetwork,
        project: &'a Project,
        minor: &str,
        text: &str,
    ) -> Self {
        project.write("admin.yaml", text);
        Self {
            site,
            project,
            kubectl: lab::binaries(minor).join("kubectl"),
            started: Instant::now(),
            patience: Duration::from_secs(300),
            server: None,
        }
    }

    /// Returns a kubectl command that has not been started.
    pub fn command(&self) -> Command {
        let mut command = self.site.network.command(&self.kubectl);
        command.current_dir(self.project.root());
        command.env_clear().env("HOME", self.project.root());
        command.args(["--kubeconfig=admin.yaml", "--request-timeout=20s"]);
        command.args(self.server.map(|ip| format!("--server=https://{ip}:6443")));
        command
    }

    /// Runs kubectl with space-separated arguments.
    pub fn kubectl(&self, args: &str) -> Outcome {
        self.command().args(args.split(' ')).outcome()
    }

    /// Repeats a kubectl command until it succeeds with output that is `good`, and returns that output.
    #[track_caller]
    pub fn wait(&self, milestone: &str, args: &str, good: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + self.patience;
        loop {
            let outcome = self.kubectl(args);
            if outcome.code == Some(0) && good(&outcome.stdout) {
                println!("{:>4} s  {milestone}", self.started.elapsed().as_secs());
                return outcome.stdout;
            }
            assert!(
                Instant::now() < deadline,
                "never reached: {milestone}\nkubectl {args}: {outcome}"
            );
            // A slow cluster is asked less often, as each question slows it further.
            thread::sleep(self.patience / 150);
        }
    }

    #[track_caller]
    pub fn apply(&self, name: &str, object: &Value) {
        self.project
            .write(&format!("{name}.json"), object.to_string());
        let args = format!("apply --validate=false --filename={name}.json");
        self.wait(&format!("{name} created"), &args, |_| true);
    }

    #[track_caller]
    pub fn wait_for_nodes(&self, names: &[&str]) {
        self.wait("API ready", "get --raw=/readyz", |text| text == "ok");
        for name in names {
            self.wait_for_node(name, "True");
        }
    }

    /// Waits for a status of the node's Ready condition.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, status: &str) {
        const READY: &str = r#"{.status.conditions[?(@.type=="Ready")].status}"#;
        let args = format!("get node {name} --output=jsonpath={READY}");
        self.wait(&format!("{name} Ready={status}"), &args, |now| {
            now == status
        });
    }

    /// Approves a clone's requests for a serving certificate, until the API server trusts its kubelet.
    /// Without that, `kubectl logs` does not reach the clone.
    #[track_caller]
    pub fn approve_serving_certificate(&self, node: &str) {
        let requests = format!(
            r#"get csr --field-selector=spec.signerName=kubernetes.io/kubelet-serving --output=jsonpath={{.items[?(@.spec.username=="system:node:{node}")].metadata.name}}"#
        );
        let health = format!("get --raw=/api/v1/nodes/{node}/proxy/healthz");
        // A kubelet that restarts sends a new request, which may come after its older ones are approved.
        let milestone = format!("{node}'s serving certificate approved");
        self.wait(&milestone, &requests, |names| {
            !names.is_empty()
                && self.kubectl(&format!("certificate approve {names}")).code == Some(0)
                && self.kubectl(&health).code == Some(0)
        });
    }

    /// Routes each node's pod range to that node, as the site's router would. The `bridge` network
    /// needs these routes under kubeadm, and on nodes of release 0.2.0.
    pub fn route_pods(&self) {
        let nodes = self.kubectl("get nodes --output=json").stdout;
        let nodes: Value = serde_json::from_str(&nodes).unwrap();
        for node in nodes["items"].as_array().unwrap() {
            let range = node["spec"]["podCIDR"].as_str().unwrap();
            let address = node["status"]["addresses"][0]["address"].as_str().unwrap();
            (self.site.network).ip(&format!("route replace {range} via {address}"));
        }
    }
}

impl Drop for Api<'_> {
    fn drop(&mut self) {
        // A rehearsal also unwinds, but has no cluster to ask.
        if thread::panicking() && !rehearsal::is_on() {
            for args in [
                "get nodes,pods,csr --all-namespaces --output=wide",
                "get events --all-namespaces --field-selector=type=Warning",
            ] {
                eprintln!("===== kubectl {args}: {}", self.kubectl(args));
            }
        }
    }
}
