//! A value is read as its field's type, or refused.

use serde_json::{Value, json};

use super::{assert_refused, assert_warned, project, render, rendered};
use crate::cli::{assert_has, command, config};
use crate::support::{Project, lab};

#[test]
fn a_value_is_written_as_its_field_takes_it() {
    let project = rendered(
        r#"defaults:
  labels: {commit: 5e31234}
  kubelet:
    config:
      kubeReserved: {cpu: 1}
      reservedSystemCPUs: 0
      clusterDNS: 10.233.0.10
      maxPods: "200"
      failSwapOn: "no"
      providerID: 1.10
      cpuManagerPolicy: Static
  kubeProxy: {config: {conntrack: {tcpEstablishedTimeout: 0}}}
  apiServer: {extraArgs: {profiling: no, event_ttl: 0}}"#,
    );
    let kubelet = config(&project, "w1", "kubelet-config.yaml");
    for (field, value) in [
        ("kubeReserved", json!({"cpu": "1", "memory": "256Mi"})),
        ("reservedSystemCPUs", json!("0")),
        ("clusterDNS", json!(["10.233.0.10"])),
        ("maxPods", json!(200)),
        ("failSwapOn", json!(false)),
        ("providerID", json!("1.10")),
        ("cpuManagerPolicy", json!("static")),
    ] {
        assert_eq!(kubelet[field], value, "{field}");
    }
    let proxy = config(&project, "w1", "kube-proxy-config.yaml");
    assert_eq!(proxy["conntrack"]["tcpEstablishedTimeout"], "0s");
    let flags = command(&project, "cp1", "kube-apiserver").join(" ");
    assert_has(&flags, &["--profiling=false", "--event-ttl=0s"]);
    assert_has(
        &project.read("out/w1/etc/kubernetes/kubelet.env"),
        &["commit=5e31234"],
    );
}

#[test]
fn a_number_too_large_for_any_is_text_in_an_inventory_too() {
    let project = project("v1.34.3", "");
    project.write("site/hosts.ini", "[kube_node]\nw2 ip=10.77.0.22\n");
    project.write(
        "site/group_vars/all.yml",
        "unused: 5e31234\nnode_labels: {commit: 5e31234}\n",
    );
    let spec: Value =
        serde_json::from_str(&project.ok(&["spec", "--json", "-i", "site/hosts.ini"])).unwrap();
    assert_eq!(spec["nodes"]["w2"]["labels"]["commit"], "5e31234");
}

#[test]
#[rustfmt::skip]
fn what_a_component_cannot_read_is_refused() {
    assert_refused(&[
        ("v1.34.3", "defaults: {kubelet: {config: {shutdownGracePeriod: 30}}}", "6: defaults.kubelet.config.shutdownGracePeriod: expected a time with its unit"),
        ("v1.34.3", "defaults: {kubelet: {config: {kubeReserved: {memory: 1GB}}}}", "expected a quantity"),
        ("v1.34.3", "defaults: {kubelet: {config: {evictionHard: {memory.availble: 5%}}}}", "expected one of memory.available"),
        ("v1.34.3", "defaults: {kubelet: {config: {clusterDNS: '10.0.0.1,10.0.0.2'}}}", "expected one IP address"),
        ("v1.34.3", "defaults: {kubelet: {config: {imageGCHighThresholdPercent: 75}}}", "must be less than imageGCHighThresholdPercent (75)"),
        ("v1.34.3", "defaults: {kubelet: {extraArgs: {max-pods: many}}}", "expected a whole number"),
        ("v1.34.3", "defaults: {scheduler: {config: {paralelism: 4}}}", "did you mean `parallelism`?"),
        ("v1.34.3", "defaults: {apiServer: {extraArgs: {authorization-mode: Node,RBAC}}}", "`authorization-mode` ends at its first comma"),
        ("v1.34.3", "defaults: {kubelet: {config: {reservedSystemCPUs: 0,1}}}", "`reservedSystemCPUs` ends at its first comma"),
        ("v1.25.3", "defaults: {apiServer: {extraArgs: {enable-admission-plugins: PodSecurityPolicy}}}", "removed in Kubernetes 1.25"),
        ("v1.34.3", "cluster: {featureGates: {SidecarContainer: true}}", "did you mean `SidecarContainers`?"),
        ("v1.34.3", "cluster: {featureGates: {EphemeralContainers: true}}", "was removed in Kubernetes 1.27"),
        ("v1.34.3", "cluster: {featureGates: {SidecarContainers: false}}", "locked to true in Kubernetes 1.34"),
        ("v1.22.4", "cluster: {featureGates: {SidecarContainers: true}}", "(1.28 does)"),
        ("v1.34.3", "defaults: {kubelet: {config: {featureGates: {CPUManager: false}}}}", "was removed in Kubernetes 1.33"),
        ("v1.34.3", "defaults: {scheduler: {extraArgs: {feature-gates: Nonsense=true}}}", "no feature gate Nonsense"),
        ("v1.34.3", "cluster: {endpoint: '10.77.0.300:6443'}", "is not HOST:PORT"),
        ("v1.34.3", "cluster: {apiSans: [10.77.0.300]}", "is not an IP address"),
        ("v1.34.3", "cluster: {apiPort: 2379}", "etcd listens on port 2379"),
        ("v1.34.3", "cluster: {apiPort: 10250}", "the kubelet listens on port 10250"),
        ("v1.34.3", "cluster: {dns: {address: 10.233.0.1}}", "the API's own Service"),
        ("v1.33.4", "cluster: {serviceSubnet: 10.96.0.0/11}", "DisableAllocatorDualWrite"),
        ("v1.34.3", "cluster:\u{a0}{name: a}\ndefaults: {}", "no-break space"),
    ]);
}

