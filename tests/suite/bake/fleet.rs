//! These tests bake several nodes with one launch of the appliance.

use super::small::{self, Ext4};
use super::{NEEDS, bake, project, sh};
use crate::support::{Project, Run};

const SPEC: &str = "
defaults:
  files: [{path: /opt/tool, source: tool}]
nodes:
  cp1: {roles: [control-plane], address: 10.0.0.1}
  w1: {address: 10.0.0.2}
  w2: {address: 10.0.0.3}
";
const NODES: [&str; 3] = ["cp1", "w1", "w2"];

fn fleet() -> Project {
    let project = project(SPEC);
    small::bare(&project);
    sh(&project, "head -c 8M /dev/urandom >tool");
    project
}

/// Each image must hold just what `render` gives for its node, and no other node's keys.
#[track_caller]
fn assert_whole(project: &Project, folder: &str, extension: &str) {
    project.ok(&[
        "render",
        "--all",
        "--skip-tags",
        "artifacts",
        "--force",
        "-o",
        "rendered",
    ]);
    for node in NODES {
        sh(
            project,
            &format!(
                "qemu-img convert -O raw {folder}/{node}.{extension} {node}.flat; rm -rf dump; mkdir dump"
            ),
        );
        let root = Ext4::open(project, &format!("{node}.flat"), 0);
        root.ask(&format!(
            "rdump /etc/kubernetes /opt {}",
            project.path("dump").display()
        ));
        sh(
            project,
            &format!(
                "diff -r dump/kubernetes rendered/{node}/etc/kubernetes; cmp dump/opt/tool tool"
            ),
        );
        assert_eq!(root.text("/etc/hostname"), format!("{node}\n"));
    }
    assert_eq!(
        holders(project, "w1", "node-w1-key.pem", "*.flat"),
        "w1.flat\n"
    );
}

/// Lists those of `files` that hold the node's key anywhere, even in free space.
fn holders(project: &Project, node: &str, key: &str, files: &str) -> String {
    let pem = project.read(&format!("rendered/{node}/etc/kubernetes/ssl/{key}"));
    sh(
        project,
        &format!("grep -lF -e '{}' {files}", pem.lines().nth(1).unwrap()),
    )
}

#[test(needs = [NEEDS])]
fn thin_images_share_all_but_their_secrets_and_can_be_moved() {
    let project = fleet();
    sh(&project, "qemu-img convert -O vmdk base.raw base.vmdk");
    let outcome = bake(&project, "--all --thin --compress --base base.vmdk -o out")
        .env("LIBGUESTFS_TRACE", "1")
        .outcome();
    assert_eq!(outcome.code, Some(0), "{outcome}");
    let log = &outcome.stderr;
    assert!(log.contains("trace: chmod") && !log.contains("PRIVATE KEY"));
    assert_eq!(outcome.stderr.matches("Starting the libguestfs").count(), 1);
    sh(
        &project,
        "mv out moved; for it in moved/*.qcow2 moved/shared/*.qcow2; do qemu-img check $it; done",
    );
    assert_whole(&project, "moved", "qcow2");
    assert_eq!(
        sh(
            &project,
            "find moved -maxdepth 1 -name '*.qcow2' -size -5M -perm 600 | wc -l"
        ),
        "3\n"
    );
    sh(
        &project,
        "mkdir flat; for it in moved/shared/*.qcow2; do qemu-img convert $it flat/${it##*/}; done",
    );
    for (node, key) in [("cp1", "apiserver-key.pem"), ("w2", "node-w2-key.pem")] {
        assert_eq!(
            holders(&project, node, key, "moved/*.qcow2 flat/*"),
            format!("moved/{node}.qcow2\n")
        );
    }
    sh(&project, "! grep -q -- --etcd-servers w1.flat");
}

/// Both engines save images with the same code, so this test uses the quicker one.
#[test(needs = [NEEDS])]
fn standalone_images_come_in_every_format() {
    let project = fleet();
    sh(&project, "qemu-img convert -O vhdx base.raw base.vhdx");
    for (format, flag) in [
        ("raw", "--jobs=1"),
        ("qcow2", "--jobs=3"),
        ("vmdk", "--compress"),
        ("vhdx", "--force"),
    ] {
        bake(
            &project,
            &format!("--all --engine direct --base base.vhdx --format {format} {flag} -o {format}"),
        )
        .succeeds();
        let info = sh(&project, &format!("qemu-img info {format}/w1.{format}"));
        assert!(
            info.contains(&format!("file format: {format}")) && !info.contains("backing"),
            "{info}"
        );
        assert_whole(&project, format, format);
    }
}

#[test(needs = [NEEDS])]
fn a_second_thin_bake_leaves_the_first_ones_images_whole() {
    let project = fleet();
    sh(
        &project,
        "qemu-img create -q -f qcow2 -b base.raw -F raw base.qcow2",
    );
    let thin = "--all --thin --engine direct --base base.qcow2 --allow-backing-file -o out";
    bake(&project, thin).succeeds();
    bake(&project, &format!("{thin} --limit w2 --force")).succeeds();
    assert_whole(&project, "out", "qcow2");
}
