//! nodebake maps the variables of kubespray and image-builder to its own settings.

use serde_json::{Value, json};

use super::yaml;
use crate::cli::assert_has;
use crate::silent::RENDER;
use crate::support::{Outcome, Project, lab};
use crate::versions::judge::judge;
use crate::versions::launch::Launch;

/// Each row has a variable that kubespray's hardening guide sets, a value like the guide's, and text that the node's
/// files must then hold. A leading `!` means that no file may hold the text.
#[rustfmt::skip]
const HARDENING: [(&str, &str, &str); 40] = [
    ("authorization_modes", "[Node, RBAC]", "--authorization-mode=Node,RBAC"),
    ("kube_apiserver_request_timeout", "90s", "--request-timeout=90s"),
    ("kube_apiserver_service_account_lookup", "true", "--service-account-lookup=true"),
    ("kubernetes_audit", "true", "--audit-policy-file"),
    ("audit_log_path", "/var/log/api.json", "--audit-log-path=/var/log/kubernetes/audit/api.json"),
    ("audit_log_maxage", "31", "--audit-log-maxage=31"),
    ("audit_log_maxbackups", "11", "--audit-log-maxbackup=11"),
    ("audit_log_maxsize", "101", "--audit-log-maxsize=101"),
    ("tls_min_version", "VersionTLS12", "tlsMinVersion: VersionTLS12"),
    ("tls_cipher_suites", "[TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305]", "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305\n"),
    ("kube_encrypt_secret_data", "true", "--encryption-provider-config"),
    ("kube_encryption_resources", "[secrets]", "- secrets"),
    ("kube_encryption_algorithm", "secretbox", "secretbox:"),
    ("kube_apiserver_enable_admission_plugins", "[EventRateLimit, AlwaysPullImages, NodeRestriction, PodNodeSelector, PodSecurity]", "AlwaysPullImages,NodeRestriction,PodNodeSelector,PodSecurity"),
    ("kube_apiserver_admission_control_config_file", "true", "--admission-control-config-file"),
    ("kube_apiserver_admission_event_rate_limits", "{a: {type: Namespace, qps: 50, burst: 100, cache_size: 2000}, b: {type: User, qps: 5, burst: 9}}", "cacheSize: 2000"),
    ("kube_profiling", "false", "--profiling=false"),
    ("remove_anonymous_access", "true", "!system:anonymous"),
    ("kube_controller_manager_bind_address", "127.0.0.2", "--bind-address=127.0.0.2"),
    ("kube_controller_terminated_pod_gc_threshold", "50", "--terminated-pod-gc-threshold=50"),
    ("kube_controller_feature_gates", "[RotateKubeletServerCertificate=true]", "--feature-gates=RotateKubeletServerCertificate=true"),
    ("kube_scheduler_bind_address", "127.0.0.3", "--bind-address=127.0.0.3"),
    ("etcd_deployment_type", "host", "--listen-peer-urls"),
    ("kubelet_authorization_mode_webhook", "true", "mode: Webhook"),
    ("kubelet_authentication_token_webhook", "true", "webhook:\n    enabled: true"),
    ("kube_read_only_port", "0", "readOnlyPort: 0"),
    ("kubelet_rotate_server_certificates", "true", "--kubelet-certificate-authority"),
    ("kubelet_protect_kernel_defaults", "true", "protectKernelDefaults: true"),
    ("kubelet_event_record_qps", "1", "eventRecordQPS: 1"),
    ("kubelet_rotate_certificates", "true", "rotateCertificates: true"),
    ("kubelet_streaming_connection_idle_timeout", "5m", "streamingConnectionIdleTimeout: 5m"),
    ("kubelet_make_iptables_util_chains", "true", "makeIPTablesUtilChains: true"),
    ("kubelet_feature_gates", "[RotateKubeletServerCertificate=true]", "RotateKubeletServerCertificate: true"),
    ("kubelet_seccomp_default", "true", "seccompDefault: true"),
    ("kubelet_systemd_hardening", "true", "IPAddressDeny=any"),
    ("kubelet_secure_addresses", "'localhost {{ kube_pods_subnet }} 10.77.0.11'", "IPAddressAllow=localhost 10.233.64.0/18 10.77.0.11"),
    ("kube_owner", "root", "!owner: kube"),
    ("kube_cert_group", "root", "!kube-cert"),
    ("kube_pod_security_use_default", "true", "kind: PodSecurityConfiguration"),
    ("kube_pod_security_default_enforce", "restricted", "enforce: restricted"),
];

