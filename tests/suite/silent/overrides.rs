//! An override also changes the flags and mounts that depend on it, or nodebake refuses it and names the setting to use.

use serde_json::{Value, json};

use super::{RENDER, assert_refused, assert_warned, project, render, rendered, spec};
use crate::cli::{assert_has, command, config};
use crate::support::Project;

fn pod(project: &Project, name: &str) -> Value {
    config(project, "cp1", &format!("manifests/{name}.manifest"))
}

/// Returns the paths that a pod mounts, with `:w` after each writable one.
fn mounts(project: &Project, name: &str) -> Vec<String> {
    let pod = pod(project, name);
    let mounts = pod["spec"]["containers"][0]["volumeMounts"]
        .as_array()
        .unwrap()
        .iter();
    let shown = |mount: &Value| {
        format!(
            "{}{}",
            mount["mountPath"].as_str().unwrap(),
            if mount["readOnly"] == true { "" } else { ":w" }
        )
    };
    mounts.map(shown).collect()
}

#[test]
fn a_flag_drops_those_that_it_excludes_and_mounts_what_it_names() {
    let project = rendered(
        "defaults:
  apiServer:
    extraArgs:
      authorization-config: /etc/site/authz.yaml
      audit-policy-file: /etc/site/audit.yaml
      audit-log-path: /var/log/audit/api.log
      admission-control-config-file: /etc/site/admission.yaml
      encryption-provider-config: /etc/site/kms.yaml
  etcd: {extraArgs: {client-crl-file: /etc/site/crl.pem}}
  files:
    - {path: /etc/site/authz.yaml, content: 'authorizers: [{type: RBAC}]'}
    - {path: /etc/site/audit.yaml, content: a}
    - {path: /etc/site/admission.yaml, content: 'plugins: [{path: limits.yaml}]'}
    - {path: /etc/site/limits.yaml, content: a}
    - {path: /etc/site/kms.yaml, content: 'endpoint: unix:///run/kms/socket'}
    - {path: /etc/site/crl.pem, content: a}",
    );
    let flags = command(&project, "cp1", "kube-apiserver").join(" ");
    assert!(
        flags.contains("--authorization-config") && !flags.contains("--authorization-mode"),
        "{flags}"
    );
    let seen = mounts(&project, "kube-apiserver");
    for path in [
        "/etc/site/authz.yaml",
        "/etc/site/audit.yaml",
        "/etc/site/limits.yaml",
        "/var/log/audit:w",
        "/run/kms:w",
    ] {
        assert!(seen.iter().any(|mount| mount == path), "{path}: {seen:?}");
    }
    assert!(!seen.iter().any(|mount| mount.contains("crl")), "{seen:?}");
    assert!(
        mounts(&project, "etcd")
            .iter()
            .any(|mount| mount == "/etc/site/crl.pem")
    );
}

#[test]
fn a_change_to_a_mounted_file_changes_the_manifest() {
    let project = project("v1.34.3", "");
    let digest = |mode: &str, source: &str, content: &str| {
        project.write("policy.yaml", source);
        let more = format!(
            "defaults:
  apiServer: {{extraArgs: {{audit-policy-file: /etc/a.yaml}}, mounts: [{{path: /etc/site}}]}}
  files: [{{path: /etc/a.yaml, source: policy.yaml}}, {{path: /etc/site/b, content: {content}, mode: '{mode}'}}]"
        );
        project.write("nodebake.yaml", spec("v1.34.3", &more));
        project.ok(&RENDER);
        ["kube-apiserver", "kube-scheduler"]
            .map(|component| pod(&project, component)["metadata"]["annotations"].clone())
    };
    for mode in ["0644", "0600"] {
        let first = digest(mode, "1", "a");
        assert_eq!(digest(mode, "1", "a"), first);
        for changed in [digest(mode, "2", "a"), digest(mode, "1", "b")] {
            assert!(changed[0] != first[0] && changed[1] == first[1], "{mode}");
        }
    }
}

