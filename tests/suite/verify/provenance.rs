//! These tests cover the checksum file, the manifest and the SBOM, and check that no public output holds a secret.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use base64::Engine;
use serde_json::Value;

use super::{plant, project};
use crate::bake::small::EQUIPMENT;
use crate::cli::assert_has;
use crate::support::{Project, Run, lab};

const VALIDATE: &str = "
import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
sys.exit(JsonStrictValidator(SchemaVersion.V1_5).validate_str(open(sys.argv[1]).read()))";

const BAKE: [&str; 5] = ["bake", "--engine", "direct", "--base", "base.raw"];

/// A small base whose package database `script` makes in `root`.
fn with_base(script: &str) -> Project {
    let project = project();
    plant(
        &project,
        &format!(
            "mkdir -p root/etc root/bin root/var/lib root/usr/lib/systemd; cp bin/kubelet root/bin/sh; touch root/etc/fstab root/usr/lib/systemd/systemd
            (cd root; {EQUIPMENT})
             echo root:x:0:0::/root:/bin/sh >root/etc/passwd; echo root:x:0: >root/etc/group
             {script}
             mke2fs -q -t ext4 -d root base.raw 32M"
        ),
    );
    project
}

fn debian() -> Project {
    with_base(
        "printf 'ID=debian\\nVERSION_ID=\"12\"\\n' >root/etc/os-release; mkdir root/var/lib/dpkg
         printf 'Package: %s\\nStatus: %s\\nArchitecture: amd64\\nVersion: 1:2.0+b1\\n\\n' libstdc++6 'install ok installed' gone 'deinstall ok config-files' >root/var/lib/dpkg/status",
    )
}

fn is_valid(project: &Project, sbom: &str) -> bool {
    let mut python = Command::new("/usr/bin/python3");
    python
        .args(["-c", VALIDATE])
        .arg(project.path(sbom))
        .env("PYTHONPATH", lab::path("cyclonedx"))
        .outcome()
        .code
        == Some(0)
}

fn json(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}

fn sha256(project: &Project, file: &str) -> String {
    Command::new("sha256sum").arg(project.path(file)).succeeds()[..64].to_owned()
}

#[test(needs = [Lab("cyclonedx"), Tool("mke2fs")])]
fn the_records_describe_the_image_and_the_sbom_validates() {
    let project = debian();
    project.ok(&[&BAKE[..], &["-n", "w1", "-o", "w1.qcow2"]].concat());
    plant(&project, "sha256sum -c w1.qcow2.sha256");

    let manifest = json(&project, "w1.qcow2.manifest.json");
    assert_eq!(manifest["version"], 1);
    assert_eq!(
        manifest["inputs"]["base"]["digest"],
        format!("sha256:{}", sha256(&project, "base.raw"))
    );
    let entry = |path: &str| {
        manifest["entries"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["path"] == path)
            .unwrap()
    };
    assert_eq!(
        entry("/usr/local/bin/kubelet")["digest"],
        format!("sha256:{}", sha256(&project, "bin/kubelet"))
    );
    assert_eq!(
        entry("/etc/kubernetes/ssl/node-w1-key.pem")["digest"],
        Value::Null
    );

    assert!(is_valid(&project, "w1.qcow2.cdx.json"));
    let sbom = project.read("w1.qcow2.cdx.json");
    plant(&project, "tar -xf images/4.tar config.json");
    assert_has(
        &sbom,
        &[
            "pkg:deb/debian/libstdc%2B%2B6@1:2.0%2Bb1?arch=amd64&distro=debian-12",
            &sha256(&project, "bin/kubelet"),
            &format!(
                "registry.k8s.io/pause:3.10.1#sha256:{}",
                sha256(&project, "config.json")
            ),
        ],
    );
    assert!(!sbom.contains("gone"));
    project.write("bad.json", sbom.replace("\"container\"", "\"box\""));
    assert!(!is_valid(&project, "bad.json"));

    project.ok(&[
        &BAKE[..],
        &["-n", "pool", "-o", "w1.qcow2", "--force", "--no-provenance"],
    ]
    .concat());
    plant(&project, "test \"$(echo w1.qcow2*)\" = w1.qcow2");
}

