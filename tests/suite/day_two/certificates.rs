//! These tests renew and rotate the certificates of a running cluster.

use serde_json::{Value, json};

use super::clients::Writer;
use super::fleet::{self, APPLY, CONTROL_PLANE, Etcd, Fleet};
use crate::boot::api::Api;
use crate::boot::site::TestNetwork;
use crate::boot::{roots, workload};
use crate::support::{Project, Run};

const NODES: [&str; 5] = ["cp1", "cp2", "cp3", "w1", "pool"];
const EXPIRE_TOKEN: [&str; 3] = ["token", "rotate", "--lifetime=1s"];
const KUBELETS_OWN: &str = "sha256sum /var/lib/kubelet/pki/kubelet-client-current.pem";

/// The certificate that the first API server serves with.
fn served(fleet: &Fleet) -> String {
    let mut curl = fleet.site.network.command("curl");
    curl.args([
        "--silent",
        "--insecure",
        "--noproxy",
        "*",
        "--output",
        "/dev/null",
    ]);
    curl.args(["--write-out", "%{certs}", "https://10.77.0.11:6443/"]);
    curl.succeeds()
}

fn hand_out_kubeconfig(fleet: &Fleet) {
    (fleet.project).ok(&["kubeconfig", "-o", "admin.yaml", "--force"]);
}

/// Goes through a renewal and each phase of a rotation on a copy, with no node to update.
fn check_rotation(project: &Project) {
    let copy = fleet::scratch_copy(project);
    copy.ok(&EXPIRE_TOKEN);
    copy.ok(&["certs", "renew"]);
    for _ in ["trust", "sign", "retire"] {
        copy.ok(&["certs", "rotate-ca"]);
        fleet::make_bundles(&copy);
    }
}

fn default_lifetimes(spec: &mut Value) {
    spec["pki"] = json!({});
}

/// Kills the update of `cp1` once the new certificates are in place, and then runs it again.
fn kill_and_resume_update(fleet: &Fleet) {
    fleet.carry("cp1", "cp1");
    fleet.run(
        "cp1",
        &format!(
            "setsid {APPLY} >/root/out 2>&1 &
            timeout 120 sh -c 'until grep -q waiting /root/out; do sleep 0.1; done' && /bin/kill -KILL -- -$!"
        ),
    );
    fleet.until(
        "cp1",
        "has no update running",
        "flock -n /run/nodebake/update.lock true",
    );
    assert!(
        fleet
            .update("cp1")
            .contains("resuming an unfinished update")
    );
}

/// `as_account` has the arguments with which kubectl uses the old service account token.
fn assert_old_credentials_are_refused(api: &Api, as_account: &str) {
    for name in CONTROL_PLANE {
        let server = format!("--server=https://{}:6443", fleet::address(name));
        let old = api.kubectl(&format!(
            "--kubeconfig=old.yaml --insecure-skip-tls-verify {server} get --raw=/api"
        ));
        assert!(old.stderr.contains("You must be logged in"), "{old}");
    }
    let old = api.kubectl(as_account);
    assert!(old.stderr.contains("You must be logged in"), "{old}");
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn leaves_are_renewed_and_the_cas_and_the_service_account_key_are_rotated() {
    let project = fleet::project("1.34", Etcd::Current, &NODES);
    check_rotation(&project);
    let site = TestNetwork::create();
    let fleet = Fleet::found(&site, &project, &NODES);
    let api = &fleet.api;
    let clone = fleet.node("pool").node_name();
    api.wait_for_node(&clone, "True");
    api.approve_serving_certificate(&clone);
    let mut writer = Writer::start(&fleet);
    project.write("old.yaml", project.read("admin.yaml"));
    let token = api.wait("a token", "create token default --duration=24h", |_| true);
    project.write("empty.yaml", "");
    let as_account = format!(
        "--kubeconfig=empty.yaml --server=https://10.77.0.11:6443 --insecure-skip-tls-verify --token={} get --raw=/api",
        token.trim()
    );
    api.wait("the token is accepted", &as_account, |_| true);
    // The bootstrap token expires here, as it would have long before a real renewal.
    project.ok(&EXPIRE_TOKEN);
    let tokens = "delete secrets --namespace=kube-system --field-selector=type=bootstrap.kubernetes.io/token";
    api.wait("the token is gone", tokens, |_| true);

    let old = served(&fleet);
    let kubelets_own = fleet.run("pool", KUBELETS_OWN);
    project.ok(&["certs", "renew"]);
    fleet.make_bundles();
    kill_and_resume_update(&fleet);
    NODES[1..].iter().for_each(|name| drop(fleet.update(name)));
    assert!(old.contains("BEGIN CERTIFICATE") && served(&fleet) != old);
    assert_eq!(fleet.run("pool", KUBELETS_OWN), kubelets_own);

    project.ok(&["certs", "rotate-ca"]);
    fleet.update_all();
    hand_out_kubeconfig(&fleet);
    api.wait(
        "CoreDNS restarts",
        "rollout restart deployment --namespace=kube-system",
        |_| true,
    );
    for _ in ["sign", "retire"] {
        project.ok(&["certs", "rotate-ca"]);
        fleet.update_all();
        hand_out_kubeconfig(&fleet);
        writer.await_writes();
    }
    assert_ne!(fleet.run("pool", KUBELETS_OWN), kubelets_own);

    assert_old_credentials_are_refused(api, &as_account);

    fleet.await_members(&CONTROL_PLANE);
    // The old CA signed the certificate that was approved before.
    api.approve_serving_certificate(&clone);
    workload::serve(api, "w1");
    workload::visit(api, "visitor", &clone);
    writer.check(&fleet, &CONTROL_PLANE);
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn a_cluster_whose_certificates_have_expired_is_mended_node_by_node() {
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    roots::amend(&project, |spec| spec["pki"] = json!({"leafLifetime": "3m"}));
    fleet::check_later_specs(&project, &[default_lifetimes]);
    project.ok(&["certs", "issue"]);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    fleet.await_log("cp1", "nodebake-expiry", "apiserver expires in 0 days");
    let mut writer = Writer::start(&fleet);
    fleet.until(
        "cp1",
        "expired",
        "nodebake-expiry once | grep 'etcd-peer has expired'",
    );
    // Connections that are open outlive their certificates.
    CONTROL_PLANE.iter().for_each(|name| fleet.stop(name));
    CONTROL_PLANE.iter().for_each(|name| fleet.start(name));

    roots::amend(&project, default_lifetimes);
    project.ok(&["certs", "renew"]);
    hand_out_kubeconfig(&fleet);
    fleet.make_bundles();
    let outcome = fleet.try_update("cp1", "--timeout=10");
    assert!(outcome.stderr.contains("keeps the new files"), "{outcome}");
    for name in ["cp2", "cp3", "cp1"] {
        fleet.update(name);
    }
    fleet.await_members(&CONTROL_PLANE);
    writer.await_writes();
    writer.check(&fleet, &CONTROL_PLANE);
}