fn inventory(vars: &str) -> (Project, Outcome) {
    let project = Project::empty();
    project.write("hosts", "[kube_control_plane]\ncp1 ip=10.77.0.11\n[kube_node]\nw1 ip=10.77.0.21\n[all:vars]\nkube_version=1.34.3\n");
    project.write("group_vars/all.yml", vars);
    // With its own program, Calico needs no chart.
    project.write("bin/calico", "");
    let outcome = project.run(
        &[
            &RENDER[..],
            &["-i", "hosts", "--set=artifacts.binaries=bin"],
        ]
        .concat(),
    );
    (project, outcome)
}

/// Asserts that nodebake neither warns of the variables nor ignores them, and returns the text of all of `cp1`'s files.
#[track_caller]
fn mapped(vars: &str) -> (Project, String) {
    let (project, outcome) = inventory(vars);
    assert!(
        outcome.code == Some(0)
            && !outcome.stderr.contains("warning")
            && !outcome.stderr.contains("ignored"),
        "{outcome}"
    );
    let text = crate::bake::sh(&project, "find out/cp1 -type f -exec cat {} +");
    (project, text)
}

fn assert_components_accept(project: &Project) {
    assert_eq!(lab::version("1.34"), "v1.34.3");
    for launch in Launch::all(&project.path("out/cp1")) {
        judge("1.34", &launch).unwrap_or_else(|said| panic!("{}: {said}", launch.component));
    }
}

#[test(needs = [Lab("kubernetes/1.34")])]
fn the_hardening_guide_is_mapped_and_the_components_accept_it() {
    let (project, text) = mapped(
        &HARDENING
            .map(|(name, value, _)| format!("{name}: {value}\n"))
            .concat(),
    );
    for (name, _, result) in HARDENING {
        assert_eq!(
            text.contains(result.trim_start_matches('!')),
            !result.starts_with('!'),
            "{name}"
        );
    }
    assert_components_accept(&project);
}

#[test(needs = [Lab("kubernetes/1.34")])]
fn the_sites_variables_are_mapped() {
    let (project, text) = mapped(
        "authorization_modes: [Node, RBAC, Webhook]
kube_webhook_authorization: true
kube_webhook_authorization_url: https://authz.example.org
apiserver_extra_volumes: [{name: a, hostPath: /srv/a, mountPath: /inside, readOnly: false}]
containerd_registries_mirrors: [{prefix: docker.io, mirrors: [{host: 'https://mirror.example.org', skip_verify: false}]}]
http_proxy: http://proxy.example.org:3128
additional_no_proxy: a.example.org,b.example.org
etcd_version: 3.5.26
ntp_enabled: true
ntp_manage_config: true
ntp_servers: [ntp.example.org iburst]
kube_vip_enabled: true
kube_vip_arp_enabled: true
kube_vip_controlplane_enabled: true
kube_vip_address: 10.77.0.10
kube_oidc_auth: true
kube_oidc_url: https://id.example.org
kube_oidc_client_id: k8s
kube_oidc_groups_claim: groups
node_labels: {node-role.kubernetes.io/edge: '', disk: ssd}
kube_feature_gates: [InPlacePodVerticalScaling=false]
kubelet_feature_gates: [KubeletPSI=false]
kube_scheduler_feature_gates: [KubeletPSI=false]
",
    );
    assert_has(
        &text,
        &[
            "server: https://authz.example.org",
            "mountPath: /inside",
            "https://mirror.example.org",
            "HTTP_PROXY=\"http://proxy",
            "a.example.org,b.example.org",
            "etcd:3.5.26-0",
            "NTP=ntp.example.org\n",
            "ADDRESS=10.77.0.10",
            "claim: groups",
            "OTHER_LABELS='node-role.kubernetes.io/edge= cp1 w1'",
            "--node-labels=disk=ssd ",
        ],
    );
    let kubernetes = "out/cp1/etc/kubernetes";
    assert_eq!(
        yaml(&project, &format!("{kubernetes}/kubelet-config.yaml"))["featureGates"],
        json!({"KubeletPSI": false})
    );
    let gates = |pod| {
        project
            .read(&format!("{kubernetes}/manifests/{pod}.manifest"))
            .contains("InPlacePodVerticalScaling")
    };
    assert!(gates("kube-apiserver") && !gates("kube-scheduler"));
    assert_components_accept(&project);
}