#[test(needs = [Lab("cyclonedx"), Tool("rpm"), Tool("rpmbuild"), Tool("mke2fs")])]
fn packages_are_read_from_a_database_that_rpm_wrote() {
    let project = with_base(
        "printf 'ID=rocky\\nID_LIKE=rhel\\nVERSION_ID=9.4\\n' >root/etc/os-release
         printf 'Name: tool\\nEpoch: 2\\nVersion: 1.5\\nRelease: 3.el9\\nSummary: s\\nLicense: MIT\\nBuildArch: noarch\\n%%description\\nd\\n%%files\\n' >tool.spec
         HOME=$PWD rpmbuild -bb --quiet tool.spec
         HOME=$PWD rpm --dbpath \"$PWD/root/var/lib/rpm\" -i --justdb --nodeps rpmbuild/RPMS/noarch/*.rpm",
    );
    project.ok(&[&BAKE[..], &["-n", "pool", "-o", "pool.raw"]].concat());
    assert_has(
        &project.read("pool.raw.cdx.json"),
        &["pkg:rpm/rocky/tool@1.5-3.el9?arch=noarch&distro=rocky-9.4&epoch=2"],
    );
    assert!(is_valid(&project, "pool.raw.cdx.json"));
}

/// Runs each command that reports something, and returns all that they print or write beside the images.
/// It also asserts that the images themselves are private.
fn open_outputs(project: &Project) -> String {
    let mut open = String::new();
    let mut run = |args: &[&str]| {
        let outcome = project.run(args);
        assert!(outcome.code != Some(2), "{outcome}");
        open += &(outcome.stdout + &outcome.stderr);
    };
    run(&[&BAKE[..], &["--all", "--json", "-o", "out"]].concat());
    run(&["render", "--all", "--json", "-o", "trees"]);
    run(&["certs", "--json"]);
    run(&["plan"]);
    run(&["plan", "--json"]);
    for (node, other) in [("cp1", "pool"), ("pool", "cp1")] {
        run(&[
            "diff",
            "-n",
            node,
            "--to",
            "kubernetes.bootstrap=kubeadm",
            "--to",
            "pki=null",
            "--to",
            "cluster=null",
            "--to",
            "defaults=null",
        ]);
        run(&["diff", "-n", node, "--to", "cluster.apiPort=443"]);
        run(&[
            "verify",
            "-n",
            other,
            "--junit",
            &format!("out/{node}.xml"),
            &format!("out/{node}.qcow2"),
        ]);
    }
    for file in project
        .path("out")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        match file.extension().unwrap() == "qcow2" {
            true => assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600),
            false => open += &std::fs::read_to_string(file).unwrap(),
        }
    }
    open
}

/// Returns pieces of text that would betray a key, the token, or a password of the spec.
fn secrets(project: &Project) -> Vec<String> {
    let state = json(project, ".nodebake/state.json");
    let pairs = ["authorities", "leaves"]
        .into_iter()
        .flat_map(|group| state[group].as_object().unwrap().values());
    let keys: Vec<_> = pairs
        .map(|pair| &pair["key"])
        .chain([&state["serviceAccountKey"]])
        .map(|key| key.as_str().unwrap())
        .collect();
    assert!(keys.len() > 15);
    // A P-256 key's first line is mostly its fixed header, and its second mostly the secret number.
    let mut secrets: Vec<_> = keys
        .iter()
        .map(|key| key.lines().nth(2).unwrap()[..20].to_owned())
        .collect();
    secrets.extend(
        keys.iter()
            .map(|key| base64::engine::general_purpose::STANDARD.encode(key)[100..160].to_owned()),
    );
    secrets.extend(
        [
            state["token"]["secret"].as_str().unwrap(),
            "hunter2",
            "PRIVATE KEY",
        ]
        .map(String::from),
    );
    secrets
}

#[test(needs = [Lab("cyclonedx"), Tool("mke2fs")])]
fn no_open_output_holds_a_key_or_a_token() {
    let project = debian();
    let more = "cluster: {addons: [addon.yaml]}
pki: {certificates: {extra: {roles: [control-plane], kubeconfig: {path: /root/.kube/config}}}}
defaults: {files: [{path: /etc/private, mode: '0600', content: hunter2-file}]}
";
    project.write("nodebake.yaml", project.read("nodebake.yaml") + more);
    project.write(
        "addon.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: hunter2-addon}}",
    );
    let open = open_outputs(&project);
    assert_has(
        &open,
        &[
            "3 of the outputs hold private keys",
            "/etc/private",
            "bootstrap-kubeconfig.yaml",
        ],
    );

    for secret in secrets(&project) {
        assert!(!open.contains(&secret), "an open output holds {secret}");
    }
}