#[test]
fn the_flags_of_cadvisor_are_refused_from_1_37() {
    let flags = [
        "application-metrics-count-limit",
        "container-hints",
        "enable-load-reader",
        "event-storage-age-limit",
        "event-storage-event-limit",
        "global-housekeeping-interval",
        "log-cadvisor-usage",
    ];
    let args = flags.map(|flag| format!("{flag}: '0'")).join(", ");
    let more = format!("defaults: {{kubelet: {{extraArgs: {{{args}}}}}}}");
    assert_eq!(render(&project("v1.36.0", &more)).code, Some(0));
    let refusal = render(&project("v1.37.0", &more)).stderr;
    for flag in flags {
        assert_has(
            &refusal,
            &[&format!("--{flag} was removed in Kubernetes 1.37")],
        );
    }
}

#[test]
#[rustfmt::skip]
fn what_would_have_no_effect_is_warned_of() {
    assert_warned(&[
        ("v1.34.3", "defaults: {kubelet: {config: {seccompDefaults: true}}}", "did you mean `seccompDefault`?"),
        ("v1.34.3", "defaults: {kubeProxy: {config: {masqueradeAll: true}}}", "did you mean `iptables.masqueradeAll`?"),
        ("v1.29.4", "defaults: {kubelet: {config: {failCgroupV1: false}}}", "(1.31 does)"),
        ("v1.34.3", "defaults: {kubeProxy: {config: {udpIdleTimeout: 1s}}}", "removed in Kubernetes 1.26"),
        ("v1.34.3", "defaults: {scheduler: {extraArgs: {event-ttl: 1h}}}", "kube-apiserver has that flag"),
        ("v1.34.3", "  w2: {address: 10.77.0.22, network: {interface: eth0, addresses: 10.77.0.22/8}}\ncluster: {serviceSubnet: 172.20.0.0/18, podSubnet: 10.233.64.0/18}", "10.0.0.0/8 overlaps the cluster's subnet 10.233.64.0/18"),
    ]);
}

#[test]
fn a_large_service_subnet_needs_1_34_or_its_gate() {
    for (version, gates) in [
        ("v1.34.3", "{}"),
        ("v1.33.4", "{DisableAllocatorDualWrite: true}"),
    ] {
        let more = format!("cluster: {{serviceSubnet: 10.96.0.0/11, featureGates: {gates}}}");
        assert_eq!(render(&project(version, &more)).code, Some(0), "{version}");
    }
}

#[test]
fn a_gate_goes_only_to_the_components_that_have_it() {
    let project = project(
        "v1.25.3",
        "cluster: {featureGates: {LoggingAlphaOptions: true}}",
    );
    assert_eq!(render(&project).code, Some(0));
    let gates = |file| config(&project, "w1", file)["featureGates"].clone();
    assert_eq!(
        gates("kubelet-config.yaml"),
        json!({"LoggingAlphaOptions": true})
    );
    assert_eq!(gates("kube-proxy-config.yaml"), Value::Null);
}

#[test]
fn a_limit_or_a_stray_character_is_named() {
    let project = project("v1.34.3", "");
    let path = format!("{}=1", ["a"; 33].join("."));
    assert_has(
        &project.refused(&["spec", "--set", &path]),
        &["the limit of 32"],
    );

    project.write("vars.json", "{\n  \"kubernetes_semver\": \"v1.34.3\",\n}\n");
    assert_has(
        &project.refused(&["spec", "--var-file", "vars.json"]),
        &["vars.json:3", "remove the comma"],
    );
    project.write("vars.json", "{\"kubernetes_semver\":\u{a0}\"v1.34.3\"}");
    assert_has(
        &project.refused(&["spec", "--var-file", "vars.json"]),
        &["U+00A0"],
    );

    let longest = format!("/{}", vec!["d".repeat(255); 16].join("/"));
    let file = format!(
        "nodes.w1.files=[{{path: {}, content: a}}]",
        &longest[..4095]
    );
    let args = [
        "render", "-n", "w1", "--tags", "files", "--set", &file, "-o",
    ];
    assert_has(
        &project.refused(&[&args[..], &["out"]].concat()),
        &["limit of 4095 bytes", "render a .tar"],
    );
    project.ok(&[&args[..], &["out.tar"]].concat());
}