#[test]
fn lists_add_up_and_an_item_can_be_taken_out() {
    let settings = |plugins: &str, labels: &str| {
        rendered(&format!(
            "cluster: {{featureGates: {{MemoryQoS: true}}}}
defaults:
  labels: {{disk: ssd, zone: a}}
  apiServer: {{extraArgs: {{{plugins}, feature-gates: WatchList=true}}}}
  kubelet: {{extraArgs: {{node-labels: '{labels}', register-with-taints: 'a=b:NoSchedule'}}}}"
        ))
    };
    let project = settings(
        "enable-admission-plugins: AlwaysPullImages",
        "zone=b,rack=1",
    );
    let flags = command(&project, "cp1", "kube-apiserver").join(" ");
    assert_has(
        &flags,
        &[
            "-plugins=NodeRestriction,AlwaysPullImages ",
            "-gates=MemoryQoS=true,WatchList=true ",
        ],
    );
    let flags = project.read("out/cp1/etc/kubernetes/kubelet.env");
    assert_has(
        &flags,
        &[
            "disk=ssd,zone=b,rack=1",
            "control-plane:NoSchedule,a=b:NoSchedule",
        ],
    );

    for plugins in [
        "enable-admission-plugins: -NodeRestriction",
        "disable-admission-plugins: NodeRestriction",
    ] {
        let project = settings(plugins, "-zone");
        assert!(
            !command(&project, "cp1", "kube-apiserver")
                .join(" ")
                .contains("--enable-admission")
        );
        assert!(
            !project
                .read("out/w1/etc/kubernetes/kubelet.env")
                .contains("zone")
        );
    }
    let project = rendered(
        "defaults: {kubelet: {config: {registerWithTaints: [{key: a, effect: NoSchedule}]}}}",
    );
    assert_eq!(
        config(&project, "cp1", "kubelet-config.yaml")["registerWithTaints"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn probes_follow_the_flags() {
    let project = rendered(
        "defaults:
  apiServer: {extraArgs: {anonymous-auth: false}}
  scheduler: {extraArgs: {secure-port: 20259, bind-address: 10.77.0.11}}
  controllerManager: {extraArgs: {secure-port: 0}}
  etcd: {extraArgs: {listen-metrics-urls: 'http://0.0.0.0:9381'}}",
    );
    let probe = |name| pod(&project, name)["spec"]["containers"][0]["livenessProbe"].clone();
    assert_eq!(
        probe("kube-apiserver")["tcpSocket"],
        json!({"host": "127.0.0.1", "port": 6443})
    );
    assert!(
        !pod(&project, "kube-apiserver")
            .to_string()
            .contains("httpGet")
    );
    for (name, host, port) in [
        ("kube-scheduler", "10.77.0.11", 20259),
        ("etcd", "127.0.0.1", 9381),
    ] {
        let get = &probe(name)["httpGet"];
        assert!(get["host"] == host && get["port"] == port, "{get}");
    }
    assert_eq!(probe("kube-controller-manager"), Value::Null);
}

#[test]
fn a_flag_that_would_be_ignored_beside_a_configuration_becomes_its_field() {
    let project = rendered(
        "defaults:
  kubeProxy: {extraArgs: {metrics-bind-address: '0.0.0.0:10249', conntrack-max-per-core: 0, nodeport-addresses: 10.77.0.0/24, v: 4}}
  scheduler: {extraArgs: {kube-api-qps: 80}}",
    );
    let proxy = config(&project, "w1", "kube-proxy-config.yaml");
    assert_eq!(proxy["metricsBindAddress"], "0.0.0.0:10249");
    assert_eq!(proxy["conntrack"]["maxPerCore"], 0);
    assert_eq!(proxy["nodePortAddresses"], json!(["10.77.0.0/24"]));
    let flags = command(&project, "w1", "kube-proxy").join(" ");
    assert!(
        flags.contains("--v=4") && !flags.contains("metrics"),
        "{flags}"
    );
    assert_eq!(
        config(&project, "cp1", "kube-scheduler-config.yaml")["clientConnection"]["qps"],
        80
    );
}

#[test]
#[rustfmt::skip]
fn what_cannot_be_carried_is_refused_with_the_setting_to_use() {
    assert_refused(&[
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {secure-port: 8443}}}", "cluster.apiPort"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {service-cluster-ip-range: 10.96.0.0/16}}}", "cluster.serviceSubnet"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {bind-address: 10.77.0.11}}}", "must listen on both"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {etcd-servers: null}}}", "cannot work without this"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {oidc-issuer-url: 'https://a.example'}}}", "only together with oidc-client-id"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {authorization-config: /a, authorization-mode: RBAC}}}", "keep one"),
        ("v1.34.3", "defaults: {kubelet: {extraArgs: {hostname-override: other}}}", "the node's name"),
        ("v1.34.3", "defaults: {kubelet: {extraArgs: {node-labels: node-role.kubernetes.io/a=}}}", "refuses to start with this label"),
        ("v1.22.4", "defaults: {kubelet: {config: {seccompDefault: true}}}", "needs the feature gate SeccompDefault"),
        ("v1.34.3", "defaults: {etcd: {extraArgs: {listen-client-urls: 'https://10.77.0.11:2379'}}}", "127.0.0.1:2379"),
        ("v1.34.3", "  win: {os: windows, kubeProxy: {config: {winkernel: {networkName: vxlan0}}}}", "exits without `sourceVip`"),
    ]);
    assert_warned(&[
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {audit-policy-file: /etc/audit.yaml}}}", "nothing in the spec provides /etc/audit.yaml"),
        ("v1.34.3", "defaults: {controllerManager: {extraArgs: {cluster-cidr: 10.0.0.0/16}}}", "cluster.podSubnet"),
        ("v1.34.3", "  win: {os: windows, kubeProxy: {enabled: false}, kubelet: {config: {resolvConf: C:/a}}}", "the flag --resolv-conf overrides this"),
    ]);
    let more = "  win: {os: windows, kubeProxy: {extraArgs: {network-name: vxlan0, source-vip: 10.233.65.2}}}";
    assert_eq!(render(&project("v1.34.3", more)).code, Some(0));
}
