//! Each mistake exits 2 with its place and cause, and nothing is written.

use super::{CLUSTER, assert_has, with_settings};
use crate::support::Project;

#[track_caller]
fn refused(spec: impl AsRef<[u8]>, settings: &[&str], parts: &[&str]) {
    let project = Project::empty();
    project.write("nodebake.yaml", spec);
    let args = with_settings(
        &[
            "render",
            "--all",
            "--skip-tags",
            "artifacts",
            "-o",
            "out/nodes",
        ],
        settings,
    );
    assert_has(&project.refused(&args), parts);
    assert_eq!(
        project.root().read_dir().unwrap().count(),
        1,
        "something was written for {parts:?}"
    );
}

/// Each row has lines to append to the spec, and the parts of the message that refuses them.
const MISTAKES: &[(&str, &[&str])] = &[
    (
        "cluster:\n  podSubent: 10.0.0.0/16",
        &["nodebake.yaml:9", "unknown key `podSubent`", "`podSubnet`"],
    ),
    ("cluster:\n  apiport:", &["nodebake.yaml:9", "`apiPort`"]),
    (
        "cluster:\n  apiPort: many",
        &["nodebake.yaml:9", "cluster.apiPort", "whole number"],
    ),
    (
        "cluster:\n  etcd: {snapshots: {keep: 0}}",
        &["nodebake.yaml:9", "keep at least one"],
    ),
    ("cluster: [a]", &["nodebake.yaml:8", "expected a map"]),
    (
        "cluster:\n  podSubnet: 10.233.0.0/16",
        &["nodebake.yaml:9", "overlaps"],
    ),
    (
        "cluster:\n  podSubnet: 10.77.0.0/16",
        &["nodebake.yaml:5", "overlaps"],
    ),
    (
        "cluster:\n  podSubnet: 10.1.0.0/23",
        &["nodebake.yaml:9", "2 ranges of /24 for 3 nodes"],
    ),
    (
        "cluster:\n  podSubnet: 10.1.0.1/16",
        &["nodebake.yaml:9", "`10.1.0.0/16`"],
    ),
    (
        "cluster:\n  nodePortRange: 32767-30000",
        &["nodebake.yaml:9", "reversed"],
    ),
    (
        "defaults:\n  files:\n    - {path: /../x, content: a}",
        &["nodebake.yaml:10", "leave the image's root"],
    ),
    (
        "defaults:\n  files:\n    - {path: /x}",
        &["nodebake.yaml:10", "exactly one of"],
    ),
    (
        "defaults:\n  files:\n    - {path: /x, source: gone}",
        &["nodebake.yaml:10", "gone"],
    ),
    (
        "defaults:\n  files:\n    - {path: /etc/kubernetes/kubelet.env, content: a}",
        &["nodebake.yaml:10", "kubelet-env"],
    ),
    (
        "defaults:\n  runtime: Containerd",
        &["nodebake.yaml:9", "`containerd`"],
    ),
    (
        "defaults:\n  kubelet:\n    extraArgs:\n      resolv-conf: >\n        x\n",
        &["nodebake.yaml:11", "control character"],
    ),
    ("  W_2: {}", &["nodebake.yaml:8", "DNS name"]),
    ("  w1: {}", &["nodebake.yaml:8", "duplicate"]),
    (
        "  w2: {address: 10.77.0.21}",
        &["nodebake.yaml:8", "node w1 has 10.77.0.21 too"],
    ),
    (
        "  cp2: {roles: [control-plane], address: 10.77.0.12}",
        &["one, three or five"],
    ),
    (
        "  w2: {join: certificate}",
        &["nodebake.yaml:8", "private key"],
    ),
    (
        "  w2: {kubernetes: {version: v1.35.0}}",
        &["nodebake.yaml:8", "skew"],
    ),
    (
        "  w2: {kubernetes: {version: v1.30.0}}",
        &["nodebake.yaml:8", "skew"],
    ),
    (
        "  w2: {labels: {node-role.kubernetes.io/worker: ''}}",
        &["nodebake.yaml:8", "refuses to start"],
    ),
    ("\tw2: {}", &["nodebake.yaml:8", "not valid YAML"]),
];

#[test]
fn mistakes_in_the_file_are_reported_at_their_line() {
    for (tail, parts) in MISTAKES {
        refused(format!("{CLUSTER}{tail}\n"), &[], parts);
    }
}

