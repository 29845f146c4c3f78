//! These tests check the site's settings in clusters that run under systemd-nspawn.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::outside::{HOST, ISSUER, Outside, PROXY, REGISTRY};
use crate::bake::sh;
use crate::boot::api::Api;
use crate::boot::roots;
use crate::boot::site::TestNetwork;
use crate::cli::assert_has;
use crate::day_two::fleet::{self, CONTROL_PLANE, Etcd, Fleet};
use crate::support::Need::{self, All, Lab, Tool};
use crate::support::{Outcome, Project, Run, lab, repository};

const VIP: &str = "10.77.0.10";
const PASSWORD: &str = "correct-horse-battery-staple";
const ROTATE: [&str; 2] = ["encryption", "rotate"];

const NEEDS: Need = All(&[Fleet::NEEDS, Lab("site"), Tool("ssh"), Tool("tinyproxy")]);

fn project(names: &[&str]) -> Project {
    let project = fleet::project("1.34", Etcd::Current, names);
    std::os::unix::fs::symlink(lab::path("site/base.raw"), project.path("base.raw")).unwrap();
    project
}

/// Makes the bundles of these phases of a key's rotation, on a [`fleet::scratch_copy`].
fn check_key_rotation(copy: Project, phases: usize) {
    for _ in 0..phases {
        copy.ok(&ROTATE);
        fleet::make_bundles(&copy);
    }
}

/// Returns a pod that meets the Pod Security level `restricted`, unless it is privileged.
fn pod(image: &str, is_privileged: bool) -> Value {
    let rights = json!({
        "privileged": is_privileged, "allowPrivilegeEscalation": is_privileged, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({"name": "main", "image": image, "command": ["sh", "-c", "echo up; exec sleep 3600"], "securityContext": rights});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "own"}, "spec": {"containers": [container]}})
}

fn run_pod(api: &Api, image: &str) {
    api.apply("pod", &pod(image, false));
    api.wait("pod runs", "logs own", |logs| logs == "up\n");
}

fn make_secret(api: &Api) {
    api.wait(
        "Secret made",
        &format!("create secret generic login --from-literal=password={PASSWORD}"),
        |_| true,
    );
    api.wait(
        "ConfigMap made",
        "create configmap open --from-literal=text=seen-by-anyone",
        |_| true,
    );
}

/// Returns the first bytes that etcd stores for the Secret.
fn stored(fleet: &Fleet) -> String {
    let key = "$(printf /registry/secrets/default/login | base64)";
    let range = format!(
        r#"cd /etc/kubernetes/ssl; curl -sS --cacert etcd-ca.pem --cert apiserver-etcd-client.pem --key apiserver-etcd-client-key.pem https://127.0.0.1:2379/v3/kv/range -d "{{\"key\":\"{key}\"}}""#
    );
    fleet.run("cp1", &format!(r#"{range} | sed 's/.*"value":"\([^"]*\)".*/\1/' | base64 -d | head -c 33 | tr -cd '[:print:]'"#))
}

fn assert_nowhere_in_the_clear(fleet: &Fleet) {
    let holders = |text| {
        fleet.run(
            "cp1",
            &format!("grep -rla {text} /var/lib/etcd /var/log/kubernetes || true"),
        )
    };
    let snapshot = fleet.run("cp1", "nodebake-etcd snapshot");
    assert_has(
        &holders("seen-by-anyone"),
        &[snapshot.trim(), "member/snap/db"],
    );
    // The audit log would have the password in base64.
    assert_eq!(
        holders(PASSWORD) + &holders("Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5"),
        ""
    );
}

fn holders<'a>(fleet: &Fleet, names: &[&'a str]) -> Vec<&'a str> {
    let holds = |name: &&str| {
        !fleet
            .run(name, &format!("ip -o address show to {VIP}"))
            .is_empty()
    };
    names.iter().copied().filter(holds).collect()
}

