//! The real API server and kubeadm judge the files for auditing, OIDC and admission.
//! These tests also cover people's kubeconfigs and the floating address.

use serde_json::json;

use super::{new_ca, yaml};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::silent::{RENDER, project, rendered};
use crate::support::{Project, Run, lab, offline, rehearsal};
use crate::versions::judge::{self, judge};
use crate::versions::launch::Launch;

fn with_policies(minor: &str, bootstrap: &str) -> Project {
    let mut cluster = json!({
        "audit": {},
        "oidc": {"issuer": "https://id.example.org", "clientId": "k8s", "ca": "ca.pem", "groupsClaim": "groups", "requiredClaims": {"a": "b", "c": "d"}},
        "admission": {"EventRateLimit": {"limits": [{"type": "Server", "qps": 5, "burst": 9}]}, "AlwaysPullImages": {}},
    });
    if minor >= "1.23" {
        cluster["podSecurity"] =
            json!({"enforce": "restricted", "exemptNamespaces": ["kube-system", "cni"]});
    }
    let project = project(
        &format!("{}, bootstrap: {bootstrap}", lab::version(minor)),
        &format!("cluster: {cluster}"),
    );
    new_ca(&project, "ca");
    project
}

fn api_server_accepts(minor: &str) {
    let project = with_policies(minor, "static");
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    let launch = Launch::all(&project.path("out/cp1"))
        .into_iter()
        .find(|launch| launch.component == "kube-apiserver")
        .unwrap();
    let oidc = if minor >= "1.30" {
        "--authentication-config"
    } else {
        "--oidc-issuer-url"
    };
    assert_has(
        &launch.args.join(" "),
        &[
            oidc,
            "--audit-policy-file",
            "--encryption-provider-config",
            "NodeRestriction,AlwaysPullImages,EventRateLimit",
        ],
    );
    judge(minor, &launch).unwrap_or_else(|said| panic!("{minor}: {said}"));
}

#[test(needs = [judge::NEEDS, Minors(&[22, 24, 34])])]
fn the_api_server_takes_them_by_flags_and_by_its_configuration() {
    ["1.22", "1.24", "1.34"]
        .into_iter()
        .for_each(api_server_accepts);
}

#[test(tier = Matrix, needs = [judge::NEEDS, FullRun(&[Minors(&lab::MINORS)])])]
fn the_api_server_of_every_minor_takes_them() {
    for minor in lab::MINORS {
        rehearsal::part(|| api_server_accepts(&format!("1.{minor}")));
    }
}

#[test(needs = [Lab("kubernetes/1.34")])]
fn kubeadm_lays_the_patch_over_its_api_server() {
    let project = with_policies("1.34", "kubeadm");
    assert_has(
        &project.run(&RENDER).stderr,
        &["patches.directory: /etc/kubernetes/patches"],
    );
    assert!(!project.path("out/w1/etc/kubernetes/patches").exists());
    offline("sh")
        .args(["-ec", "mount --bind out/cp1/etc /etc; ip link add host0 type veth; ip link set host0 up; ip address add 10.77.0.11/24 dev host0; ip route add default dev host0; exec \"$@\"", "sh"])
        .arg(lab::binaries("1.34").join("kubeadm"))
        .args("init phase control-plane apiserver --patches=/etc/kubernetes/patches --apiserver-advertise-address=10.77.0.11".split(' '))
        .arg(format!("--kubernetes-version={}", lab::version("1.34")))
        .current_dir(project.root())
        .succeeds();
    let container = yaml(
        &project,
        "out/cp1/etc/kubernetes/manifests/kube-apiserver.yaml",
    )["spec"]["containers"][0]
        .take();
    assert_has(
        &container["command"].to_string(),
        &[
            "=NodeRestriction",
            "--audit-log-path",
            "--authentication-config",
            "--admission-control-config-file",
        ],
    );
    assert_has(
        &container["volumeMounts"].to_string(),
        &["/etc/kubernetes/policies", "/var/log/kubernetes/audit"],
    );
}

#[test(needs = [Tool("openssl")])]
fn a_person_gets_a_short_lived_certificate_with_each_group() {
    for algorithm in ["ecdsa-p256", "rsa-2048"] {
        let project = rendered(&format!(
            "cluster: {{vip: {{address: 10.77.0.10}}}}\npki: {{keyAlgorithm: {algorithm}}}"
        ));
        let state = project.read(".nodebake/state.json");
        project.ok(&[
            "kubeconfig",
            "--user",
            "José",
            "--group",
            "a",
            "--group",
            "b,c",
            "-o",
            "own",
        ]);
        assert_eq!(project.read(".nodebake/state.json"), state);
        assert_eq!(
            yaml(&project, "own")["clusters"][0]["cluster"]["server"],
            "https://10.77.0.10:6443"
        );
        let said = sh(
            &project,
            "sed -n 's/.*client-certificate-data: //p' own | base64 -d >own.pem
            openssl verify -purpose sslclient -CAfile out/w1/etc/kubernetes/ssl/ca.pem own.pem
            openssl x509 -in own.pem -noout -subject -nameopt utf8,sep_comma_plus -checkend 28000
            ! openssl x509 -in own.pem -noout -checkend 29000",
        );
        assert_has(&said, &["O=a,O=b,O=c,CN=José"]);
        assert_has(
            &project.refused(&[
                "kubeconfig",
                "--strict",
                "--user=a",
                "--group=system:masters",
            ]),
            &["an admin"],
        );
    }
}

#[test(needs = [Tool("openssl")])]
fn the_floating_address_is_in_the_certificate_and_two_clusters_differ() {
    let settings = |address: &str| {
        let project = rendered(&format!("cluster: {{vip: {{address: {address}}}}}"));
        assert_has(
            &sh(
                &project,
                "openssl x509 -in out/cp1/etc/kubernetes/ssl/apiserver.pem -text",
            ),
            &[address],
        );
        assert_has(
            &project.read("out/w1/etc/kubernetes/node-kubeconfig.yaml"),
            &[address],
        );
        sh(
            &project,
            "grep -E '^(ROUTER_ID|TAG)=' out/cp1/etc/nodebake/settings/nodebake-vip",
        )
    };
    let [first, second, third] = ["10.77.0.10", "10.77.0.9", "10.77.1.10"].map(settings);
    assert!(first.lines().next() != second.lines().next() && first != third);
}
