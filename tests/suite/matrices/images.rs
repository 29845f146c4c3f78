//! These tests cover each image's name, size, formats and tags, on small bases.

use std::collections::BTreeSet;

use serde_json::json;

use super::{DEBIAN, SMALL_BASES, UBUNTU, images_in, listing, make_base, project, words};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::support::{Project, Run, rehearsal};

const BAKE: &str = "bake --skip-tags artifacts --all";
const TIME: &str = "1767225600";

#[track_caller]
fn bake(project: &Project, options: &str) {
    let command = format!("{BAKE} {options}");
    let mut command = project.command(&words(&command));
    command.env("SOURCE_DATE_EPOCH", TIME).succeeds();
}

fn refusal(project: &Project, options: &str) -> String {
    let message = project.refused(&words(&format!("{BAKE} -o refused {options}")));
    assert!(!project.path("refused").exists());
    message
}

#[test(needs = [SMALL_BASES])]
fn one_run_gives_each_image_its_own_name_size_and_formats() {
    let project = project(
        "base: {path: base.raw}
defaults: {image: {formats: auto}}
nodes:
  big: {provider: vsphere, image: {name: 'big-{version}', size: 24M, formats: [auto, raw]}}
  pool: {provider: azure}
  bare: {image: {name: bare-1, tags: {team: a}}}
",
    );
    make_base(&project, "base.raw", UBUNTU, "amd64");
    bake(&project, "-o out");
    let expected = words("bare-1.qcow2 big-v1.34.3.ova big-v1.34.3.raw pool.vhd");
    assert_eq!(Vec::from_iter(images_in(&project, "out")), expected);
    let size = |path| project.path(path).metadata().unwrap().len();
    assert_eq!(size("out/big-v1.34.3.raw"), 24 << 20);
    assert_eq!(size("out/pool.vhd"), (16 << 20) + 512);
    assert_has(&sh(&project, "tar -tf out/*.ova"), &[".ovf", ".vmdk"]);
    assert_eq!(
        listing(&project, "out/big-v1.34.3.ova")["name"],
        "big-v1.34.3"
    );
    assert_eq!(
        listing(&project, "out/bare-1.qcow2"),
        json!({"provider": null, "name": "bare-1", "tags": {"team": "a"}})
    );
    let verified = project.run(&words("verify --all out --skip-tags artifacts --limit b*"));
    assert_has(&verified.stdout, &["bare-1.qcow2", "big-v1.34.3.raw"]);

    bake(&project, "--limit big --format raw --size 20M -o flags");
    assert_eq!(
        Vec::from_iter(images_in(&project, "flags")),
        ["big-v1.34.3.raw"]
    );
    assert_eq!(size("flags/big-v1.34.3.raw"), 20 << 20);
    assert_has(
        &refusal(&project, "--limit big --set nodes.big.image.size=8M"),
        &["nodes.big.image.size: the base already has 16.00 MiB"],
    );
    assert_has(
        &refusal(&project, "--set nodes.pool.image.formats=ova"),
        &["azure does not accept .ova"],
    );
}