#[track_caller]
fn assert_back_soon(api: &Api, since: Instant, what: &str) {
    let ask = || {
        api.command()
            .args(["--request-timeout=1s", "get", "namespace", "default"])
            .outcome()
    };
    while ask().code != Some(0) {
        assert!(
            since.elapsed() < Duration::from_secs(15),
            "{what}: {}",
            ask()
        );
    }
    println!(
        "  kubectl works {:.1} s after {what}",
        since.elapsed().as_secs_f32()
    );
    assert!(since.elapsed() < Duration::from_secs(15));
}

fn hardened_project(names: &[&str]) -> Project {
    let project = project(names);
    let example = std::fs::read_to_string(repository("examples/hardened/nodebake.yaml")).unwrap();
    roots::amend(&project, |spec| {
        json_patch::merge(spec, &serde_saphyr::from_str(&example).unwrap());
        spec["nodes"]["w1"]["labels"] = json!({"node-role.kubernetes.io/edge": ""});
    });
    project
}

fn assert_only_a_restricted_pod_runs(api: &Api, project: &Project) {
    run_pod(api, "busybox:1.35.0");
    project.write("privileged.json", pod("busybox:1.35.0", true).to_string());
    assert_has(
        &api.kubectl("create --dry-run=server --filename=privileged.json")
            .stderr,
        &["violates PodSecurity \"restricted"],
    );
}

fn assert_the_secret_is_audited_without_its_content(fleet: &Fleet) {
    let [holder] = holders(fleet, &CONTROL_PLANE)[..] else {
        panic!("not one holder")
    };
    fleet.until(holder, "has logged the request", r#"grep '"verb":"create".*"resource":"secrets".*"name":"login"' /var/log/kubernetes/audit/audit.log"#);
    assert_eq!(fleet.run(holder, "grep -c -e Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5 -e correct-horse /var/log/kubernetes/audit/audit.log || true"), "0\n");
}

/// A node refuses the next phase of a rotation while the other nodes lack the present one.
fn assert_a_hasty_update_is_refused(fleet: &Fleet, project: &Project) {
    sh(project, "cp -a .nodebake hasty");
    project.ok(&["encryption", "rotate", "--state=hasty"]);
    project.ok(&[
        "update",
        "-n",
        "cp1",
        "--state=hasty",
        "--base=base.raw",
        "--force",
        "-o",
        "bundles/cp1.tar",
    ]);
    assert_has(
        &fleet.try_update("cp1", "").stderr,
        &["could not read the other's Secrets"],
    );
}

/// Reads the Secret from each API server in turn, and returns how many reads succeeded.
/// Every API server that is ready must be able to decrypt the Secret.
fn read_secret_until(is_done: &AtomicBool, reader: &Api) -> usize {
    let mut reads = 0;
    for name in CONTROL_PLANE
        .iter()
        .cycle()
        .take_while(|_| !is_done.load(Ordering::Relaxed))
    {
        let said = reader.kubectl(&format!(
            "--server=https://{}:6443 get secret login",
            fleet::address(name)
        ));
        assert!(
            !said.stderr.contains("transform") && !said.stderr.contains("decrypt"),
            "{said}"
        );
        reads += usize::from(said.code == Some(0));
        std::thread::sleep(Duration::from_secs(1));
    }
    reads
}

/// Takes the control plane through the three phases of a key rotation, while another thread reads the Secret.
fn rotate_key_while_reading(fleet: &Fleet, site: &TestNetwork, project: &Project) {
    let first_key = stored(fleet);
    let is_done = AtomicBool::new(false);
    let reader = Api::new(site, project, "1.34");
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| read_secret_until(&is_done, &reader));
        let rotated = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for phase in 1..=3 {
                project.ok(&ROTATE);
                fleet.make_bundles();
                fleet.update("cp1");
                if phase == 1 {
                    assert_a_hasty_update_is_refused(fleet, project);
                }
                fleet.update("cp2");
                assert_eq!(stored(fleet) == first_key, phase < 3);
                fleet.update("cp3");
            }
        }));
        is_done.store(true, Ordering::Relaxed);
        println!(
            "  the Secret was read {} times meanwhile",
            reading.join().unwrap()
        );
        rotated.unwrap();
    });
}

