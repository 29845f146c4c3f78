//! Runs the manual's upload commands on real manifests. The vendors' programs are shell functions that
//! print their arguments, so this shows only that the commands follow the image.

use std::fs;

use super::outputs::{ARM64, NEEDS, bake};
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::repository;

/// With an empty `PATH`, a command that has no stand-in fails.
const STAND_INS: &str = r#"
real_jq=$(command -v jq); jq() { "$real_jq" "$@"; }; PATH=/nonexistent
for program in aws az gcloud govc openstack qm skopeo acli oras; do eval "$program() { echo $program \"\$@\"; }"; done
"#;

/// Moves the base's filesystem into a GPT disk, before partitions of these types.
fn partition(stock: &Stock, types: &[&str]) {
    let others: Vec<_> = types
        .iter()
        .map(|kind| format!("size=1M, type={kind}\\n"))
        .collect();
    stock.sh(&format!(
        "mv base.raw root.raw; truncate -s 70M base.raw
        printf 'label: gpt\\nsize=64M\\n{}' | sfdisk -q base.raw
        dd if=root.raw of=base.raw bs=1M seek=1 conv=notrunc,sparse status=none",
        others.concat()
    ));
}

fn commands_for(stock: &Stock) -> String {
    bake(stock, "-o node.qcow2 --set defaults.provider=proxmox");
    let page = fs::read_to_string(repository("docs/platforms.md")).unwrap();
    let (_, section) = page.split_once("\n## Uploading\n").unwrap();
    let blocks = section.split("```sh\n").skip(1);
    let script: String = blocks
        .map(|block| block.split_once("```").unwrap().0)
        .collect();
    stock.sh(&format!("{STAND_INS}{script}"))
}

#[test(needs = [NEEDS])]
fn the_upload_commands_follow_the_images_architecture_and_firmware() {
    const BIOS_BOOT: &str = "21686148-6449-6E6F-744E-656564454649";
    let stock = Stock::new("");
    let commands = commands_for(&stock);
    assert_has(
        &commands,
        &[
            "--architecture x86_64 --boot-mode legacy-bios",
            "--architecture x64 --hyper-v-generation V1",
            "--architecture X86_64 --guest-os-features GVNIC\n",
            "hw_architecture=x86_64 --property hw_firmware_type=bios",
            "--cpu host",
            "--serial0 socket",
        ],
    );
    assert!(!commands.contains("ovmf"), "{commands}");

    partition(&stock, &["uefi", BIOS_BOOT]);
    assert_has(
        &commands_for(&stock),
        &["--boot-mode uefi-preferred", "x64 --hyper-v-generation V2"],
    );
    stock.change("");
    partition(&stock, &["uefi"]);
    assert_has(
        &commands_for(&stock),
        &["x86_64 --boot-mode uefi ", "--bios ovmf"],
    );

    stock.change(ARM64);
    assert_has(
        &commands_for(&stock),
        &[
            "--architecture arm64 --boot-mode uefi ",
            "--architecture Arm64 --hyper-v-generation V2",
            "--architecture ARM64 --guest-os-features GVNIC,UEFI_COMPATIBLE",
            "hw_architecture=aarch64 --property hw_firmware_type=uefi",
            "--arch aarch64",
            "--bios ovmf",
        ],
    );
}
