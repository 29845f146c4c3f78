//! Two clones of one image boot under systemd-nspawn. cloud-init runs `kubeadm init` on one and
//! `kubeadm join` on the other.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use super::machine::{self, Host, MINOR, TOKEN};
use crate::boot::api::Api;
use crate::boot::container::Container;
use crate::boot::roots;
use crate::boot::site::{GATEWAY, Site};
use crate::support::{Project, Run};

const fn host(name: &'static str, address: &'static str) -> Host<'static> {
    Host {
        name,
        interface: "host0",
        address,
        gateway: GATEWAY,
    }
}

const CONTROL_PLANE: Host = host("first", "10.77.0.11");
const WORKER: Host = host("second", "10.77.0.21");

/// A container has no drive to attach, so the seed goes where cloud-init looks for one on the disk.
fn plant_seed(project: &Project, disk: &Path, files: [(&str, String); 3]) {
    let mut commands =
        "cd /var/lib\nmkdir cloud\ncd cloud\nmkdir seed\nmkdir seed/nocloud\ncd seed/nocloud\n"
            .to_owned();
    for (name, text) in files {
        project.write(name, text);
        commands += &format!("write {name} {name}\n");
    }
    project.write("commands", commands);
    let mut debugfs = Command::new("debugfs");
    debugfs.args(["-w", "-f", "commands"]);
    debugfs.arg(format!("{}?offset=1048576", disk.display()));
    debugfs.current_dir(project.root()).succeeds();
}

/// Waits for the seed's script to end, and returns what it printed.
fn kubeadm_output(node: &Container) -> String {
    const LOG: &str = "/var/log/cloud-init-output.log";
    let wait = format!("until grep -qsE \"^kubeadm (succeeded|failed)\" {LOG}; do sleep 1; done");
    let output = node.shell(&format!("timeout 600 sh -c '{wait}'; cat {LOG}"));
    assert!(output.stdout.contains("kubeadm succeeded"), "{output}");
    output.stdout
}

#[test(tier = Kubeadm, needs = [machine::NEEDS, Tool("systemd-nspawn"), Tool("debugfs")])]
fn one_clone_starts_a_cluster_and_another_joins_it() {
    // A container may lack CAP_SYS_RESOURCE, and it sees the host's kernel, swap and disk.
    let project = machine::lab_project(json!({
        "containerd": {"config": {"plugins": {"io.containerd.cri.v1.runtime": {"restrict_oom_score_adj": true}}}},
        "kubelet": {"config": {"oomScoreAdj": 0, "maxOpenFiles": 4096, "failSwapOn": false}},
        "taints": ["example.org/baked=yes:PreferNoSchedule"],
    }));
    let registration = json!({"ignorePreflightErrors": ["SystemVerification", "Swap"]});
    let mut init = CONTROL_PLANE.init(&registration);
    // The size of the connection table is machine-wide.
    init.push(json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "oomScoreAdj": 0, "conntrack": {"maxPerCore": 0, "min": 0},
    }));
    let join: Value = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": format!("{}:6443", CONTROL_PLANE.address),
            "token": TOKEN, "unsafeSkipCAVerification": true,
        }},
        "nodeRegistration": registration,
        "timeouts": {"discovery": "10m"},
    });

    let image = machine::bake(&project, "capi.raw");
    let [first, second] = ["first", "second"].map(|name| roots::clone(&image, name));
    plant_seed(&project, &first, CONTROL_PLANE.seed("init", &init));
    plant_seed(&project, &second, WORKER.seed("join", &[join]));

    let site = Site::create();
    let started = Instant::now();
    let first = Container::boot(&site, "first", first, None);
    let second = Container::boot(&site, "second", second, None);
    let kubeconfig = machine::kubeconfig(&kubeadm_output(&first));
    println!("{:>4} s  kubeadm init ended", started.elapsed().as_secs());
    kubeadm_output(&second);
    println!("{:>4} s  kubeadm join ended", started.elapsed().as_secs());

    let api = Api::with_kubeconfig(&site, &project, MINOR, &kubeconfig);
    api.wait_for_nodes(&["first", "second"]);
    api.route_pods();
    machine::run_pods(&api, "first", "second");
    let taints = api.kubectl("get node second --output=jsonpath={.spec.taints[*].key}");
    assert_eq!(taints.stdout, "example.org/baked");

    for command in [
        "cat /etc/machine-id",
        "cat /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2",
    ] {
        let [one, other] = [&first, &second].map(|node| node.shell(command).stdout);
        assert!(one.len() > 32 && one != other, "{command}: {one}, {other}");
    }
    let traces = "grep -rs builder /etc/passwd /etc/shadow /etc/sudoers.d; ls -d /home/builder";
    assert_eq!(second.shell(traces).stdout, "");
    let failed = second.shell("systemctl --failed --no-legend").stdout;
    let log = second.shell("grep -A8 WARNING /var/log/cloud-init.log");
    assert_eq!(failed, "", "{log}");
}
