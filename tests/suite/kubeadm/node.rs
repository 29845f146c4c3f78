//! These tests check what a kubeadm image holds, and which settings reach it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use walkdir::WalkDir;

use super::{RENDER, assert_refused, project, rendered, spec};
use crate::support::{Project, Run, lab, offline, repository};

const PROGRAMS: [&str; 10] = [
    "containerd",
    "containerd-shim-runc-v2",
    "crictl",
    "ctr",
    "kubeadm",
    "kubectl",
    "kubelet",
    "runc",
    "cni/bridge",
    "cni/loopback",
];

pub fn add_programs(project: &Project) {
    for name in PROGRAMS {
        project.write(&format!("bin/{name}"), format!("#!/bin/sh\necho {name}\n"));
    }
}

fn assert_has_runtime(project: &Project) {
    let own = PROGRAMS.iter().filter(|name| !name.starts_with("kube"));
    for name in own {
        let path = match name.strip_prefix("cni/") {
            Some(plugin) => format!("out/opt/cni/bin/{plugin}"),
            None => format!("out/usr/local/bin/{name}"),
        };
        assert_eq!(project.read(&path), project.read(&format!("bin/{name}")));
        let mode = project.path(&path).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o755, "{path}");
    }
    let wants = "out/etc/systemd/system/multi-user.target.wants/containerd.service";
    assert!(project.path(wants).is_symlink());
    assert!((project.read("out/etc/crictl.yaml")).contains("/run/containerd/containerd.sock"));
}

#[test]
fn holds_the_programs_and_nothing_that_kubeadm_writes() {
    let mut spec = spec("v1.34.3", json!({"roles": ["control-plane"]}));
    spec["artifacts"] = json!({"binaries": "bin"});
    let project = project(&spec);
    add_programs(&project);
    project.ok(&["render", "-o", "out"]);

    assert_has_runtime(&project);
    for name in ["kubeadm", "kubectl", "kubelet"] {
        assert!((project.read(&format!("out/usr/local/bin/{name}"))).contains(name));
    }
    assert_eq!(project.read("out/etc/kubernetes-version"), "v1.34.3\n");
    let entries = WalkDir::new(project.path("out/etc/kubernetes")).min_depth(1);
    let entries: Vec<_> = (entries.into_iter())
        .map(|entry| entry.unwrap().file_name().to_owned())
        .collect();
    assert_eq!(entries, ["manifests"]);
    assert!(!project.path("out/var/lib/kubelet").exists());
    assert!(!project.path(".nodebake").exists(), "state was made");
}

#[test]
fn a_static_node_gets_the_runtime_only_when_it_asks() {
    let mut spec = spec("v1.34.3", json!({}));
    spec["kubernetes"]["bootstrap"] = json!("static");
    spec["cluster"] = json!({"endpoint": "api.example.org:6443"});
    spec["artifacts"] = json!({"binaries": "bin"});
    let project = project(&spec);
    add_programs(&project);
    project.ok(&["render", "-o", "plain"]);
    assert!(!project.path("plain/usr/local/bin/containerd").exists());
    let install = "nodes.capi.containerd.install=true";
    project.ok(&["render", "-o", "out", "--set", install]);
    assert_has_runtime(&project);
}

/// The words that systemd would make of `$KUBELET_EXTRA_ARGS`.
fn extra_args(project: &Project, file: &str) -> Vec<String> {
    let drop_in = project.read("out/etc/systemd/system/kubelet.service.d/10-kubeadm.conf");
    assert!(drop_in.contains(&format!("EnvironmentFile=-{file}\n")));
    let assignment = shlex::split(&project.read(&format!("out{file}"))).unwrap();
    shlex::split(assignment[0].strip_prefix("KUBELET_EXTRA_ARGS=").unwrap()).unwrap()
}

