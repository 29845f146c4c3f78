//! These tests bake `examples/cluster-api` from small bases and stand-in programs, which a server
//! on loopback offers under the example's own paths.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use super::{DEBIAN, SMALL_BASES, UBUNTU, images_in, json, listing, make_base, words};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::fetch::content::program;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::packer::harness::{Disk, Packer};
use crate::support::{Project, Run, rehearsal, repository};

const VERSIONS: [&str; 3] = ["v1.33.7", "v1.34.3", "v1.35.0"];
const ARCHITECTURES: [(&str, &str); 2] = [("amd64", "x86_64"), ("arm64", "aarch64")];
/// Each platform with its format's suffix, and the command that turns only that format into `disk.raw`.
const PLATFORMS: [(&str, &str, &str); 3] = [
    ("aws", "vmdk", "qemu-img convert -f vmdk IMAGE disk.raw"),
    ("gce", "tar.gz", "tar -xzf IMAGE disk.raw"),
    (
        "openstack",
        "qcow2",
        "qemu-img convert -f qcow2 IMAGE disk.raw",
    ),
];
const PROGRAMS: &str =
    "kubelet kubeadm kubectl containerd containerd-shim-runc-v2 ctr runc crictl cni/bridge";
const GVISOR: [&str; 2] = ["runsc", "containerd-shim-runsc-v1"];

const LOCAL_ARTIFACTS: &str = "\
artifacts:
  images: []
  linux/amd64: {binaries: 'bin/amd64/{version}'}
  linux/arm64: {binaries: 'bin/arm64/{version}'}
";

fn example(name: &str) -> String {
    fs::read_to_string(repository("examples/cluster-api").join(name)).unwrap()
}

/// Copies the example into the project, with the server in place of each host.
fn stand_in_for_upstreams(project: &Project) -> Server {
    let server = Server::of_folder(project.path("served"));
    let local = |name| example(name).replace("https://", &format!("{}/", server.url()));
    let spec = local("nodebake.yaml");
    project.write("nodebake.yaml", spec + LOCAL_ARTIFACTS);
    project.write("gvisor.yaml", local("gvisor.yaml"));
    project.write("release.pkr.hcl", example("release.pkr.hcl"));
    let ubuntu = "served/cloud-images.ubuntu.com/releases/noble/release";
    let debian = "served/cloud.debian.org/images/cloud/trixie/latest";
    for (arch, machine) in ARCHITECTURES {
        let platform = format!("linux/{arch}");
        let image = format!("{ubuntu}/ubuntu-24.04-server-cloudimg-{arch}.img");
        make_base(project, &image, UBUNTU, arch);
        make_base(
            project,
            &format!("{debian}/debian-13-generic-{arch}.qcow2"),
            DEBIAN,
            arch,
        );
        for version in VERSIONS {
            for name in words(PROGRAMS) {
                let stand_in = program(&format!("{name} of {version}"), &platform);
                project.write(&format!("bin/{arch}/{version}/{name}"), stand_in);
            }
        }
        let gvisor =
            format!("served/storage.googleapis.com/gvisor/releases/release/latest/{machine}");
        for name in GVISOR {
            project.write(&format!("{gvisor}/{name}"), program(name, &platform));
            sh(
                project,
                &format!("cd {gvisor}; sha512sum {name} >{name}.sha512"),
            );
        }
    }
    sh(
        project,
        &format!("cd {ubuntu}; sha256sum ./*.img | sed 's|\\./||' >SHA256SUMS"),
    );
    sh(
        project,
        &format!("cd {debian}; sha512sum debian-* >SHA512SUMS"),
    );
    server
}

/// Asserts that `out` holds the 36 images, each with its own name, format, base and kubelet.
fn assert_is_whole_release(project: &Project) {
    let mut expected = BTreeSet::new();
    for (system, os_release) in [("ubuntu", UBUNTU), ("debian", DEBIAN)] {
        for (arch, _) in ARCHITECTURES {
            for version in VERSIONS {
                for (provider, suffix, unpack) in PLATFORMS {
                    let name = format!("acme-{system}-{arch}-{version}-{provider}");
                    let image = format!("out/{name}.{suffix}");
                    let on_platform = match provider {
                        "gce" => name.replace('.', "-"),
                        _ => name.clone(),
                    };
                    assert_eq!(listing(project, &image)["name"], on_platform);
                    let unpack = unpack.replace("IMAGE", &image);
                    let read = format!(
                        "rm -f disk.raw kubelet; {unpack}; debugfs -R 'dump /usr/local/bin/kubelet kubelet' disk.raw; debugfs -R 'cat /usr/lib/os-release' disk.raw"
                    );
                    assert_eq!(sh(project, &read), os_release, "{image}");
                    let kubelet =
                        program(&format!("kubelet of {version}"), &format!("linux/{arch}"));
                    assert_eq!(
                        fs::read(project.path("kubelet")).unwrap(),
                        kubelet,
                        "{image}"
                    );
                    assert_eq!(project.path("disk.raw").metadata().unwrap().len(), 20 << 30);
                    expected.insert(format!("{name}.{suffix}"));
                }
            }
        }
    }
    assert_eq!(expected.len(), 36);
    assert_eq!(images_in(project, "out"), expected);
}