#[test(needs = [Lab("kubernetes/1.22"), Lab("kubernetes/1.24")])]
fn a_kubelet_of_another_release_is_found_before_anything_is_written() {
    let with = |version: &str, minor| {
        let more = format!(
            "artifacts: {{binaries: {}}}",
            lab::binaries(minor).display()
        );
        project(version, &more).run(&[
            "render",
            "-n",
            "w1",
            "--tags",
            "kubelet-binary",
            "-o",
            "out",
        ])
    };
    let outcome = with("v1.34.3", "1.22");
    assert_eq!(outcome.code, Some(2), "{outcome}");
    assert_has(
        &outcome.stderr,
        &["artifacts.binaries: its kubelet is v1.22.4", "for v1.34.3"],
    );
    let outcome = with("v1.25.3", "1.24");
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(&outcome.stderr, &["warning: ", "its kubelet is v1.24.3"]);
}

#[test]
fn the_schema_names_flags_fields_and_gates() {
    let schema: Value = serde_json::from_str(&Project::empty().ok(&["spec", "--schema"])).unwrap();
    for (pointer, words) in [
        (
            "NodeSpec/properties/kubelet/properties/config/properties/failCgroupV1",
            "bool. From Kubernetes 1.31.",
        ),
        (
            "NodeSpec/properties/kubeProxy/properties/config/properties/ipvs/properties/strictARP",
            "bool",
        ),
        (
            "NodeSpec/properties/scheduler/properties/config/properties/profiles/items/properties/schedulerName",
            "text",
        ),
        (
            "NodeSpec/properties/apiServer/properties/extraArgs/properties/insecure-port",
            "gone in 1.24",
        ),
        (
            "ClusterSpec/properties/featureGates/properties/NodeSwap",
            "ga, on, locked",
        ),
    ] {
        let found = schema.pointer(&format!("/$defs/{pointer}/description"));
        assert_has(found.and_then(Value::as_str).expect(pointer), &[words]);
    }
}

#[test]
fn diff_tells_what_an_upgrade_makes_invalid_and_which_gates_change() {
    let project = project(
        "v1.25.3",
        "cluster: {featureGates: {EphemeralContainers: true}}
defaults:
  kubelet: {extraArgs: {container-runtime: remote}}
  kubeProxy: {config: {udpIdleTimeout: 1s}}",
    );
    let diff = |version| {
        project.run(&[
            "diff",
            "-n",
            "w1",
            "--to",
            &format!("kubernetes.version={version}"),
        ])
    };
    let outcome = diff("v1.26.0");
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(
        &outcome.stdout,
        &[
            "# new warning: nodebake.yaml:9",
            "# feature gate ExpandedDNSConfig is now on by default (beta)",
        ],
    );
    let outcome = diff("v1.27.0");
    assert_eq!(outcome.code, Some(2), "{outcome}");
    assert_has(
        &outcome.stdout,
        &[
            "# invalid afterwards: nodebake.yaml:8",
            "# invalid afterwards: nodebake.yaml:6",
            "# feature gate ",
        ],
    );
}

#[test]
fn a_stated_etcd_gets_a_tag_that_was_published() {
    for (version, tag) in [("3.5.19", "etcd:v3.5.19"), ("3.5.21", "etcd:3.5.21-0")] {
        let project = super::project(
            "v1.32.3",
            &format!("cluster: {{etcd: {{version: {version}}}}}"),
        );
        project.ok(&super::RENDER);
        let manifest = project.read("out/cp1/etc/kubernetes/manifests/etcd.manifest");
        assert!(manifest.contains(tag), "{manifest}");
    }
}

#[test]
fn etcd_goes_to_3_7_only_from_3_6_11_which_is_the_default_before_it() {
    let next = [
        &super::RENDER[..],
        &["--strict", "--set=kubernetes.version=v1.37.0"],
    ]
    .concat();
    let by_default = super::project("v1.36.3", "");
    by_default.ok(&super::RENDER);
    by_default.ok(&next);

    let too_early = super::project("v1.36.3", "");
    too_early.ok(&[&super::RENDER[..], &["--set=cluster.etcd.version=3.6.8"]].concat());
    let refusal = too_early.refused(&next);
    assert!(
        refusal.contains("update to 3.6.11 or a later 3.6 first"),
        "{refusal}"
    );
}
