//! Bad input exits 2 with its cause, and leaves nothing behind.

use super::{NEEDS, bake, fails, project, sh, small};

const NODE: &str = "nodes: {w1: {address: 10.0.0.2}}";

const WRONG: &str = "
echo 'not a disk' >text
tar -czf base.tar.gz text
touch empty taken.qcow2
ln base.raw hard.raw
ln -s base.raw soft.raw
qemu-img create -q -f qcow2 -b base.raw -F raw thin.qcow2
qemu-img create -q -f qcow2 -o data_file=data.raw split.qcow2 8M
qemu-img convert -O vmdk -o subformat=monolithicFlat base.raw text.vmdk
qemu-img convert -O qcow2 base.raw whole.qcow2
head -c 100 whole.qcow2 >cut.qcow2
qemu-img create -q -f qcow2 blank.qcow2 8M
";

#[test(needs = [NEEDS])]
fn what_can_be_seen_without_an_appliance_is_refused_at_once() {
    let project = project(NODE);
    small::bare(&project);
    sh(&project, WRONG);
    for (arguments, words) in [
        ("absent -o o.raw", "absent: cannot read"),
        ("tree -o o.raw", "tree is not a disk image"),
        ("text -o o.raw", "text is not a disk image"),
        ("empty -o o.raw", "empty is not a disk image"),
        (
            "blank.qcow2 -o new/o.raw",
            "no partition table and no filesystem",
        ),
        ("base.tar.gz -o o.raw", "is a tar archive"),
        ("cut.qcow2 -o o.raw", "not a usable qcow2"),
        ("thin.qcow2 -o o.raw", "--allow-backing-file"),
        ("split.qcow2 -o o.raw", "--allow-backing-file"),
        ("text.vmdk -o o.raw", "--allow-backing-file"),
        ("base.raw -o base.raw --force", "is the base"),
        ("base.raw -o hard.raw --force", "is the base"),
        ("soft.raw -o base.raw --force", "is the base"),
        (
            "thin.qcow2 --allow-backing-file -o base.raw --force",
            "is the base",
        ),
        ("base.raw -o taken.qcow2", "pass --force"),
        ("base.raw -o o.iso", "use .qcow2"),
        ("base.raw -o o.raw --thin", "qcow2 only"),
        ("base.raw -o o.raw --compress", "--compress applies only to"),
        ("base.raw -o o.raw --size 32M", "cannot shrink"),
        ("base.raw -o o.raw --size 20", "with a unit"),
    ] {
        fails(
            &project,
            &mut bake(&project, &format!("--base {arguments}")),
            2,
            words,
        );
    }
    assert!(!project.path(".nodebake").exists());
}

#[test(needs = [NEEDS])]
fn a_disk_with_no_operating_system_is_refused_before_any_state_is_made() {
    let project = project(NODE);
    sh(&project, "mke2fs -q -t ext4 data.raw 16M");
    let words = "data.raw has no operating system: it holds ext4 on /dev/sda";
    fails(
        &project,
        &mut bake(&project, "--base data.raw -o o.qcow2"),
        2,
        words,
    );
    assert!(!project.path(".nodebake").exists());
}

#[test(needs = [NEEDS])]
fn a_payload_that_does_not_fit_is_refused_with_both_sizes() {
    let project = project("nodes: {w1: {files: [{path: /big, source: big}]}}");
    small::bare(&project);
    sh(&project, "truncate -s 100M big");
    fails(
        &project,
        &mut bake(&project, "--base base.raw -o o.raw"),
        2,
        "MiB free, but 100.",
    );
}
