//! These tests cover `verify --profile cis`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::bake::sh;
use crate::cli::{assert_has, with_settings};
use crate::support::{Project, repository};

/// `flag POD NAME [VALUE]` sets or drops a flag, and `kubelet NAME=VALUE` adds one.
const TOOLS: &str = r#"cd image/etc/kubernetes; api=kube-apiserver manager=kube-controller-manager
flag() { sed -i -e "/- --$2=/d" ${3:+-e "s|^\( *- \)$1\$|&\n\1--$2=$3|"} manifests/$1.manifest; }
kubelet() { sed -i "s|--v=2|& --$1|" kubelet.env; }
"#;

#[rustfmt::skip]
const FAULTS: &[(&str, &str)] = &[
    ("1.1.1", "chmod 644 manifests/$api.manifest"), ("1.1.2", "chown 5 manifests/$api.manifest"),
    ("1.1.3", "chmod 640 manifests/$manager.manifest"), ("1.1.4", "chgrp 5 manifests/$manager.manifest"),
    ("1.1.5", "chmod 700 manifests/kube-scheduler.manifest"), ("1.1.6", "chown 5 manifests/kube-scheduler.manifest"),
    ("1.1.7", "chmod 604 manifests/etcd.manifest"), ("1.1.8", "chown 5 manifests/etcd.manifest"),
    ("1.1.9", "chmod 644 ../cni/net.d/*"), ("1.1.10", "chown 5 ../cni/net.d/*"),
    ("1.1.11", "chmod 750 ../../var/lib/etcd"), ("1.1.12", "chown 0:0 ../../var/lib/etcd"),
    ("1.1.13", "chmod 644 admin-kubeconfig.yaml"), ("1.1.14", "chown 5 admin-kubeconfig.yaml"),
    ("1.1.15", "chmod 644 kube-scheduler-kubeconfig.yaml"), ("1.1.16", "chown 5 kube-scheduler-kubeconfig.yaml"),
    ("1.1.17", "chmod 644 $manager-kubeconfig.yaml"), ("1.1.18", "chown 5 $manager-kubeconfig.yaml"),
    ("1.1.19", "chown 5 ssl/admin.pem"), ("1.1.20", "chmod 664 ssl/etcd-ca.pem"), ("1.1.21", "chmod 640 ssl/ca-key.pem"),
    ("1.1.21", "mv ssl real; ln -s real ssl; chmod 640 real/ca-key.pem"),
    ("1.2.1", "flag $api anonymous-auth"),
    ("1.2.2", "flag $api token-auth-file /tokens"),
    ("1.2.3 1.2.9 1.2.11 1.2.14", "flag $api enable-admission-plugins"),
    ("1.2.4", "flag $api kubelet-client-key"),
    ("1.2.5", "flag $api kubelet-certificate-authority"),
    ("1.2.6", "flag $api authorization-mode Node,RBAC,AlwaysAllow"),
    ("1.2.7", "flag $api authorization-mode RBAC"),
    ("1.2.8", "echo 'authorizers: [{type: Node}]' >own; flag $api authorization-config /etc/kubernetes/own"),
    ("1.2.10", "sed -i 's/=NodeRestriction/&,AlwaysAdmit/' manifests/$api.manifest"),
    ("1.2.12", "flag $api disable-admission-plugins ServiceAccount"),
    ("1.2.13", "flag $api disable-admission-plugins NamespaceLifecycle"),
    ("1.2.15", "flag $api profiling"),
    ("1.2.16", "flag $api audit-log-path"),
    ("1.2.17", "flag $api audit-log-maxage 29"),
    ("1.2.18", "flag $api audit-log-maxbackup 9"),
    ("1.2.19", "flag $api audit-log-maxsize"),
    ("1.2.21", "flag $api service-account-lookup false"),
    ("1.2.22", "flag $api service-account-key-file"),
    ("1.2.23", "flag $api etcd-certfile"),
    ("1.2.24", "flag $api tls-private-key-file"),
    ("1.2.25", "flag $api client-ca-file"),
    ("1.2.26", "flag $api etcd-cafile"),
    ("1.2.27 1.2.28", "flag $api encryption-provider-config"),
    ("1.2.28", "sed -i s/secretbox/aesgcm/ ssl/encryption.yaml"),
    ("1.2.29", "flag $api tls-cipher-suites TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_RC4_128_SHA"),
    ("1.2.30", "flag $api service-account-extend-token-expiration"),
    ("1.3.1", "flag $manager terminated-pod-gc-threshold"),
    ("1.3.2", "flag $manager profiling true"),
    ("1.3.3", "flag $manager use-service-account-credentials"),
    ("1.3.4", "flag $manager service-account-private-key-file"),
    ("1.3.5", "flag $manager root-ca-file"),
    ("1.3.6", "flag $manager feature-gates A=true,RotateKubeletServerCertificate=false"),
    ("1.3.7", "flag $manager bind-address 0.0.0.0"),
    ("1.4.1", "flag kube-scheduler profiling"),
    ("1.4.2", "flag kube-scheduler bind-address 0.0.0.0"),
    ("2.1", "flag etcd key-file"), ("2.2", "flag etcd client-cert-auth false"), ("2.3", "flag etcd auto-tls true"),
    ("2.4", "flag etcd peer-cert-file"), ("2.5", "flag etcd peer-client-cert-auth"), ("2.6", "flag etcd peer-auto-tls true"),
    ("2.7", "cp ssl/ca.pem ssl/etcd-ca.pem"),
    ("3.2.1", "flag $api audit-policy-file"),
    ("4.1.1", "chmod 644 ../systemd/system/kubelet.service"), ("4.1.2", "chown 5 ../systemd/system/kubelet.service"),
    ("4.1.3", "chmod 644 kube-proxy-kubeconfig.yaml"), ("4.1.4", "chown 5 kube-proxy-kubeconfig.yaml"),
    ("4.1.5", "chmod 644 node-kubeconfig.yaml"), ("4.1.6", "chown 5 node-kubeconfig.yaml"),
    ("1.1.20 4.1.7", "chmod 666 ssl/ca.pem"), ("1.1.19 4.1.8", "chown 5 ssl/ca.pem"),
    ("4.1.9", "chmod 644 kubelet-config.yaml"), ("4.1.10", "chown 5 kubelet-config.yaml"),
    ("4.2.1", "kubelet anonymous-auth=true"),
    ("4.2.2", "sed -i s/Webhook/AlwaysAllow/ kubelet-config.yaml"),
    ("4.2.3", "kubelet client-ca-file="),
    ("4.2.4", "kubelet read-only-port=10255"),
    ("4.2.5", "echo 'streamingConnectionIdleTimeout: 0s' >>kubelet-config.yaml"),
    ("4.2.6", "echo 'makeIPTablesUtilChains: false' >>kubelet-config.yaml"),
    ("4.2.7", "echo other >../hostname"),
    ("4.2.9", "sed -i /tlsCertFile/d kubelet-config.yaml"),
    ("4.2.10", "kubelet rotate-certificates=false"),
    ("4.2.11", "echo 'featureGates: {RotateKubeletServerCertificate: false}' >>kubelet-config.yaml"),
    ("4.2.12", "sed -i s/TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256/TLS_RSA_WITH_RC4_128_SHA/ kubelet-config.yaml"),
    ("4.2.13", "kubelet pod-max-pids=-1"),
    ("4.2.14", "sed -i /seccompDefault/d kubelet-config.yaml"),
    ("4.3.1", "sed -i /^metricsBindAddress/d kube-proxy-config.yaml; echo 'metricsBindAddress: 0.0.0.0:10249' >>kube-proxy-config.yaml"),
];

