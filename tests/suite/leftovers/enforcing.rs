//! A worker enforces Debian's SELinux policy. It needs a kernel of its own, so it runs in qemu. The control
//! plane runs in a container, because two emulated machines starve each other on two processors.

use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use super::booted::bake;
use crate::boot::api::Api;
use crate::boot::container::Container;
use crate::boot::site::TestNetwork;
use crate::boot::{roots, workload};
use crate::support::Project;

/// The script fails unless the node is enforcing, and its services were started with a policy loaded.
const IS_ENFORCING: &str = r#"
[ "$(getenforce)" = Enforcing ]
[ ! -e /.autorelabel ]
for name in kubelet containerd; do grep -q :system_r: "/proc/$(pgrep -ox $name)/attr/current"; done
[ -z "$(restorecon -Rnv /etc/kubernetes /etc/nodebake /etc/systemd /usr/local/bin /usr/bin | tee /dev/stderr)" ]
journalctl --boot --no-pager --output cat | grep -o 'avc: *denied.*' | cut -c1-250 | head -n 30
[ -z "$(systemctl --failed --no-legend | tee /dev/stderr)" ]
"#;

/// A machine in qemu on the test's bridge. Dropping it kills the machine.
struct Machine<'a> {
    project: &'a Project,
    qemu: Child,
}

impl<'a> Machine<'a> {
    fn boot(site: &TestNetwork, project: &'a Project, disk: &str) -> Self {
        site.network.ip("tuntap add vm0 mode tap");
        site.network.ip("link set vm0 master br0 up");
        let options = format!(
            "-nodefaults -display none -machine q35 -accel tcg -cpu Nehalem,model=54 -m 2048 \
            -serial file:console.log -device virtio-rng-pci -drive file={disk},format=raw,if=virtio,cache=unsafe \
            -netdev tap,id=lan,ifname=vm0,script=no,downscript=no -device virtio-net-pci,netdev=lan,romfile="
        );
        let mut qemu = site.network.command("qemu-system-x86_64");
        qemu.args(options.split(' ')).current_dir(project.root());
        let qemu = qemu.stdin(Stdio::null()).spawn().unwrap();
        Self { project, qemu }
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
        if thread::panicking() {
            let console = fs::read(self.project.path("console.log")).unwrap_or_default();
            eprintln!("===== the console\n{}", String::from_utf8_lossy(&console));
        }
    }
}

/// Runs a script on the node itself, through a privileged pod, and asserts that it succeeds.
fn run_on_node(api: &Api, node: &str, script: &str) {
    let enter = [
        "busybox",
        "chroot",
        "/host",
        "/usr/bin/nsenter",
        "--target=1",
        "--mount",
        "/bin/sh",
        "-exc",
        script,
    ];
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "check"},
        "spec": {
            "nodeName": node, "hostPID": true, "hostNetwork": true, "restartPolicy": "Never",
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
            "containers": [{
                "name": "main", "image": "busybox:1.35.0", "command": enter,
                "securityContext": {"privileged": true},
                "volumeMounts": [{"name": "host", "mountPath": "/host"}],
            }],
        },
    });
    api.apply("check", &pod);
    let phase = "get pod check --output=jsonpath={.status.phase}";
    let has_ended = |phase: &str| ["Succeeded", "Failed"].contains(&phase);
    let phase = api.wait("the check has ended", phase, has_ended);
    println!("{}", api.kubectl("logs check").stdout);
    assert_eq!(phase, "Succeeded");
}

#[test(tier = Bases, needs = [roots::NEEDS, Tool("qemu-system-x86_64"), FullRun(&[Lab("selinux")])])]
fn another_node_reaches_a_pod_of_a_node_that_enforces_selinux() {
    let mut worker = roots::addressed("worker", "10.77.0.21");
    worker["network"]["interface"] = json!("eth0");
    worker["selinux"] = json!("enforcing");
    let control_plane = roots::addressed("control-plane", "10.77.0.11");
    let project = roots::project("1.34", json!({"cp1": control_plane, "w1": worker}));
    bake(
        &project,
        "guestfs",
        "selinux/base.raw",
        "--node w1 -o w1.raw",
    );
    let disk = roots::baked(&project, "cp1", "direct");

    let site = TestNetwork::create();
    let _cp1 = Container::boot(&site, "cp1", disk, None);
    let _w1 = Machine::boot(&site, &project, "w1.raw");
    let mut api = Api::new(&site, &project, "1.34");
    api.patience = Duration::from_secs(1200);
    api.wait_for_nodes(&["cp1", "w1"]);
    workload::serve(&api, "w1");
    workload::visit(&api, "visitor", "cp1");
    run_on_node(&api, "w1", IS_ENFORCING);
}