#[test(needs = [SMALL_BASES])]
fn the_images_of_a_spec_differ_in_name_on_their_platform_or_are_refused() {
    let project = project(
        "defaults: {provider: aws, base: {path: '{arch}.raw'}}
nodes:
  plain: {}
  gpu: {labels: {example.org/gpu: 'true'}}
  graviton: {arch: arm64}
",
    );
    make_base(&project, "amd64.raw", UBUNTU, "amd64");
    make_base(&project, "arm64.raw", UBUNTU, "arm64");
    bake(&project, "-o out");
    bake(&project, "--limit gpu -o alone");
    for (image, name) in [
        ("out/plain", format!("24.04-v1.34.3-{TIME}-plain")),
        ("out/gpu", format!("24.04-v1.34.3-{TIME}-gpu")),
        ("alone/gpu", format!("24.04-v1.34.3-{TIME}-gpu")),
        ("out/graviton", format!("24.04-arm64-v1.34.3-{TIME}")),
    ] {
        let listing = listing(&project, &format!("{image}.qcow2"));
        assert_eq!(listing["name"], format!("capa-ami-ubuntu-{name}"));
    }

    sh(&project, "cp amd64.raw copy.raw");
    assert_has(
        &refusal(&project, "--set nodes.gpu.base.path=copy.raw"),
        &["plain and gpu would have one name on aws; give one of them an `image.name`"],
    );
    let unstated =
        "--limit gpu --set nodes.gpu.base.path=arm64.raw --set nodes.gpu.image.name=gpu-{arch}";
    assert_has(
        &refusal(&project, unstated),
        &["nodes.gpu.image.name: ", "set `arch: arm64`"],
    );
}

/// The keys and the forms of the values are those of `packer.json` in image-builder's `ami`,
/// `azure` and `gce` folders.
#[test(needs = [SMALL_BASES])]
fn the_tags_are_those_of_image_builder() {
    let project = project(
        "base: {path: base.raw}
nodes:
  aws: {provider: aws, image: {tags: {team: a b, build_date: null}}}
  azure: {provider: azure}
  gce: {provider: gce}
",
    );
    let status = "Package: containerd\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1.7.28-0ubuntu1\n\n";
    make_base(&project, "unused.raw", DEBIAN, "amd64");
    project.write("tree/var/lib/dpkg/status", status);
    make_base(&project, "base.raw", UBUNTU, "amd64");
    bake(&project, "-o out");
    let date = "2026-01-01T00:00:00Z";
    let ami = format!("capa-ami-ubuntu-24.04-v1.34.3-{TIME}");
    assert_eq!(
        listing(&project, "out/aws.qcow2")["tags"],
        json!({
            "Name": ami, "arch": "amd64", "build_timestamp": TIME, "containerd_version": "1.7.28",
            "distribution": "Ubuntu", "distribution_release": "noble", "distribution_version": "24.04",
            "kubernetes_version": "v1.34.3", "team": "a b",
        })
    );
    assert_eq!(
        listing(&project, "out/azure.qcow2")["tags"],
        json!({
            "build_date": date, "build_timestamp": TIME, "creationTimestamp": date,
            "distribution": "ubuntu", "distribution_release": "noble", "distribution_version": "2404",
            "galleryImageVersion": "1.34.3", "kubernetes_version": "v1.34.3",
        })
    );
    assert_eq!(
        listing(&project, "out/gce.qcow2"),
        json!({
            "provider": "gce",
            "name": format!("cluster-api-ubuntu-2404-v1-34-3-{TIME}"),
            "tags": {
                "build_timestamp": TIME, "distribution": "ubuntu", "distribution_release": "noble",
                "distribution_version": "2404", "family": "capi-ubuntu-2404-k8s-v1-34",
                "kubernetes_version": "v1-34-3",
            },
        })
    );
}

#[test(tier = Release, needs = [SMALL_BASES])]
fn a_default_name_that_is_too_long_for_gce_is_shortened_and_stays_its_own() {
    let project = project(
        "base: {path: base.raw}
groups: {a: {}, b: {}}
nodes: {workers-for-the-north-region: {provider: gce, matrix: [[a, b]]}}
",
    );
    make_base(&project, "base.raw", UBUNTU, "amd64");
    rehearsal::stop_before("the bakes");
    bake(&project, "-o out");
    let name = |image: String| {
        let listing = listing(&project, &format!("out/{image}"));
        listing["name"].as_str().unwrap().to_owned()
    };
    let names: BTreeSet<_> = images_in(&project, "out").into_iter().map(name).collect();
    assert_eq!(names.len(), 2, "{names:?}");
    assert!(names.iter().all(|name| name.len() == 63), "{names:?}");
}
