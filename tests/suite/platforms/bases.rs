//! Bases that are whole but unusual, or newer than this machine's tools.

use crate::cli::assert_has;
use crate::stock::Stock;

#[test(needs = [Stock::NEEDS, Tool("qemu-img")])]
fn a_qcow2_with_extended_l2_entries_is_read_unless_it_is_cut_short() {
    let stock = Stock::new("");
    // The disk's last data fills only a part of its cluster, and so the file ends within that.
    stock.sh("truncate -s 65M base.raw; echo data | dd of=base.raw bs=1M seek=64 conv=notrunc status=none
        qemu-img convert -O qcow2 -o extended_l2=on base.raw base.qcow2
        [ $(($(stat -c %s base.qcow2) % 65536)) != 0 ]
        head -c -512 base.qcow2 >cut.qcow2");
    stock.bake("w1", "--base base.qcow2", &[]);
    assert_eq!(stock.text("/etc/hostname"), "w1\n");
    assert_has(
        &stock.refusal("w1", "--base cut.qcow2", &[]),
        &["is truncated"],
    );
}

/// An unassigned feature is to this machine's resize2fs what `orphan_file` is to 1.46.
fn assert_names_the_version(engine: &str) {
    let stock = Stock::new("");
    stock.sh("debugfs -w -R 'feature FEATURE_C30' base.raw");
    let words = format!(
        "bake -n w1 --skip-tags artifacts --engine {engine} --base base.raw --size 128M -o out.raw"
    );
    let outcome = stock.0.run(&words.split(' ').collect::<Vec<_>>());
    assert!(
        outcome.code == Some(1) && !stock.0.path("out.raw").exists(),
        "{outcome}"
    );
    assert_has(
        &outcome.stderr,
        &["e2fsprogs is too old", "1.47.0", "leave --size out"],
    );
}

#[test(needs = [Stock::NEEDS])]
fn growing_a_newer_ext4_names_the_e2fsprogs_that_it_needs() {
    assert_names_the_version("direct");
}

#[test(tier = Bases, needs = [Stock::NEEDS, Tool("guestfish")])]
fn growing_a_newer_ext4_in_the_appliance_names_the_e2fsprogs_that_it_needs() {
    assert_names_the_version("guestfs");
}
