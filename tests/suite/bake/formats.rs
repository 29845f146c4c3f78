//! Other programs open the images that nodebake writes in each platform's format.

use std::process::Command;

use serde_json::{Value, json};

use super::{NEEDS, bake, fails, project, sh, small};
use crate::cli::assert_has;
use crate::fetch::real_registry::Registry;
use crate::support::{Project, Run};

const NODES: &str = "nodes: {w1: {address: 10.77.0.21}, w2: {address: 10.77.0.22}}";
const FORMATS: &str = "raw qcow2 vmdk vhdx vhd ova tar.gz raw.gz raw.xz raw.zst oci.tar";
const EPOCH: &str = "1800000000";

/// This script makes a GPT disk of 1 GiB, whose data lies in more places than a tar header can
/// list.
const BASE: &str = "
truncate -s 1G base.raw
printf 'label: gpt\\nsize=64M\\nsize=1M, type=uefi\\n' | sfdisk -q base.raw
mke2fs -q -t ext4 -b 4096 -d tree -E offset=1048576 base.raw 64M
for at in $(seq 100 3 200); do echo $at | dd of=base.raw bs=1M seek=$at conv=notrunc status=none; done
chmod 644 base.raw
";

fn with_base() -> Project {
    let project = project(NODES);
    small::tree(&project);
    sh(&project, BASE);
    project
}

/// Returns one `-o` option for each format.
fn outputs(stem: &str) -> String {
    let options: Vec<_> = FORMATS
        .split(' ')
        .map(|extension| format!("-o {stem}.{extension}"))
        .collect();
    options.join(" ")
}

fn export(project: &Project, arguments: &str) -> Command {
    let mut command = project.command(&["export"]);
    command.args(arguments.split(' '));
    command
}

/// Returns a script that opens each image of `w2` with other programs, and compares it with the raw
/// disk.
fn readers_script(registry: &str) -> String {
    format!(
        r#"
same() {{ qemu-img compare -f raw -F "$1" out/w2.raw "$2"; [ "$(qemu-img info --output=json -f "$1" "$2" | jq '."virtual-size"')" = 1073741824 ]; }}
for format in qcow2 vmdk vhdx; do same $format out/w2.$format; done
same vpc out/w2.vhd
vhdiinfo out/w2.vhd
[ $(($(stat -c %s out/w2.vhd) % 1048576)) = 512 ]
gzip -dc out/w2.raw.gz | cmp - out/w2.raw
xz -dc out/w2.raw.xz | cmp - out/w2.raw
zstd -dc out/w2.raw.zst | cmp - out/w2.raw

[ "$(tar -tf out/w2.tar.gz)" = disk.raw ]
tar -xf out/w2.tar.gz
same raw disk.raw
[ "$(stat -c %s disk.raw)" = 1073741824 ]
file -z out/w2.tar.gz

[ "$(tar -tf out/w2.ova | xargs)" = 'machine.ovf machine.mf disk.vmdk' ]
tar -xf out/w2.ova
sha256sum -c machine.mf
same vmdk disk.vmdk
vmdkinfo disk.vmdk
qemu-img check disk.vmdk
xmllint --noout machine.ovf
cat machine.ovf
virt-v2v -i ova out/w2.ova --print-source

image=docker://{registry}/nodes/w2:1
skopeo --insecure-policy copy -q --dest-tls-verify=false oci-archive:out/w2.oci.tar $image
skopeo --insecure-policy copy -q --src-tls-verify=false $image dir:pulled
layer=pulled/$(jq -r '.layers[0].digest[7:]' pulled/manifest.json)
config=pulled/$(jq -r '.config.digest[7:]' pulled/manifest.json)
[ "$(gzip -dc $layer | sha256sum)" = "$(jq -r '.rootfs.diff_ids[0][7:]' $config)  -" ]
jq -c '[.os, .architecture]' $config
tar --numeric-owner --no-same-owner -xvvf $layer
same qcow2 disk/disk.qcow2
"#
    )
}

#[test(needs = [
    NEEDS, Lab("registry"), Tool("vhdiinfo"), Tool("vmdkinfo"), Tool("virt-v2v"), Tool("skopeo"),
    Tool("xmllint"),
])]
fn other_programs_read_the_raw_disk_in_each() {
    let project = with_base();
    // The bake is of several nodes, so that each disk is made of layers.
    let formats = FORMATS.replace(' ', ",");
    let words = format!("--all --engine direct --base base.raw --format {formats} -o out");
    let printed = bake(&project, &words).succeeds();
    assert_eq!(printed.lines().count(), 22);
    assert_eq!(sh(&project, "stat -c %a out/* | sort -u"), "600\n");
    let name = small::Ext4::open(&project, "out/w2.raw", 1).text("/etc/hostname");
    assert_eq!(name, "w2\n");

    let registry = Registry::open(&project);
    let script = readers_script(&registry.host);
    let said = sh(&project, &script);
    assert_has(
        &said,
        &[
            ": Fixed",
            "POSIX tar archive (GNU)",
            "Stream optimized",
            r#"ovf:key="KUBERNETES_SEMVER" ovf:type="string" ovf:value="v1.34.3""#,
            "source name: w2",
            "nr vCPUs: 2",
            "firmware: uefi",
            "memory: 2147483648",
            "vmxnet3",
            r#"["linux","amd64"]"#,
            "107/107",
        ],
    );
}