/// Kills the API server of the node that holds the floating address, and then the whole of the next such node.
fn assert_the_address_fails_over(fleet: &mut Fleet) {
    let [first] = holders(fleet, &CONTROL_PLANE)[..] else {
        panic!("not one holder")
    };
    let since = Instant::now();
    // With no kubelet, nothing starts the API server again.
    fleet.run(
        first,
        "systemctl stop kubelet; pkill -KILL -x kube-apiserver",
    );
    assert_back_soon(&fleet.api, since, "its API server was killed");
    let [second] = holders(fleet, &CONTROL_PLANE)[..] else {
        panic!("not one holder")
    };
    assert_ne!(first, second);
    fleet.run(first, "systemctl start kubelet");
    fleet.await_members(&CONTROL_PLANE);
    let since = Instant::now();
    fleet.stop(second);
    assert_back_soon(&fleet.api, since, "its node was killed");
}

#[test(tier = Site, needs = [NEEDS])]
fn the_hardened_example_keeps_its_address_and_its_secrets() {
    let names = ["cp1", "cp2", "cp3", "w1"];
    let project = hardened_project(&names);
    check_key_rotation(fleet::scratch_copy(&project), 3);
    for name in names {
        fleet::bake(project.command(&[]), name);
        project.ok(&[
            "verify",
            "--profile=cis",
            "-n",
            name,
            &format!("{name}.raw"),
        ]);
    }
    let site = TestNetwork::create();
    let mut fleet = Fleet::boot_baked(&site, &project, &names);
    assert_has(&project.read("admin.yaml"), &[VIP]);
    fleet.await_members(&CONTROL_PLANE);
    assert_only_a_restricted_pod_runs(&fleet.api, &project);
    fleet.api.wait(
        "role given",
        "get nodes --selector=node-role.kubernetes.io/edge --output=name",
        |nodes| nodes == "node/w1\n",
    );

    make_secret(&fleet.api);
    assert_the_secret_is_audited_without_its_content(&fleet);
    assert_nowhere_in_the_clear(&fleet);

    rotate_key_while_reading(&fleet, &site, &project);
    assert_has(&stored(&fleet), &["k8s:enc:secretbox"]);
    assert_nowhere_in_the_clear(&fleet);
    fleet.await_members(&CONTROL_PLANE);

    assert_the_address_fails_over(&mut fleet);
    fleet.api.wait(
        "Secret read",
        "get secret login --output=go-template={{.data.password|base64decode}}",
        |password| password == PASSWORD,
    );
}

fn ssh(site: &TestNetwork, project: &Project, key: &str, command: &str) -> Outcome {
    let mut ssh = site.network.command("ssh");
    ssh.args(
        "-F none -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i"
            .split(' '),
    );
    ssh.arg(project.path(key))
        .args(["ops@10.77.0.31", command])
        .outcome()
}

fn change_settings(project: &Project) {
    let settings = json!({
        "cluster": {"encryption": {"enabled": true}, "vip": {"address": VIP}, "audit": {}, "podSecurity": {}},
        "defaults": {"users": {"ops": {"sshKeys": project.read("second.pub")}}, "kernelArgs": ["hugepages=1"], "proxy": {"noProxy": ["a.example.org"]}},
    });
    roots::amend(project, |spec| json_patch::merge(spec, &settings));
}

/// Makes two SSH keys, and gives the spec the proxy, the OIDC provider and a user with the first key.
fn write_first_settings(project: &Project) {
    sh(
        project,
        "for key in first second; do ssh-keygen -q -t ed25519 -N '' -f $key; done",
    );
    roots::amend(project, |spec| {
        json_patch::merge(
            spec,
            &json!({
                "cluster": {"encryption": {"enabled": false}, "oidc": {"issuer": ISSUER, "clientId": "k8s", "groupsClaim": "groups"}},
                "defaults": {"proxy": {"http": PROXY, "https": PROXY}, "trustedCas": "company.pem", "users": {"ops": {"sshKeys": project.read("first.pub"), "sudo": true}}},
            }),
        );
    });
}

