//! These tests check how often the spec's files are read, and what happens when one changes
//! meanwhile.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{BAKE, BASE_NEEDS, RENDER, SPEC, names, nodebake, sh, under, with_base};
use crate::cli::artifacts::docker_archive;
use crate::support::Run;

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn a_source_that_changes_while_it_is_written_fails_the_run() {
    let project = with_base("true");
    project.write(
        "nodebake.yaml",
        format!("{SPEC}defaults: {{files: [{{path: /tool, source: tool}}]}}\n"),
    );
    project.ok(&["certs", "issue"]);
    let overwrite =
        "cp -p tool old; printf new | dd of=tool conv=notrunc status=none; touch -r old tool";
    let replace = "echo new >next; touch -r tool next; mv next tool";
    for (command, output) in [(BAKE, "w1.raw"), (RENDER, "w1.tar"), (RENDER, "w1")] {
        // The file is opened for its digest, and then to be copied. It changes after either.
        for (change, opening) in [(overwrite, 1), (overwrite, 2), (replace, 1), (replace, 2)] {
            let tool = project.write("tool", "old\n");
            let stop = format!("inject=close:signal=STOP:when={opening}");
            let strace = [
                "strace",
                "-f",
                "-e",
                "trace=close",
                "-e",
                &stop,
                "-P",
                tool.to_str().unwrap(),
            ];
            let run = nodebake(&project, &format!("{command} -n w1 -o out/{output}"));
            let mut child = under(&strace, &run).stderr(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(child.stderr.take().unwrap())
                .lines()
                .map(Result::unwrap);
            assert!(lines.any(|line| line.contains("stopped by SIGSTOP")));
            sh(&project, change);
            let children = format!("/proc/{0}/task/{0}/children", child.id());
            let nodebake = Pid::from_raw(
                std::fs::read_to_string(children)
                    .unwrap()
                    .trim()
                    .parse()
                    .unwrap(),
            );
            kill_process(nodebake.unwrap(), Signal::CONT).unwrap();
            let said = lines.collect::<String>();
            assert_eq!(child.wait().unwrap().code(), Some(1), "{change}: {said}");
            assert!(
                said.contains("tool changed while nodebake was running"),
                "{said}"
            );
            assert_eq!(names(&project.path("out")), [""; 0]);
        }
    }
}

/// A file that is parsed is opened once. A file that is copied is also opened for its digest and
/// for the copy.
#[test(needs = [BASE_NEEDS, Tool("strace"), Tool("openssl")])]
fn a_fleet_reads_each_input_once() {
    let project = with_base("true");
    let spec = "  w2: {address: 10.77.0.22}
  cp2: {roles: [control-plane], address: 10.77.0.12}
  cp3: {roles: [control-plane], address: 10.77.0.13}
artifacts: {binaries: in/bin, images: in/pause.tar}
cluster: {addons: [in/addon.yaml], etcd: {external: {endpoints: ['https://e:2379'], ca: in/e-ca.pem, cert: in/e.pem, key: in/e.key}}}
pki: {ca: {cert: in/ca.pem, key: in/ca.key}}
defaults: {osPackages: {required: false}, containerd: {configFile: in/containerd.toml}, files: [{path: /tool, source: in/tool}]}
";
    project.write(
        "in/nodebake.yaml",
        format!("{SPEC}{}", spec.replace("in/", "")),
    );
    project.write(
        "in/pause.tar",
        docker_archive("registry.k8s.io/pause:3.10.1", "amd64"),
    );
    sh(
        &project,
        "cd in; mkdir bin; for it in bin/kubelet bin/kubectl tool; do head -c 64 /bin/sh >$it; done
        echo '{apiVersion: v1, kind: Namespace, metadata: {name: a}}' >addon.yaml; echo 'version = 2' >containerd.toml
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -out ca.pem -keyout ca.key
        cp ca.pem e-ca.pem; cp ca.pem e.pem; cp ca.key e.key",
    );
    let bake = "bake -f in/nodebake.yaml --state state --all --thin --engine direct --base base.raw -o out";
    under(
        &["strace", "-f", "-o", "trace", "-e", "trace=open,openat"],
        &nodebake(&project, bake),
    )
    .succeeds();
    let trace = project.read("trace");
    let mut opened = BTreeMap::<_, usize>::new();
    for path in trace.lines().filter_map(|line| line.split('"').nth(1)) {
        let name = path
            .strip_prefix("in/")
            .or(path.split_once("/in/").map(|(_, name)| name));
        // The file of fingerprints and its draft are not inputs.
        if let Some(name) = name
            && !name.contains("nodebake-")
        {
            *opened.entry(name).or_default() += 1;
        }
    }
    let parsed = "nodebake.yaml addon.yaml containerd.toml ca.pem ca.key e-ca.pem e.pem e.key bin";
    let mut expected: BTreeMap<_, _> = parsed.split(' ').map(|name| (name, 1)).collect();
    // The header of a program and the index of an archive are read first, to check the platform.
    // A file is searched for keys, and a program of Kubernetes for its version.
    expected.extend([
        ("tool", 3),
        ("bin/kubelet", 4),
        ("bin/kubectl", 4),
        ("pause.tar", 3),
    ]);
    assert_eq!(opened, expected);
}
