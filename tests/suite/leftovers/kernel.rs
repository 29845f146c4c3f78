//! These tests cover the kernel settings that depend on the base.

use crate::cli::assert_has;
use crate::stock::Stock;

#[test(needs = [Stock::NEEDS])]
fn a_raspberry_pi_gets_its_memory_controller_and_no_inotify_limit_is_lowered() {
    const ARGUMENTS: &str = "console=tty1 root=PARTUUID=0a0b0c0d-02 rootwait";
    const NOTE: &str = "The file has moved";
    let stock = Stock::new(&format!(
        "put boot/firmware/cmdline.txt '{ARGUMENTS}'; put boot/cmdline.txt '{NOTE}'
        mv usr/lib/modules/6.1.0 usr/lib/modules/6.12.47+rpt-rpi-v8
        put etc/sysctl.d/50-a.conf 'fs.inotify.max_user_watches=1048576\\nfs.inotify.max_user_instances=256'"
    ));
    assert_eq!(stock.bake("w1", "", &["defaults.kernelArgs=[quiet]"]), "");
    let wanted = format!("{ARGUMENTS} cgroup_enable=memory quiet\n");
    assert_eq!(stock.text("/boot/firmware/cmdline.txt"), wanted);
    assert_eq!(stock.text("/boot/cmdline.txt").trim(), NOTE);
    let sysctls = stock.text("/etc/sysctl.d/zz-nodebake.conf");
    assert_has(&sysctls, &["fs.inotify.max_user_instances = 8192\n"]);
    assert!(!sysctls.contains("max_user_watches"), "{sysctls}");

    stock.change("rm -r boot/firmware etc/sysctl.d");
    assert_has(
        &stock.bake("w1", "", &[]),
        &["cgroup_enable=memory", "no cmdline.txt"],
    );
    let sysctls = stock.text("/etc/sysctl.d/zz-nodebake.conf");
    assert_has(&sysctls, &["fs.inotify.max_user_watches = 524288\n"]);
}
