//! Baking and booting arm64 images on an amd64 machine.

mod appliance;
mod emulated;

use serde_json::Value;

use crate::cli::artifacts::docker_archive;
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::{Project, Run};
use crate::verify;

/// The offset of the machine number in an ELF header, and the number of arm64.
const ELF_MACHINE: usize = 18;
const ELF_ARM64: u8 = 0xb7;

fn arm64_stock() -> Stock {
    Stock::new(&format!(
        r"printf '\xb7' | dd of=usr/bin/sh bs=1 seek={ELF_MACHINE} conv=notrunc status=none
        {}",
        Stock::package("bash", "5.2").replace("amd64", "arm64")
    ))
}

fn add_arm64_artifacts(project: &Project) {
    let mut program = verify::program("v1.34.3");
    program[ELF_MACHINE] = ELF_ARM64;
    for name in ["kubelet", "kubectl"] {
        project.write(&format!("arm64/bin/{name}"), &program);
    }
    let images = [
        "registry.k8s.io/kube-proxy:v1.34.3",
        "registry.k8s.io/pause:3.10.1",
        "registry.k8s.io/coredns/coredns:v1.12.1",
        "nginx:1.30.1-alpine",
    ];
    for (index, name) in images.iter().enumerate() {
        let archive = docker_archive(name, "arm64");
        project.write(&format!("arm64/images/{index}.tar"), archive);
    }
    let spec = project.read("nodebake.yaml").replace(
        "images: images}",
        "images: images, linux/arm64: {binaries: arm64/bin, images: arm64/images}}",
    );
    project.write("nodebake.yaml", spec);
}

#[test(needs = [Stock::NEEDS])]
fn the_artifacts_and_every_report_follow_the_bases_architecture() {
    let stock = arm64_stock();
    let project = &stock.0;
    assert_has(
        &stock.refusal("w1", "", &[]),
        &["[linux/amd64], but the node is linux/arm64"],
    );

    add_arm64_artifacts(project);
    let bake = "bake --engine direct -n w1 --base base.raw -o out.raw";
    project.ok(&bake.split(' ').collect::<Vec<_>>());

    // With no amd64 programs at hand, only a command that opens the base can know what the node is.
    let only_arm64 = ["-n", "w1", "--set", "artifacts.binaries=arm64/bin"];
    project.ok(&[
        &["fetch", "--base", "base.raw", "--set", "engine=direct"],
        &only_arm64[..],
    ]
    .concat());
    assert_has(
        &project.refused(&[&["plan"], &only_arm64[..]].concat()),
        &["or set `arch`"],
    );

    project.ok(&["verify", "-n", "w1", "out.raw"]);
    let inspected: Value =
        serde_json::from_str(&project.ok(&["inspect", "--json", "out.raw"])).unwrap();
    assert_eq!(inspected["image"]["arch"], "arm64");
    let manifest = project.read("out.raw.manifest.json");
    let sbom = project.read("out.raw.cdx.json");
    assert_has(&manifest, &[r#""arch": "arm64""#]);
    assert_has(&sbom, &["bash@5.2?arch=arm64"]);
    assert!(!manifest.contains("amd64"), "{manifest}");
    assert!(!sbom.contains("amd64"), "{sbom}");

    let on_vsphere = project.run(&["verify", "--no-spec", "--provider", "vsphere", "out.raw"]);
    assert_has(&on_vsphere.stdout, &["vmxnet3"]);
    assert!(!on_vsphere.stdout.contains("vmw_pvscsi"), "{on_vsphere}");
}

#[test(needs = [Stock::NEEDS])]
fn a_missing_or_dynamically_linked_emulator_is_named_with_its_package() {
    let stock = arm64_stock();
    let project = &stock.0;
    add_arm64_artifacts(project);
    stock.sh("mkdir tools; cp /bin/sh tools/qemu-aarch64");
    let run = |words: &str| {
        let mut command = project.command(&words.split(' ').collect::<Vec<_>>());
        command.env("PATH", project.path("tools")).outcome()
    };
    for setting in [
        "defaults.run=[{content:\tuname}]",
        "defaults.osPackages.install=[socat]",
        "defaults.containerd.preload=bake",
    ] {
        let outcome = run(&format!(
            "bake --engine auto -n w1 --base base.raw -o out.raw --set {setting}"
        ));
        assert_eq!(outcome.code, Some(2), "{outcome}");
        assert_has(
            &outcome.stderr,
            &["qemu-aarch64", "install qemu-user-static"],
        );
    }
    let doctor = || run("doctor --no-appliance").stdout;
    assert_has(
        &doctor(),
        &["missing  emulator", "install qemu-user-static"],
    );

    // An ELF header with no table of segments names no dynamic loader.
    let mut header = b"\x7fELF\x02\x01".to_vec();
    header.resize(64, 0);
    project.write("tools/qemu-aarch64-static", header);
    assert_has(&doctor(), &["tools/qemu-aarch64-static, for arm64 bases"]);
}
