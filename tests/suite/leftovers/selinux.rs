//! These tests cover `selinux` as far as it can be seen without labelling a disk.

use crate::cli::{assert_has, with_settings};
use crate::stock::Stock;

const ENFORCING: &str = "defaults.selinux=enforcing";

#[test(needs = [Stock::NEEDS])]
fn the_mode_needs_a_policy_labels_and_a_kernel_that_is_told() {
    let stock = Stock::new("put boot/grub/grub.cfg 'linux /vmlinuz ro selinux=0 enforcing=0'");
    assert_has(
        &stock.refusal("w1", "", &[ENFORCING]),
        &["no SELinux policy", "selinux-policy-default"],
    );

    stock.change(
        r"put etc/selinux/config '# SELINUX= can be\nSELINUX=disabled\nSELINUXTYPE=default'
        put etc/selinux/default/contexts/files/file_contexts ''",
    );
    assert_has(
        &stock.refusal("w1", "", &[ENFORCING]),
        &["turn SELinux on", "--engine guestfs"],
    );

    let update = [
        "update",
        "-n",
        "w1",
        "--base",
        "base.raw",
        "--tags",
        "selinux,kernel-args",
        "-o",
        "w1.tar",
    ];
    stock.0.ok(&with_settings(&update, &[ENFORCING]));
    let file = |name: &str| stock.sh(&format!("tar -xOf w1.tar --wildcards '*/{name}'"));
    assert_eq!(
        file("selinux/config"),
        "# SELINUX= can be\nSELINUXTYPE=default\nSELINUX=enforcing\n"
    );
    assert_eq!(
        file("nodebake/kernel-args"),
        "security=selinux selinux=1 enforcing=1\n"
    );
}
