//! These tests check how settings and releases change a node's files. Other tests give these files
//! to the real components.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{CLUSTER, assert_has, command, config, render, rendered};
use crate::support::Project;

#[test]
fn the_control_plane_taint_follows_the_release() {
    let master = json!({"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"});
    let control_plane =
        json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"});
    let taints = |setting| {
        config(&rendered(&[setting]), "cp1", "kubelet-config.yaml")["registerWithTaints"].clone()
    };
    assert_eq!(taints("kubernetes.version=v1.23.0"), json!([master]));
    assert_eq!(
        taints("kubernetes.version=v1.24.0"),
        json!([control_plane, master])
    );
    assert_eq!(taints("kubernetes.version=v1.25.0"), json!([control_plane]));
    assert_eq!(
        taints("nodes.cp1.roles=[control-plane, worker]"),
        json!(null)
    );
    let old = rendered(&["kubernetes.version=v1.22.4"]).read("out/cp1/etc/kubernetes/kubelet.env");
    assert_has(
        &old,
        &["--register-with-taints=node-role.kubernetes.io/master:NoSchedule"],
    );
}

#[test]
fn nodebakes_own_flags_are_never_ones_that_the_release_removed() {
    for (version, gone) in [
        ("v1.24.0", "network-plugin"),
        ("v1.27.0", "container-runtime="),
        ("v1.35.0-rc.1", "pod-infra"),
    ] {
        let project = rendered(&[
            &format!("kubernetes.version={version}"),
            "nodes.w1.runtime=docker",
        ]);
        for node in ["cp1", "w1"] {
            assert!(
                !project
                    .read(&format!("out/{node}/etc/kubernetes/kubelet.env"))
                    .contains(gone),
                "{version}"
            );
        }
    }
}

#[test]
fn the_node_port_range_stays_a_range() {
    let project = Project::new(&format!(
        "{CLUSTER}cluster:\n  nodePortRange: 31000-32767\n"
    ));
    render(
        &project,
        &[r#"defaults.kernel.sysctls["net.ipv4.ip_local_reserved_ports"]=10250"#],
    );
    let sysctls = project.read("out/w1/etc/sysctl.d/zz-nodebake.conf");
    assert_has(
        &sysctls,
        &["net.ipv4.ip_local_reserved_ports = 10250,31000-32767\n"],
    );
    assert!(
        command(&project, "cp1", "kube-apiserver")
            .contains(&"--service-node-port-range=31000-32767".into())
    );
}

#[test]
fn extra_args_repeat_and_drop_flags() {
    let project = rendered(&[
        r#"defaults.apiServer.extraArgs={tls-sni-cert-key: ["a,b", "c,d"], profiling: null}"#,
    ]);
    let words = command(&project, "cp1", "kube-apiserver").join(" ");
    assert_has(&words, &["--tls-sni-cert-key=a,b --tls-sni-cert-key=c,d"]);
    assert!(!words.contains("--profiling"));
}

#[test]
fn one_setting_drives_the_kubelet_and_containerd() {
    let project = rendered(&[
        "kubernetes.imageRepository=mirror.example/k8s",
        "defaults.cgroupDriver=cgroupfs",
    ]);
    let containerd = project.read("out/w1/etc/containerd/config.toml");
    assert_has(
        &containerd,
        &[
            "\"mirror.example/k8s/pause:3.10.1\"",
            "SystemdCgroup = false",
        ],
    );
    assert_eq!(
        config(&project, "w1", "kubelet-config.yaml")["cgroupDriver"],
        "cgroupfs"
    );
}

#[test]
fn etcds_flags_and_probes_follow_its_own_version() {
    for (setting, flag, probe) in [
        (
            "cluster.etcd.version=3.4.23",
            "--experimental-initial-corrupt-check=true",
            "/health",
        ),
        (
            "kubernetes.images.etcd=quay.example/etcd:v3.5.16",
            "--experimental-watch-progress-notify-interval=5s",
            "/livez",
        ),
        (
            "cluster.etcd.version=3.6.5",
            "--feature-gates=InitialCorruptCheck=true",
            "/livez",
        ),
    ] {
        let project = rendered(&[setting]);
        assert!(
            command(&project, "cp1", "etcd").contains(&flag.into()),
            "{setting}"
        );
        let pod = config(&project, "cp1", "manifests/etcd.manifest");
        assert_eq!(
            pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["path"],
            probe
        );
    }
}

#[test]
fn an_external_etcd_replaces_the_pod() {
    let project = rendered(&[]);
    for (from, to) in [
        ("etcd-ca", "ca"),
        ("apiserver-etcd-client", "cert"),
        ("apiserver-etcd-client-key", "key"),
    ] {
        project.write(
            to,
            project.read(&format!("out/cp1/etc/kubernetes/ssl/{from}.pem")),
        );
    }
    let etcd = r#"cluster.etcd.external={endpoints: ["e1.example:2379", "[fd00::1]:2379"], ca: ca, cert: cert, key: key}"#;
    render(
        &project,
        &[
            etcd,
            "nodes.cp2={roles: [control-plane], address: 10.77.0.12}",
        ],
    );
    assert!(
        command(&project, "cp2", "kube-apiserver")
            .contains(&"--etcd-servers=https://e1.example:2379,https://[fd00::1]:2379".into())
    );
    assert_eq!(
        project.read("out/cp2/etc/kubernetes/ssl/apiserver-etcd-client-key.pem"),
        project.read("key")
    );
    assert!(
        !project
            .path("out/cp2/etc/kubernetes/manifests/etcd.manifest")
            .exists()
    );
}

#[test]
fn an_endpoint_replaces_the_local_balancer() {
    let server = |project: &Project| {
        config(project, "w1", "node-kubeconfig.yaml")["clusters"][0]["cluster"]["server"].clone()
    };
    let local = rendered(&[]);
    assert_eq!(server(&local), "https://127.0.0.1:6443");
    assert_has(
        &local.read("out/w1/etc/nginx/nginx.conf"),
        &["server 10.77.0.11:6443;"],
    );
    let external = rendered(&["cluster.endpoint=api.example.org:443"]);
    assert_eq!(server(&external), "https://api.example.org:443");
    assert!(
        !external
            .path("out/w1/etc/kubernetes/manifests/nginx-proxy.yml")
            .exists()
    );
}

#[test]
fn directories_follow_the_spec() {
    let project = rendered(&["defaults.paths={config: /srv/kube, certs: /srv/pki, bin: /opt/bin}"]);
    for entry in walkdir::WalkDir::new(project.path("out"))
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        let text = std::fs::read_to_string(entry.path()).unwrap();
        assert!(
            !text.contains("/etc/kubernetes") && !text.contains("/usr/local/bin"),
            "{}",
            entry.path().display()
        );
    }
    assert_has(
        &project.read("out/cp1/srv/kube/manifests/kube-apiserver.manifest"),
        &["/srv/pki/ca.pem"],
    );
}