#[test]
fn unsupported_versions_are_refused() {
    refused(
        CLUSTER.replace("v1.34.3", "1.30"),
        &[],
        &["nodebake.yaml:3", "\"1.30\"", "three parts"],
    );
    refused(
        CLUSTER.replace("v1.34.3", "v1.16.9"),
        &[],
        &["nodebake.yaml:3", "1.17 to 1.37"],
    );
    refused(
        CLUSTER,
        &["kubernetes.version=v1.38.0"],
        &["--set", "allowNewerVersion"],
    );
    refused(
        CLUSTER.replace("/v1\n", "/v2\n"),
        &[],
        &["nodebake.yaml:1", "nodebake/v1"],
    );
    let newer = [
        "kubernetes.version=v1.38.0",
        "kubernetes.allowNewerVersion=true",
    ];
    assert_has(
        &Project::new(CLUSTER).ok(&with_settings(&["plan"], &newer)),
        &["v1.38.0"],
    );
}

#[test]
fn removed_flags_are_refused_with_their_release() {
    for (version, flag, parts) in [
        (
            "v1.35.0",
            "kubelet.extraArgs.pod-infra-container-image=x",
            &["--pod-infra-container-image", "1.35"][..],
        ),
        (
            "v1.24.0",
            "kubelet.extraArgs.network-plugin=cni",
            &["--network-plugin", "1.24"],
        ),
        (
            "v1.24.0-rc.1",
            "kubelet.extraArgs.--network_plugin=cni",
            &["--network-plugin", "1.24"],
        ),
        (
            "v1.23.0",
            "scheduler.extraArgs.policy-config-file=x",
            &["1.23", "KubeSchedulerConfiguration"],
        ),
    ] {
        refused(
            CLUSTER,
            &[
                &format!("kubernetes.version={version}"),
                &format!("defaults.{flag}"),
            ],
            parts,
        );
    }
}

#[test]
fn an_unknown_flag_is_one_warning_with_the_nearest_name() {
    let outcome =
        Project::new(CLUSTER).run(&["plan", "--set", "defaults.kubelet.extraArgs.max-pod=5"]);
    assert_eq!(outcome.code, Some(0));
    assert_eq!(
        outcome.stderr.matches("did you mean `max-pods`").count(),
        1,
        "{outcome}"
    );
}

#[test]
fn the_kubelet_and_the_runtime_cannot_be_set_apart() {
    let cri = r#"defaults.containerd.config.plugins["io.containerd.grpc.v1.cri"]"#;
    refused(
        CLUSTER,
        &["defaults.kubelet.config.cgroupDriver=cgroupfs"],
        &["cgroupDriver", "configures both"],
    );
    refused(
        CLUSTER,
        &["defaults.kubelet.extraArgs.cgroup-driver=cgroupfs"],
        &["cgroupDriver", "configures both"],
    );
    refused(
        CLUSTER,
        &[&format!(
            "{cri}.containerd.runtimes.runc.options.SystemdCgroup=false"
        )],
        &["cgroupDriver"],
    );
    refused(
        CLUSTER,
        &[&format!("{cri}.sandbox_image=x:1")],
        &["kubernetes.images.pause"],
    );
}

#[test]
fn workers_get_no_admin_rights_and_generic_nodes_no_keys() {
    let admin = "pki.certificates.root.organization=system:masters";
    refused(
        CLUSTER,
        &[admin, "nodes.pool=null"],
        &["admin rights to the worker w1"],
    );
    refused(
        CLUSTER,
        &["pki.certificates.danm={}"],
        &["node pool is generic"],
    );
    refused(CLUSTER, &["nodes.cp1.address=null"], &["cannot be generic"]);
    refused(
        CLUSTER,
        &["pki.certificates.ca.roles=[control-plane]"],
        &["certificate of this name"],
    );
}

#[test]
fn mistakes_on_the_command_line_name_the_nearest_choice() {
    let project = Project::new(CLUSTER);
    assert_has(
        &project.refused(&["render", "-o", "out"]),
        &["--node", "cp1, pool, w1"],
    );
    assert_has(&project.refused(&["plan", "--node", "pol"]), &["`pool`"]);
    assert_has(
        &project.refused(&["plan", "--tags", "kublet"]),
        &["`kubelet`"],
    );
    assert_has(
        &project.refused(&["plan", "--set", "kubernetes"]),
        &["PATH=VALUE"],
    );
    assert_has(
        &project.refused(&["plan", "--set", "nodes.cp1.files[0].mode=0600"]),
        &["nodes.cp1.files", "no list here to index"],
    );
    assert_has(&Project::empty().refused(&["plan"]), &["nodebake init"]);
}

#[test]
fn a_spec_as_windows_saves_it_reads_the_same() {
    let clean = Project::new(CLUSTER).ok(&["spec"]);
    let crlf = format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n"));
    let utf16: Vec<_> = crlf.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [crlf.as_bytes(), &utf16] {
        let project = Project::empty();
        project.write("nodebake.yaml", bytes);
        assert_eq!(project.ok(&["spec"]), clean);
    }
    refused(
        [CLUSTER.as_bytes(), b"# caf\xe9\n"].concat(),
        &[],
        &["nodebake.yaml:8", "UTF-8"],
    );
}
