//! What an output says of its machine follows the base and the provider.

use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::Need::{self, All, Tool};

pub const NEEDS: Need = All(&[Stock::NEEDS, Tool("qemu-img"), Tool("sfdisk"), Tool("jq")]);

/// Changes the machine in the ELF header of the base's shell.
pub const ARM64: &str = r"printf '\267' | dd of=usr/bin/sh bs=1 seek=18 conv=notrunc status=none";

/// Bakes `w1` with no artifacts. `words` are further arguments.
pub fn bake(stock: &Stock, words: &str) {
    let common = "bake -n w1 --force --engine direct --skip-tags artifacts --base base.raw";
    let words = format!("{common} {words}");
    stock.0.ok(&words.split(' ').collect::<Vec<_>>());
}

#[test(needs = [NEEDS])]
fn a_vmdk_for_a_platform_is_stream_optimized_and_any_other_can_be_booted() {
    let stock = Stock::new("");
    for (setting, kind) in [
        ("provider=aws", "streamOptimized"),
        ("provider=vsphere", "streamOptimized"),
        ("arch=amd64", "monolithicSparse"),
    ] {
        bake(
            &stock,
            &format!("--no-provenance -o w1.qcow2 -o baked.vmdk --set defaults.{setting}"),
        );
        stock.0.ok(&[
            "export",
            "w1.qcow2",
            "--force",
            "--no-provenance",
            "-o",
            "exported.vmdk",
        ]);
        let kinds = stock.sh(r#"for file in baked.vmdk exported.vmdk; do
            qemu-img compare -q w1.qcow2 $file
            qemu-img info --output=json $file | jq -r '."format-specific".data."create-type"'
        done"#);
        assert_eq!(kinds, format!("{kind}\n{kind}\n"), "{setting}");
    }
}

/// Returns the result of an XPath expression on the OVA's descriptor, whose prefixes are removed first.
fn in_descriptor(stock: &Stock, expression: &str) -> String {
    let plain = "tar -xOf w1.ova machine.ovf | sed -E 's/ xmlns=\"[^\"]*\"//; s/([<\\/ ])(rasd|vssd|vmw|ovf):/\\1/g'";
    let found = stock.sh(&format!("{plain} | xmllint --xpath '{expression}' -"));
    found.trim().to_owned()
}

#[test(needs = [NEEDS, Tool("xmllint")])]
fn the_machine_of_an_ova_and_a_container_disk_follows_the_base() {
    let controller = "//Item[InstanceID=//Item[ResourceType=17]/Parent]/ResourceSubType";
    let machine = format!(
        r#"concat(//@osType, " ", //VirtualSystemType, " ", //Config[@key="firmware"]/@value, " ", {controller}, " ", count(//Item[ResourceType=5]))"#
    );
    for (changes, arch, expected) in [
        ("", "amd64", "debian10_64Guest vmx-15 bios VirtualSCSI 1"),
        (
            ARM64,
            "arm64",
            "arm-debian12-64 vmx-20 efi vmware.nvme.controller 0",
        ),
    ] {
        let stock = Stock::new(changes);
        bake(&stock, "--no-provenance -o w1.ova -o w1.oci.tar");
        assert_eq!(in_descriptor(&stock, &machine), expected);
        let for_every_machine = r#"concat(//Item[ResourceType=21]/AutomaticAllocation, " ", //ExtraConfig[@key="disk.EnableUUID"]/@value)"#;
        assert_eq!(in_descriptor(&stock, for_every_machine), "false TRUE");
        let config = stock.sh(r#"tar -xf w1.oci.tar; blob() { cat "blobs/sha256/${1#*:}"; }
            blob "$(blob "$(jq -r '.manifests[0].digest' index.json)" | jq -r .config.digest)" | jq -c '[.architecture]'"#);
        assert_has(&config, &[arch]);
    }
}