#[test]
fn a_plugin_that_does_kube_proxys_work_takes_it_away() {
    for (plugin, vars, has_proxy) in [
        ("cilium", "cilium_kube_proxy_replacement: strict", false),
        ("calico", "calico_bpf_enabled: true", false),
        ("kube-router", "kube_router_run_service_proxy: true", false),
        ("cilium", "calico_bpf_enabled: true", true),
    ] {
        let (project, outcome) = inventory(&format!("kube_network_plugin: {plugin}\n{vars}"));
        assert_eq!(outcome.code, Some(0), "{outcome}");
        assert_eq!(
            project
                .path("out/w1/etc/kubernetes/manifests/kube-proxy.manifest")
                .exists(),
            has_proxy,
            "{vars}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn what_is_not_carried_over_is_told_of_unless_it_is_the_default() {
    mapped("ndots: 2\nmetallb_enabled: no\nkube_script_dir: '{{ bin_dir }}/kubernetes-scripts'\nkubeadm_patches: []\nkube_encrypt_secret_data: false");
    for (vars, code, words) in [
        ("ndots: 5", 0, "all.yml:1: ndots differs from kubespray's default"),
        ("kube_network_plugin: calico", 0, "nodes stay NotReady"),
        ("metallb_enabled: true", 0, "metallb_enabled: nodebake does not install this by itself; put its manifest or chart in `cluster.addons`"),
        ("metrics_server_enabled: true", 0, "`cluster.addons`"),
        ("ingress_nginx_enabled: true", 0, "`cluster.addons`"),
        ("kube_apiserver_enable_admission_plugins: [EventRateLimit]", 2, "only together with admission-control-config-file"),
        ("kube_webhook_authorization: true", 2, "set kube_webhook_authorization_url"),
        ("kube_webhook_authorization: true\nkube_webhook_authorization_url: https://a", 2, "Webhook in authorization-mode"),
        ("kube_encrypt_secret_data: true\nkube_encryption_algorithm: aescbc", 2, "all.yml:2: kube_encryption_algorithm"),
        ("containerd_registries_mirrors: [{prefix: a, mirrors: [{host: 'https://b', skip_verify: true}]}]", 2, "`trustedCas`"),
    ] {
        let (_, outcome) = inventory(vars);
        assert_eq!(outcome.code, Some(code), "{vars}: {outcome}");
        assert_has(&outcome.stderr, &[if code == 0 { "warning: " } else { "error: " }, words]);
    }
}

#[test]
fn image_builders_files_give_what_they_give_there() {
    let project = Project::empty();
    let files = [
        json!({"kubernetes_semver": "v1.34.3", "kubernetes_cni_semver": "v1.2.0", "kubernetes_cni_source_type": "pkg", "reenable_public_repos": "true"}),
        json!({"extra_kernel_boot_params": "a=1 b", "kubernetes_rpm_gpg_check": "False"}),
        json!({"enable_containerd_audit": "true", "kubernetes_deb_repo": "https://a", "kubevirt": "true", "nssm_url": "https://a", "ssh_source_url": "https://a", "ubuntu_repo": "http://a/ubuntu"}),
        json!({"distribution": "windows", "distribution_version": "2019"}),
    ];
    for (index, keys) in files.iter().enumerate() {
        project.write(&format!("{index}.json"), keys.to_string());
    }
    let outcome = project.run(&["spec", "--json", "--var-file", "0.json", "1.json", "2.json"]);
    let spec: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    assert_eq!(spec["artifacts"]["versions"]["cni"], Value::Null);
    assert_eq!(spec["nodes"]["worker"]["provider"], "kubevirt");
    assert_eq!(spec["nodes"]["worker"]["kernelArgs"], json!(["a=1", "b"]));
    assert_has(
        &spec["artifacts"]["mirrors"].to_string(),
        &["http://a/ubuntu"],
    );
    for key in [
        "enable_containerd_audit",
        "kubernetes_deb_repo",
        "nssm_url",
        "ssh_source_url",
    ] {
        assert_has(&outcome.stderr, &[&format!("unsupported key {key}; ")]);
    }
    assert_has(
        &outcome.stderr,
        &["kubernetes_rpm_gpg_check differs from image-builder's default"],
    );
    assert!(
        !outcome.stderr.contains("reenable_public_repos"),
        "{outcome}"
    );
    assert_has(
        &project.ok(&[
            "spec",
            "--var-file",
            "3.json",
            "--set=kubernetes.version=v1.34.3",
        ]),
        &["os: windows"],
    );
}