#[test(needs = [Minors(&[22, 34]), Tool("unshare"), Tool("ip")])]
fn the_real_kubelet_takes_the_flags_labels_and_taints() {
    for minor in ["1.22", "1.34"] {
        let node = json!({
            "labels": {"example.org/pool": "a", "tier": "edge"},
            "taints": ["dedicated=edge:NoSchedule"],
            "kubelet": {"extraArgs": {"provider-id": "lab://it's \"$HOME\""}, "config": {"maxPods": 77}},
        });
        let project = rendered(&lab::version(minor), node);
        let config = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
        project.write("out/config.yaml", config);
        let judge = || {
            let mut kubelet = offline(repository("tests/lab/isolate.sh"));
            kubelet.args([project.path("out"), lab::binaries(minor).join("kubelet")]);
            kubelet.args(["--config=/config.yaml", "--exit-on-lock-contention", "-v=5"]);
            let args = extra_args(&project, "/etc/default/kubelet");
            kubelet.args(args).outcome().stderr
        };
        let output = judge();
        for expected in [
            "cannot exit on lock file contention",
            r#"--cgroup-driver="systemd""#,
            r#"--node-labels="example.org/pool=a,tier=edge""#,
            r#"--register-with-taints="dedicated=edge:NoSchedule""#,
            r#"--provider-id="lab://it's \"$HOME\"""#,
        ] {
            assert!(output.contains(expected), "no {expected} in:\n{output}");
        }
        if minor == "1.34" {
            let drop_in = "out/etc/kubernetes/kubelet.conf.d/10-nodebake.conf";
            project.write(drop_in, project.read(drop_in).replace("77", "-77"));
            assert!(judge().contains("maxPods (--max-pods) -77 must not be"));
        }
    }
}

#[test]
fn red_hat_keeps_the_flags_in_sysconfig() {
    let node = json!({"osFamily": "redhat", "cgroupDriver": "cgroupfs", "address": "10.0.0.5"});
    assert_eq!(
        extra_args(&rendered("v1.34.3", node), "/etc/sysconfig/kubelet"),
        ["--cgroup-driver=cgroupfs", "--node-ip=10.0.0.5"]
    );
}

#[test]
fn each_setting_that_belongs_to_kubeadm_gets_a_warning_with_its_line() {
    let project = Project::new(
        "apiVersion: nodebake/v1
kubernetes: {version: v1.29.4, bootstrap: kubeadm}
cluster:
  podSubnet: 10.9.0.0/16
  networkPlugin: bridge
  etcd: {version: 3.5.9, dataDir: /data}
defaults:
  apiServer: {extraArgs: {audit-log-path: /a}}
  kubeProxy: {mode: ipvs}
  kubelet: {config: {maxPods: 9}, extraArgs: {v: 4}}
  tokenFile: /token
nodes: {a: {}, b: {}}
",
    );
    let outcome = project.run(&["render", "--all", "-o", "out", "--skip-tags", "artifacts"]);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    let expected = [
        (4, "cluster.podSubnet has no effect"),
        (6, "cluster.etcd.dataDir has no effect"),
        (8, "apiServer.extraArgs has no effect"),
        (9, "kubeProxy.mode only picks kernel modules"),
        (10, "kubelet.config has no effect"),
        (11, "tokenFile has no effect"),
    ];
    for (line, text) in expected {
        let warning = format!("nodebake.yaml:{line}: with `bootstrap: kubeadm`, {text}");
        assert!(outcome.stderr.contains(&warning), "{warning}: {outcome}");
    }
    assert_eq!(outcome.stderr.matches("warning").count(), expected.len());

    let plain = super::project(&spec("v1.34.3", json!({}))).run(&RENDER);
    assert!(!plain.stderr.contains("warning"), "{plain}");
}

#[test]
fn what_cannot_work_is_refused() {
    let kubelet = |settings| json!({"kubelet": settings});
    assert_refused(
        kubelet(json!({"extraArgs": {"cgroup-driver": "cgroupfs"}})),
        &["cgroup-driver", "cgroupDriver"],
    );
    assert_refused(
        kubelet(json!({"config": {"cgroupDriver": "cgroupfs"}})),
        &["kubelet.config.cgroupDriver"],
    );
    assert_refused(
        kubelet(json!({"config": {"maxPods": 9}, "extraArgs": {"config-dir": "/x"}})),
        &["config-dir", "kubelet.config"],
    );
    assert_refused(
        kubelet(json!({"extraArgs": {"network-plugin": "cni"}})),
        &["network-plugin", "1.24"],
    );
    assert_refused(json!({"initSystem": "sysvinit"}), &["systemd"]);
    assert_refused(
        json!({"initSystem": "sysvinit", "containerd": {"install": false}}),
        &["initSystem", "bootstrap: static"],
    );
}

#[test]
fn the_example_renders_without_a_warning() {
    let project = Project::empty();
    let example = repository("examples/kubeadm");
    for entry in fs::read_dir(&example).unwrap() {
        let name = entry.unwrap().file_name();
        fs::copy(example.join(&name), project.root().join(&name)).unwrap();
    }
    let plan = project.run(&["plan"]);
    assert!(plan.stdout.contains("harden.sh"), "{plan}");
    assert!(!plan.stderr.contains("warning"), "{plan}");
    project.ok(&RENDER);
    let config = project.read("out/etc/containerd/config.toml");
    assert!(config.contains("max_concurrent_downloads = 6"), "{config}");
}
