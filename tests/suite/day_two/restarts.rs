//! These changes take effect only if the update does more than replace a running program's file.

use serde_json::{Value, json};

use super::fleet::{self, APPLY, Etcd, Fleet};
use crate::boot::roots;
use crate::boot::site::TestNetwork;

const SOCKET: &str = "/run/containerd/site-debug.sock";

fn add_drop_in(spec: &mut Value) {
    let content = format!("version = 2\n[debug]\naddress = \"{SOCKET}\"\n");
    spec["defaults"]["files"] =
        json!([{"path": "/etc/containerd/conf.d/debug.toml", "content": content}]);
}

fn pin_cpus(spec: &mut Value) {
    let config = &mut spec["defaults"]["kubelet"]["config"];
    config["cpuManagerPolicy"] = json!("static");
    config["reservedSystemCPUs"] = json!("0");
}

/// Under the static policy this pod gets a CPU of its own, and it prints which one.
fn guaranteed_pod() -> Value {
    let container = json!({
        "name": "main", "image": "busybox:1.35.0",
        "command": ["sh", "-c", "grep Cpus_allowed_list /proc/self/status"],
        "resources": {"limits": {"cpu": "1", "memory": "32Mi"}},
    });
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pinned"},
        "spec": {"nodeName": "w1", "restartPolicy": "Never", "containers": [container]},
    })
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn a_drop_in_of_containerd_and_a_cpu_policy_take_effect() {
    let project = fleet::project("1.34", Etcd::Current, &["cp1", "w1"]);
    // The CPU request of kube-proxy would leave less than a whole CPU to the pod.
    roots::amend(&project, |spec| {
        spec["nodes"]["w1"]["kubeProxy"] = json!({"enabled": false});
        spec["cluster"]["endpoint"] = json!(format!("{}:6443", fleet::address("cp1")));
        spec["cluster"]["dns"]["coredns"] = json!(false);
    });
    fleet::check_later_specs(&project, &[add_drop_in, pin_cpus]);
    let site = TestNetwork::create();
    let fleet = Fleet::found(&site, &project, &["cp1", "w1"]);

    fleet.run("w1", &format!("[ ! -e {SOCKET} ]"));
    roots::amend(&project, add_drop_in);
    fleet.make_bundles();
    fleet.update("w1");
    fleet.run("w1", &format!("[ -S {SOCKET} ]"));

    roots::amend(&project, pin_cpus);
    fleet.make_bundles();
    fleet.carry("w1", "w1");
    fleet.refuses("w1", APPLY, "kubectl drain w1");
    let api = &fleet.api;
    api.wait("w1 drained", "drain w1 --ignore-daemonsets", |_| true);
    fleet.update("w1");
    api.wait("w1 uncordoned", "uncordon w1", |_| true);
    api.apply("pinned", &guaranteed_pod());
    let allowed = api.wait("the pod has run", "logs pinned", |log| !log.is_empty());
    assert_eq!(allowed, "Cpus_allowed_list:\t1\n");
}