fn hardened(settings: &[&str]) -> Project {
    let project = Project::new(
        &std::fs::read_to_string(repository("examples/hardened/nodebake.yaml")).unwrap(),
    );
    project.ok(&with_settings(
        &[
            "render",
            "--all",
            "--strict",
            "--skip-tags=artifacts",
            "-o",
            "out",
        ],
        settings,
    ));
    project
}

/// Returns the numbers of the CIS controls, grouped by their status.
pub fn controls(project: &Project, image: &str) -> BTreeMap<String, BTreeSet<String>> {
    let outcome = project.run(&["verify", "--no-spec", "--profile=cis", "--json", image]);
    let report: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for check in report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["needsPerson"].is_boolean())
    {
        let [status, name] = ["status", "name"].map(|key| check[key].as_str().unwrap().to_owned());
        found.entry(status).or_default().insert(name);
    }
    found
}

#[test(needs = [Root])]
fn each_control_fails_on_its_fault_and_on_no_other() {
    let project = hardened(&[
        "defaults.apiServer.extraArgs.anonymous-auth=false",
        "cluster.admission.AlwaysPullImages={}",
        "defaults.files=[{path: /etc/cni/net.d/a.conflist, content: '{}', mode: '0600'}]",
    ]);
    let sound = controls(&project, "out/cp1");
    assert_eq!(
        sound.keys().collect::<Vec<_>>(),
        ["manual", "passed"],
        "{sound:?}"
    );
    let numbers = |text: &str| -> BTreeSet<_> { text.split(' ').map(String::from).collect() };
    assert_eq!(
        sound["passed"],
        FAULTS
            .iter()
            .flat_map(|(failing, _)| numbers(failing))
            .collect()
    );
    for (failing, fault) in FAULTS {
        sh(
            &project,
            &format!("rm -rf image; cp -a out/cp1 image; {TOOLS}{fault}"),
        );
        assert_eq!(
            controls(&project, "image").remove("failed"),
            Some(numbers(failing)),
            "{fault}"
        );
    }
}

#[test(needs = [Root])]
fn the_example_passes_and_a_plain_cluster_is_told_what_it_lacks() {
    let project = hardened(&[]);
    for node in ["cp1", "w1"] {
        let said = project.ok(&[
            "verify",
            "-n",
            node,
            "--skip-tags=artifacts",
            "--profile=cis",
            "--junit=cis.xml",
            &format!("out/{node}"),
        ]);
        assert_has(
            &said,
            &["ok   4.2.1 The kubelet", "ask  5 ", "for manual review"],
        );
        assert_has(
            &project.read("cis.xml"),
            &[
                "name=\"4.2.1 The kubelet",
                "failures=\"0\"",
                "message=\"needs manual review",
            ],
        );
    }
    let plain = crate::silent::rendered("");
    let outcome = plain.run(&[
        "verify",
        "--no-spec",
        "--profile=cis",
        "--skip=1.2.17",
        "out/cp1",
    ]);
    assert_eq!(outcome.code, Some(1));
    assert_has(
        &outcome.stdout,
        &[
            "FAIL 1.2.16",
            "skip 1.2.17",
            "warn 1.2.11 The API server has the plugin AlwaysPullImages (needs manual review)",
        ],
    );
}
