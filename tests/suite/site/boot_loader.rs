//! These tests cover `kernelArgs` and `ntp` on the common kinds of base.

use serde_json::json;

use super::logins::rerender;
use crate::boot::roots;
use crate::cli::assert_has;
use crate::init_systems::guest::Guest;
use crate::stock::Stock;

/// The path and text of each boot loader's file. `@` marks where the arguments go.
const LOADERS: [(&str, &str); 5] = [
    (
        "boot/grub/grub.cfg",
        "set linux_gfx_mode=\nmenuentry a {\n\tlinux\t/vmlinuz root=/dev/sda1 ro@\n\tinitrd /initrd\n}\n# linux /old",
    ),
    (
        "boot/loader/entries/a.conf",
        "linux /vmlinuz\noptions $kernelopts@",
    ),
    (
        "boot/loader/entries/b.conf",
        "options ro hugepages=640@\nlinux /vmlinuz",
    ),
    (
        "boot/extlinux/extlinux.conf",
        "label a\n  linux /vmlinuz\n  APPEND ro@",
    ),
    ("etc/kernel/cmdline", "ro quiet@"),
];

fn write_loaders() -> String {
    let write = |(path, text): (&str, &str)| {
        format!(
            "mkdir -p $(dirname {path}); echo '{}' >{path}\n",
            text.replace('@', "")
        )
    };
    LOADERS.map(write).concat()
}

#[track_caller]
fn assert_arguments(read: impl Fn(&str) -> String, words: &str) {
    for (path, text) in LOADERS {
        assert_eq!(read(path), text.replace('@', words) + "\n");
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_bake_gives_each_loader_the_arguments_and_a_later_one_takes_them_back() {
    let stock = Stock::new(&write_loaders());
    let read = |path: &str| stock.text(&format!("/{path}"));
    let settings = [
        "defaults.kernelArgs=[hugepages=64, 'isolcpus=1,2']",
        "cluster.kubeletServing=selfSigned",
    ];
    assert_eq!(stock.bake("w1", "", &settings), "");
    assert_arguments(read, " hugepages=64 isolcpus=1,2");
    let upgraded = stock
        .sh("GRUB_CMDLINE_LINUX=own; . out/etc/default/grub.d/*.cfg; echo $GRUB_CMDLINE_LINUX");
    assert_eq!(upgraded, "own hugepages=64 isolcpus=1,2\n");
    stock.0.ok(&crate::cli::with_settings(
        &["verify", "-n", "w1", "out.raw"],
        &settings,
    ));
    stock.sh("mv out.raw first.raw");
    stock.bake("w1", "--base first.raw", &[]);
    assert_arguments(read, "");

    stock.change("rm -r boot/*");
    assert_has(
        &stock.refusal("w1", "", &settings),
        &["kernelArgs: nodebake finds no entries"],
    );
}

#[test(needs = [Guest::NEEDS])]
fn a_running_node_does_the_same() {
    let guest =
        Guest::new(json!({"address": "10.77.0.21", "kernelArgs": ["hugepages=64", "a=/b"]}));
    let read = |path: &str| guest.0.read(&format!("root/{path}"));
    guest.succeeds(&format!("cd /; {} mkdir /boot/grub2; nodebake-site; rm /var/lib/nodebake/site/kernel-args; nodebake-site", write_loaders()));
    assert_arguments(read, " hugepages=64 a=/b");
    assert_eq!(
        guest.succeeds(". /etc/default/grub; echo $GRUB_CMDLINE_LINUX"),
        "hugepages=64 a=/b\n"
    );
    roots::amend(&guest.0, |spec| {
        spec["nodes"]["n"]["kernelArgs"] = json!(["hugepages=6"])
    });
    rerender(&guest);
    guest.succeeds("nodebake-site");
    assert_arguments(read, " hugepages=6");
    guest.succeeds("rm /etc/nodebake/kernel-args; nodebake-site");
    assert_arguments(read, "");
}

#[test(needs = [Stock::NEEDS])]
fn the_time_is_kept_by_what_the_base_has() {
    let stock = Stock::new("");
    let settings = ["defaults.ntp.servers=ntp.example.org"];
    let timesyncd = "/etc/systemd/timesyncd.conf.d/zz-nodebake.conf";
    assert_has(
        &stock.refusal("w1", "", &settings),
        &["package systemd-timesyncd"],
    );
    stock.change("put lib/systemd/systemd-timesyncd ''");
    stock.bake("w1", "", &settings);
    assert_has(&stock.text(timesyncd), &["NTP=ntp.example.org"]);
    stock.assert_there("/etc/systemd/system/sysinit.target.wants/systemd-timesyncd.service");
    stock.change("put usr/sbin/chronyd ''; put etc/chrony/chrony.conf 'pool theirs'");
    stock.bake("w1", "", &settings);
    assert_has(
        &stock.text("/etc/chrony/chrony.conf"),
        &["pool ntp.example.org iburst"],
    );
    stock.assert_gone(timesyncd);
    stock.sh("mv out.raw first.raw");
    stock.bake("w1", "--base first.raw", &[]);
    assert_eq!(stock.text("/etc/chrony/chrony.conf"), "pool theirs\n");
}
