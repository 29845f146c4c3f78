//! These tests bake bases in the formats and layouts in which they are published.

use super::Stock;
use crate::cli::assert_has;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::support::Need::{self, All, Tool};
use crate::support::Run;

const NEEDS: Need = All(&[
    Stock::NEEDS,
    Tool("qemu-img"),
    Tool("xz"),
    Tool("zstd"),
    Tool("sfdisk"),
    Tool("mkfs.vfat"),
    Tool("mcopy"),
]);

fn stock(changes: &str) -> Stock {
    Stock::new(changes)
}

#[test(needs = [NEEDS])]
fn packed_bases_and_vhds_give_the_disk_that_they_hold() {
    let stock = stock("");
    stock.sh(
        "xz -0 -k base.raw; gzip -1 -k base.raw; qemu-img convert -O qcow2 base.raw base.qcow2; zstd -q base.qcow2
        for kind in fixed dynamic; do qemu-img convert -O vpc -o subformat=$kind,force_size base.raw $kind.vhd; done
        xz -0 -k fixed.vhd",
    );
    for base in
        "base.raw.xz base.raw.gz base.qcow2.zst fixed.vhd dynamic.vhd fixed.vhd.xz".split(' ')
    {
        stock.bake("w1", &format!("--base {base}"), &[]);
        assert_eq!(stock.text("/etc/hostname"), "w1\n");
        assert_eq!(
            stock.sh("stat -c %s out.raw"),
            format!("{}\n", 64 << 20),
            "{base}"
        );
        stock.sh(&format!("head -c -1100 {base} >cut-{base}"));
        assert_has(
            &stock.refusal("w1", &format!("--base cut-{base}"), &[]),
            &[&format!("cut-{base} is truncated")],
        );
    }
    stock.bake("w1", "--base fixed.vhd --size 80M", &[]);
    assert_eq!(stock.sh("grep -c conectix out.raw || true"), "0\n");

    stock.0.ok(&[
        "bake",
        "--engine=direct",
        "-n",
        "w1",
        "--base",
        "base.raw.xz",
        "-o",
        "w1.raw",
    ]);
    assert_has(
        &stock.0.read("w1.raw.manifest.json"),
        &["base.raw.xz", &stock.sh("sha256sum base.raw.xz")[..64]],
    );
}

#[test(needs = [NEEDS])]
fn a_url_is_checked_locked_and_cached() {
    let stock = stock("");
    stock.sh("mkdir site; zstd -q base.raw -o site/cloud.raw.zst");
    let server = Server::of_folder(stock.0.path("site"));
    let base = format!("--base={}/cloud.raw.zst", server.url());
    let bake = |more: &[&str]| {
        let words = [
            "bake",
            "--engine=direct",
            "--no-provenance",
            "--force",
            "-n",
            "w1",
            "-o",
            "out.raw",
            &base,
        ];
        online(&stock.0, &[&words, more].concat()).outcome()
    };
    let wrong = format!("--base-checksum=sha256:{}", "0".repeat(64));
    for (outcome, code, words) in [
        (bake(&[]), 2, "--base-checksum"),
        (bake(&[&wrong]), 1, "was not kept"),
    ] {
        assert!(
            outcome.code == Some(code) && outcome.stderr.contains(words),
            "{outcome}"
        );
        assert!(!stock.0.path("out.raw").exists());
    }
    let sum = stock.sh("cd site; sha512sum cloud.raw.zst | tee SHA512SUMS");
    assert_eq!(bake(&[]).code, Some(0));
    assert_has(&stock.0.read("nodebake.lock"), &[&sum[..128]]);
    stock.sh("rm site/*");
    assert_eq!(bake(&["--offline", "--locked"]).code, Some(0));
}

#[test(needs = [NEEDS])]
fn the_direct_engine_bakes_beside_efi_and_boot_unless_something_on_fat_must_change() {
    let fstab =
        r"put etc/fstab 'LABEL=BOOT /boot ext4 defaults\nUUID=AB12-CD34 /boot/efi vfat defaults'";
    let stock = stock(fstab);
    stock.sh(
        "truncate -s 100M disk.raw; printf 'label: gpt\\nsize=8M,type=uefi\\nsize=8M\\nsize=64M\\n' | sfdisk -q disk.raw
        mkfs.vfat -i ab12cd34 --offset 2048 disk.raw 8192; mmd -i disk.raw@@1M ::EFI ::loader
        mkdir -p boot/{efi,loader}; touch boot/loader/random-seed
        mke2fs -q -F -t ext4 -b 4096 -L BOOT -E offset=$((9 << 20)),nodiscard -d boot disk.raw 8M
        dd if=base.raw of=disk.raw bs=1M seek=17 conv=notrunc status=none",
    );
    let outcome = stock.try_bake("pool", "--base disk.raw", &[]);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    stock.sh("cmp -n $((9 << 20)) disk.raw out.raw");
    assert!(
        !stock
            .sh(&format!(
                "debugfs -R 'ls /loader' 'out.raw?offset={}'",
                9 << 20
            ))
            .contains("random-seed")
    );

    stock.sh("mcopy -i disk.raw@@1M nodebake.yaml ::loader/random-seed");
    let said = stock.refusal("pool", "--base disk.raw", &[]);
    assert_has(
        &said,
        &[
            "/boot/efi/loader/random-seed must change",
            "--engine guestfs",
        ],
    );
}

#[test(needs = [NEEDS])]
fn a_root_that_cannot_grow_so_far_is_refused_with_the_limit() {
    let stock = stock("");
    let said = stock.refusal("w1", "--size 100G", &[]);
    assert!(
        said.contains("can grow to at most 64.00 GiB") && !said.contains("e2fsck"),
        "{said}"
    );
}

#[test(needs = [NEEDS])]
fn flatcars_layout_is_refused_by_name() {
    let stock = stock("rm -r usr/*");
    assert_has(&stock.refusal("w1", "", &[]), &["Flatcar", "/usr"]);
}
