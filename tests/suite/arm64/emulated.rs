//! An arm64 Debian is baked through the emulator, and then booted. It needs Debian's repositories.

use std::fs;
use std::time::Instant;

use serde_json::json;

use crate::bake::sh;
use crate::cli::assert_has;
use crate::packer::harness::path_with;
use crate::support::Need::{self, All, FullRun, Lab, Root, Tool};
use crate::support::{Project, Run, lab, rehearsal};
use crate::trial::Trial;

const NEEDS: Need = All(&[
    Root,
    Lab("base"),
    Tool("guestfish"),
    Tool("setpriv"),
    FullRun(&[Lab("arm64"), Lab("emulator"), Tool("qemu-system-aarch64")]),
]);

/// This script builds a stand-in for the pause image. The node gets no other image, because each takes minutes to import without KVM.
const IMAGE: &str = r#"
mkdir images archive; cd archive
echo content >file; tar -cf layer.tar file
echo '{"architecture":"arm64","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["sha256:'$(sha256sum layer.tar | cut -c-64)'"]}}' >config.json
echo '[{"Config":"config.json","RepoTags":["registry.k8s.io/pause:3.10.1"],"Layers":["layer.tar"]}]' >manifest.json
tar -cf ../images/pause.tar manifest.json config.json layer.tar"#;

/// The lab has no Kubernetes for arm64. This stand-in for kubeadm reports on the booted node, and then fails, which
/// makes `try` print the report.
const KUBEADM: &str = r#"#!/bin/sh
echo "machine: $(uname -m)"
[ -d /sys/firmware/efi ] && echo "firmware: UEFI"
echo "script: $(cat /etc/baked-on)"
echo "containerd: $(systemctl is-active containerd) $(dpkg-query --show --showformat='${Architecture}' containerd)"
echo "unpacked at boot: $(journalctl --unit nodebake-images | grep -c unpacking)"
ctr --namespace k8s.io images check | awk '{ print $1, $4, $NF }'
exit 1
"#;

fn project() -> Project {
    let spec = json!({
        "apiVersion": "nodebake/v1",
        "kubernetes": {"version": "v1.34.3", "bootstrap": "kubeadm"},
        "artifacts": {"binaries": "bin", "images": "images"},
        "nodes": {"arm": {
            "osPackages": {"install": ["containerd"], "required": false},
            "containerd": {"preload": "bake"},
            "run": [{"content": "echo \"$(uname -m) $(uname -r)\" >/etc/baked-on"}],
        }},
    });
    let project = Project::new(&spec.to_string());
    for name in ["kubelet", "kubectl", "crictl", "cni/bridge", "cni/loopback"] {
        project.write(&format!("bin/{name}"), "#!/bin/sh\nexit 1\n");
    }
    project.write("bin/kubeadm", KUBEADM);
    sh(&project, IMAGE);
    project
}

/// The interpreters that this machine's kernel has, if it shows them.
fn hosts_interpreters() -> Vec<std::ffi::OsString> {
    let entries = fs::read_dir("/proc/sys/fs/binfmt_misc")
        .into_iter()
        .flatten();
    entries.map(|entry| entry.unwrap().file_name()).collect()
}

/// Asserts that no block of the disk, used or free, holds a text that the emulator has.
fn assert_no_emulator_in(project: &Project, image: &str) {
    let counts = sh(
        project,
        &format!(
            "for file in {} {image}; do LC_ALL=C grep -caF QEMU_RESERVED_VA $file || :; done",
            lab::path("emulator/qemu-aarch64").display()
        ),
    );
    let counts: Vec<_> = counts.lines().collect();
    assert!(counts[0] != "0" && counts[1] == "0", "{counts:?}");
}

#[test(tier = Bases, needs = [NEEDS])]
fn debian_gets_containerd_images_and_a_scripts_result_and_boots_by_uefi() {
    let project = project();
    let interpreters = hosts_interpreters();
    let started = Instant::now();
    let mut bake = project.command(&["bake", "-o", "arm.raw", "--base"]);
    bake.arg(rehearsal::slow_base("arm64/base.qcow2"))
        .env("PATH", path_with(&lab::path("emulator")))
        .env_remove("NODEBAKE_OFFLINE");
    if rehearsal::is_on() {
        // A rehearsal opens no base, from which the architecture would be read.
        bake.args(["--set", "defaults.arch=arm64"]);
    }
    let outcome = bake.outcome();
    println!("{outcome}\nthe bake took {:.0?}", started.elapsed());
    assert_eq!(outcome.code, Some(0));
    assert_has(
        &outcome.stderr,
        &["its programs are emulated", "Filling containerd's store"],
    );
    assert_eq!(hosts_interpreters(), interpreters);
    assert_no_emulator_in(&project, "arm.raw");
    let sbom = project.read("arm.raw.cdx.json");
    assert_has(&sbom, &["pkg:deb/debian/containerd@", "arch=arm64"]);
    assert!(!sbom.contains("amd64"));

    let trial = Trial::run(&project, "arm.raw");
    assert_has(
        &trial.outcome.stdout,
        &[
            "arm  runtime",
            "machine: aarch64",
            "firmware: UEFI",
            "script: aarch64 6.",
            "-cloud-arm64\n",
            "containerd: active arm64",
            "unpacked at boot: 0\n",
            "registry.k8s.io/pause:3.10.1 complete true",
            "failed at the stage `kubeadm`",
        ],
    );
}