#[test]
fn files_are_written_copied_and_linked() {
    let project = Project::new(CLUSTER);
    project.write("tree/sub/data", "copied");
    std::os::unix::fs::symlink("/etc/passwd", project.path("tree/link")).unwrap();
    render(
        &project,
        &[
            r#"nodes.w1.files=[{path: /a, content: x, mode: "0640"}, {path: /opt/t, source: tree}, {path: /l, link: a}]"#,
        ],
    );
    assert_eq!(
        project.path("out/w1/a").metadata().unwrap().mode() & 0o7777,
        0o640
    );
    assert_eq!(project.read("out/w1/opt/t/sub/data"), "copied");
    assert_eq!(
        project
            .path("out/w1/opt/t/link")
            .read_link()
            .unwrap()
            .to_str(),
        Some("/etc/passwd")
    );
    assert_eq!(project.read("out/w1/l"), "x");
}

#[test]
fn each_network_manager_gets_the_address_and_a_route_for_services() {
    for (manager, file, parts) in [
        (
            "networkd",
            "systemd/network/05-nodebake.network",
            ["Address=10.77.0.21/24", "Destination=10.233.0.0/18"],
        ),
        (
            "network-manager",
            "NetworkManager/system-connections/nodebake.nmconnection",
            ["address1=10.77.0.21/24", "route1=10.233.0.0/18"],
        ),
        (
            "ifupdown",
            "network/interfaces",
            ["address 10.77.0.21/24", "10.233.0.0/18 dev eth0"],
        ),
        (
            "network-scripts",
            "sysconfig/network-scripts/ifcfg-eth0",
            ["IPADDR0=10.77.0.21\n", "PREFIX0=24"],
        ),
    ] {
        let project = rendered(&[&format!(
            "nodes.w1.network={{interface: eth0, addresses: 10.77.0.21/24, manager: {manager}}}"
        )]);
        assert_has(&project.read(&format!("out/w1/etc/{file}")), &parts);
    }
}