#[test(needs = [NEEDS, Tool("taskset")])]
fn an_export_gives_the_same_bytes_on_any_processors_and_carries_its_provenance() {
    let project = with_base();
    let words =
        "bake --skip-tags artifacts --engine direct -n w1 --base base.raw -o w1.raw -o w1.qcow2";
    project.ok(&words.split(' ').collect::<Vec<_>>());
    // A downloaded image would have this mode.
    sh(&project, "chmod 644 w1.*; sha256sum -c w1.*.sha256");
    let words = format!("w1.raw --compress {}", outputs("a/n"));
    export(&project, &words)
        .env("SOURCE_DATE_EPOCH", EPOCH)
        .succeeds();
    sh(
        &project,
        &format!(
            "one=$(awk '/^Cpus_allowed_list/ {{ print $2 + 0 }}' /proc/self/status)
            SOURCE_DATE_EPOCH={EPOCH} taskset -c $one {} export w1.qcow2 --compress {}
            for format in {FORMATS}; do cmp a/n.$format.sha256 b/n.$format.sha256; done
            qemu-img check a/n.vhdx
            qemu-img compare w1.raw a/n.vhdx
            qemu-img compare w1.raw a/n.vmdk
            sha256sum -c w1.raw.sha256 && cd a && sha256sum -c n.*.sha256",
            env!("CARGO_BIN_EXE_nodebake"),
            outputs("b/n")
        ),
    );
    assert_eq!(sh(&project, "stat -c %a a/n.vhd a/n.oci.tar"), "600\n600\n");

    let read = |name: &str| serde_json::from_str::<Value>(&project.read(name)).unwrap();
    let old = read("w1.raw.manifest.json");
    let new = read("a/n.ova.manifest.json");
    let hex = project.read("a/n.ova.sha256")[..64].to_owned();
    assert_eq!(new["output"]["digest"], format!("sha256:{hex}"));
    assert_eq!(
        (&new["exportedFrom"], &new["entries"]),
        (&old["output"], &old["entries"])
    );
    let sbom = read("a/n.ova.cdx.json");
    assert_eq!(
        sbom["metadata"]["component"]["hashes"][0]["content"],
        json!(hex)
    );
    assert_eq!(sbom["components"], read("w1.raw.cdx.json")["components"]);

    sh(
        &project,
        "echo booted | dd of=w1.qcow2 oflag=append conv=notrunc status=none",
    );
    let mut stale = export(&project, "w1.qcow2 -o c.vhd");
    fails(
        &project,
        &mut stale,
        2,
        "does not match the contents of w1.qcow2",
    );
    sh(&project, "rm w1.qcow2.manifest.json");
    stale.succeeds();
    assert_eq!(sh(&project, "echo c.*"), "c.vhd c.vhd.sha256\n");
}

#[test(needs = [NEEDS])]
fn a_stream_optimized_vmdk_keeps_noise_and_a_last_grain_that_is_not_whole() {
    let project = project(NODES);
    small::bare(&project);
    let mut noise = vec![0; (1 << 20) + 1024];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    project.write("noise", noise);
    sh(&project, "truncate -s +100M base.raw; cat noise >>base.raw");
    let mut without_qemu = export(&project, "base.raw --compress -o a\"b.vmdk -o c.ova");
    without_qemu.env("PATH", "/nowhere").succeeds();
    export(&project, "a\"b.vmdk -o back.raw").succeeds();
    sh(
        &project,
        "qemu-img compare base.raw a?b.vmdk; cmp base.raw back.raw",
    );
}

#[test(needs = [NEEDS])]
fn what_cannot_be_made_is_refused_before_the_work() {
    let project = project(NODES);
    small::bare(&project);
    sh(&project, "cp base.raw odd.raw; truncate -s +512 odd.raw");
    for (arguments, words) in [
        (
            "-n w1 -o o.raw -o o.tar.gz",
            "a whole number of GiB, and this disk has 67108864 bytes; bake it with --size 1G",
        ),
        ("-n w1 -o o.vhd --size 2T", "holds at most 2040 GiB"),
        ("-n w1 -o o.qcow2 -o o.ova --thin", "qcow2 only"),
        ("-n w1 -o o.raw -o ./o.raw", "twice"),
        (
            "-n w1 -o o.raw -o new/o.vhd",
            "put all outputs of a run in one folder",
        ),
        ("--all -o a -o b", "list the formats in --format"),
    ] {
        let mut command = bake(&project, &format!("--base base.raw {arguments}"));
        fails(&project, &mut command, 2, words);
    }
    for (arguments, words) in [
        ("odd.raw -o o.vhd", "--size 65M"),
        ("base.raw -o base.raw --force", "never written"),
        ("absent.raw -o o.vhd", "cannot read"),
    ] {
        fails(&project, &mut export(&project, arguments), 2, words);
    }
}