#[test]
fn the_example_is_36_images_in_under_60_lines() {
    let files = ["nodebake.yaml", "gvisor.yaml", "release.pkr.hcl"];
    assert!(files.map(example).concat().lines().count() < 60);
    let spec = repository("examples/cluster-api/gvisor.yaml");
    let project = Project::empty();
    let mut plan = project.command(&words("plan --summary --json --strict --state=none -f"));
    let summary = json(&plan.arg(spec).succeeds());
    let nodes = summary["nodes"].as_array().unwrap().iter();
    let files: BTreeSet<_> = nodes
        .map(|node| node["image"]["files"].to_string())
        .collect();
    assert_eq!(files.len(), 36);
}

#[test(tier = Release, needs = [SMALL_BASES])]
fn the_example_is_baked_in_one_run() {
    let project = Project::empty();
    let server = stand_in_for_upstreams(&project);
    online(&project, &["fetch"]).succeeds();
    rehearsal::stop_before("the bake of 36 images");
    let started = Instant::now();
    project.ok(&words("bake --all --locked -o out"));
    println!("36 images took {:.1?}", started.elapsed());
    assert_is_whole_release(&project);
    assert_eq!(server.requests("arm64.img").len(), 1);

    let verified = project.run(&words("verify --all --json out --limit *-aws"));
    let images = json(&verified.stdout)["images"].take();
    assert_eq!(images.as_array().unwrap().len(), 12);
    for image in images.as_array().unwrap() {
        let mut checks = image["checks"].as_array().unwrap().iter();
        let against_spec = checks.find(|check| check["name"] == "spec").unwrap();
        assert_eq!(against_spec["status"], "passed", "{against_spec:#}");
    }
}

#[test(tier = Release, needs = [SMALL_BASES, Packer::NEEDS])]
fn the_example_is_baked_by_packer() {
    let packer = Packer::new("1.15");
    let _server = stand_in_for_upstreams(&packer);
    online(&packer, &words("fetch --cache cache")).succeeds();
    packer.packer(&["validate", "release.pkr.hcl"]).succeeds();
    rehearsal::stop_before("the bake of 36 images");
    let started = Instant::now();
    let said = packer.packer(&["build", "release.pkr.hcl"]).succeeds();
    println!("36 images took {:.1?} from Packer", started.elapsed());
    assert_has(&said, &["out/acme-debian-arm64-v1.35.0-gce.tar.gz"]);
    assert_is_whole_release(&packer);
}

#[test(tier = Release, needs = [SMALL_BASES])]
fn the_gvisor_flavour_has_the_programs_of_its_architecture_and_their_handler() {
    let project = Project::empty();
    let _server = stand_in_for_upstreams(&project);
    rehearsal::stop_before("the bake");
    let bake = "bake -f gvisor.yaml --all --limit *-k134-ubuntu-*-openstack -o out";
    online(&project, &words(bake)).succeeds();
    for (arch, machine) in ARCHITECTURES {
        let image = format!("out/acme-gvisor-ubuntu-{arch}-v1.34.3-openstack.qcow2");
        assert_eq!(listing(&project, &image)["tags"]["sandbox"], "gvisor");
        let disk = Disk::bare(project.path(&image));
        for name in GVISOR {
            let path = format!("/usr/local/bin/{name}");
            assert_eq!(disk.bytes(&path), program(name, &format!("linux/{arch}")));
            assert_has(
                &project.read("nodebake.lock"),
                &[&format!("{machine}/{name}")],
            );
            assert_has(&project.read(&format!("{image}.cdx.json")), &[&path]);
        }
        assert_has(
            &disk.text("/etc/containerd/config.toml"),
            &["runtimes.gvisor]", "io.containerd.runsc.v1"],
        );
    }
}