/// One person has a client certificate, and another has an OIDC token.
fn assert_people_are_authenticated(api: &Api, project: &Project, outside: &Outside) {
    let claims = json!({"iss": ISSUER, "aud": "k8s", "sub": "ada", "groups": ["system:masters"], "exp": 4_000_000_000_u64});
    project.write(
        "person.yaml",
        project.ok(&["kubeconfig", "--user=grace", "--group=dev,ops,on-call"]),
    );
    api.wait(
        "named user known",
        "--kubeconfig=person.yaml auth whoami",
        |identity| identity.contains("grace") && identity.contains("[dev ops on-call "),
    );
    let by_token = format!(
        "--kubeconfig=/dev/null --server=https://10.77.0.11:6443 --insecure-skip-tls-verify --token={}",
        outside.token(&claims)
    );
    api.wait(
        "OIDC user known",
        &format!("{by_token} auth whoami"),
        |identity| {
            identity.contains(&format!("{ISSUER}#ada")) && identity.contains("oidc:system:masters")
        },
    );
    assert_has(
        &api.kubectl(&format!("{by_token} get secrets")).stderr,
        &["Forbidden"],
    );
}

fn assert_updates_bring_new_settings(fleet: &Fleet, site: &TestNetwork, project: &Project) {
    let api = &fleet.api;
    make_secret(api);
    assert!(stored(fleet).starts_with("k8s") && !stored(fleet).contains("enc"));
    change_settings(project);
    project.ok(&ROTATE);
    fleet.update_all();
    assert_has(
        &ssh(site, project, "first", "true").stderr,
        &["Permission denied"],
    );
    let look = "sudo cat /etc/kubernetes/node-kubeconfig.yaml /boot/extlinux/extlinux.conf /proc/$(pidof containerd)/environ";
    assert_has(
        &ssh(site, project, "second", look).stdout,
        &[
            &format!("https://{VIP}:6443"),
            "quiet hugepages=1",
            "a.example.org",
        ],
    );
    project.ok(&ROTATE);
    fleet.make_bundles();
    fleet.update("cp1");
    assert_has(&stored(fleet), &["k8s:enc:secretbox"]);
    api.wait(
        "logs through the floating address",
        &format!("--server=https://{VIP}:6443 logs own"),
        |logs| logs == "up\n",
    );
}

#[test(tier = Site, needs = [NEEDS])]
fn a_cluster_behind_a_proxy_lets_people_in_and_takes_new_settings() {
    let project = project(&["cp1", "pool"]);
    let site = TestNetwork::create();
    let outside = Outside::start(&site, &project);
    write_first_settings(&project);
    let copy = fleet::scratch_copy(&project);
    change_settings(&copy);
    check_key_rotation(copy, 2);
    let fleet = Fleet::found(&site, &project, &["cp1", "pool"]);
    let api = &fleet.api;
    let clone = fleet.node("pool").node_name();
    api.wait_for_node(&clone, "True");
    api.approve_serving_certificate(&clone);
    assert_eq!(ssh(&site, &project, "first", "sudo id -u").stdout, "0\n");
    assert_has(
        &ssh(&site, &project, "second", "true").stderr,
        &["Permission denied (publickey)"],
    );

    let image = format!("{REGISTRY}/team/busybox:1");
    fleet.run("cp1", &format!("ctr -n k8s.io images tag docker.io/library/busybox:1.35.0 {image} && ctr -n k8s.io images push {image}"));
    run_pod(api, &image);
    assert_has(
        &project.read("proxy.log"),
        &[&format!("CONNECT {REGISTRY}")],
    );

    assert_people_are_authenticated(api, &project, &outside);

    assert_updates_bring_new_settings(&fleet, &site, &project);

    let log = project.read("proxy.log");
    let asked: BTreeSet<_> = log
        .lines()
        .filter_map(|line| line.split("): ").nth(1)?.split(' ').nth(1))
        .collect();
    assert_eq!(asked, BTreeSet::from([REGISTRY, &format!("{HOST}:8443")]));
}
