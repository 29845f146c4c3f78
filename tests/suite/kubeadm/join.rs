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
use crate::boot::site::{GATEWAY, TestNetwork};
use crate::support::{Project, Run};

/// The byte offset of the root partition in the baked disk.
const ROOT_PARTITION_OFFSET: u64 = 1 << 20;

/// The length of a machine ID, without its newline. An SSH host key is longer.
const MACHINE_ID_LEN: usize = 32;

const fn host(name: &'static str, address: &'static str) -> Host<'static> {
    Host {
        name,
        // systemd-nspawn gives this name to the container's end of its veth pair.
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
    debugfs.arg(format!("{}?offset={ROOT_PARTITION_OFFSET}", disk.display()));
    debugfs.current_dir(project.root()).succeeds();
}

/// Waits for the seed's script to end, asserts that kubeadm succeeded, and returns its output.
fn wait_for_kubeadm_success(node: &Container) -> String {
    const LOG: &str = "/var/log/cloud-init-output.log";
    let wait = format!("until grep -qsE \"^kubeadm (succeeded|failed)\" {LOG}; do sleep 1; done");
    let output = node.shell(&format!("timeout 600 sh -c '{wait}'; cat {LOG}"));
    assert!(output.stdout.contains("kubeadm succeeded"), "{output}");
    output.stdout
}

/// Asserts that each clone has its own machine ID and SSH host key. The check of the length rules
/// out empty output.
fn assert_identities_differ(clones: [&Container; 2]) {
    for command in [
        "cat /etc/machine-id",
        "cat /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2",
    ] {
        let [one, other] = clones.map(|node| node.shell(command).stdout);
        assert!(
            one.len() > MACHINE_ID_LEN && one != other,
            "{command}: {one}, {other}"
        );
    }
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
    // The size of the connection table is machine-wide, so a container cannot set it.
    // A size of 0 tells kube-proxy to leave it alone.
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
    let [init_disk, join_disk] = ["first", "second"].map(|name| roots::clone(&image, name));
    plant_seed(&project, &init_disk, CONTROL_PLANE.seed("init", &init));
    plant_seed(&project, &join_disk, WORKER.seed("join", &[join]));

    let network = TestNetwork::create();
    let started = Instant::now();
    // The seeds set static addresses, so neither container needs a DHCP lease.
    let no_lease = None;
    let control_plane = Container::boot(&network, "first", init_disk, no_lease);
    let worker = Container::boot(&network, "second", join_disk, no_lease);
    let kubeconfig = machine::kubeconfig(&wait_for_kubeadm_success(&control_plane));
    println!("{:>4} s  kubeadm init ended", started.elapsed().as_secs());
    wait_for_kubeadm_success(&worker);
    println!("{:>4} s  kubeadm join ended", started.elapsed().as_secs());

    let api = Api::with_kubeconfig(&network, &project, MINOR, &kubeconfig);
    api.wait_for_nodes(&["first", "second"]);
    api.route_pods();
    machine::run_pods(&api, "first", "second");
    let taints = api.kubectl("get node second --output=jsonpath={.spec.taints[*].key}");
    assert_eq!(taints.stdout, "example.org/baked");

    assert_identities_differ([&control_plane, &worker]);
    // `machine::lab_project` names `builder` as the build user, whom sysprep must remove.
    let traces = "grep -rs builder /etc/passwd /etc/shadow /etc/sudoers.d; ls -d /home/builder";
    assert_eq!(worker.shell(traces).stdout, "");
    let failed = worker.shell("systemctl --failed --no-legend").stdout;
    let log = worker.shell("grep -A8 WARNING /var/log/cloud-init.log");
    assert_eq!(failed, "", "{log}");
}
