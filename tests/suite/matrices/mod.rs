//! Many images from one node, with their names, formats and tags.

mod archives;
mod downloads;
mod errors;
mod expansion;
mod images;
mod release;
mod services;

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::bake::{sh, small};
use crate::fetch::content::program;
use crate::support::Need::{self, All, Tool};
use crate::support::Project;

const SMALL_BASES: Need = All(&[Tool("mke2fs"), Tool("debugfs"), Tool("qemu-img")]);

const START: &str = "\
apiVersion: nodebake/v1
engine: direct
kubernetes: {version: v1.34.3, bootstrap: kubeadm}
";

const UBUNTU: &str = "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=\"24.04\"\nVERSION_CODENAME=noble\n";
const DEBIAN: &str = "ID=debian\nVERSION_ID=\"13\"\nVERSION_CODENAME=trixie\n";

/// Adds what every provider asks of a base.
const FOR_PLATFORMS: &str = r"
cd tree
for name in growpart qemu-ga vmtoolsd mount.nfs chronyd google_guest_agent waagent; do touch usr/bin/$name; done
printf 'kernel/%s.ko.xz:\n' nvme ena xen_blkfront hv_vmbus hv_storvsc hv_netvsc vfat udf gve vmw_pvscsi vmxnet3 \
    virtio_pci virtio_blk virtio_scsi virtio_net >>usr/lib/modules/6.1.0/modules.dep
";

/// A kubeadm spec whose fourth line is the first of `rest`.
fn project(rest: &str) -> Project {
    Project::new(&format!("{START}{rest}"))
}

/// Makes a base of 16 MiB, which holds no real program.
fn make_base(project: &Project, image: &str, os_release: &str, arch: &str) {
    if !project.path("tree").exists() {
        small::tree(project);
        sh(project, FOR_PLATFORMS);
    }
    project.write("tree/usr/lib/os-release", os_release);
    project.write("tree/usr/bin/sh", program("sh", &format!("linux/{arch}")));
    let make = format!(
        "mkdir -p \"$(dirname {image})\"; mke2fs -q -t ext4 -O ^has_journal -b 4096 -d tree {image} 16M"
    );
    sh(project, &make);
}

fn words(command: &str) -> Vec<&str> {
    command.split_whitespace().collect()
}

#[track_caller]
fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// The names of the images in a folder, which are the files that have a manifest.
fn images_in(project: &Project, folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(project.path(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let has_manifest = |name: &String| {
        let manifest = format!("{folder}/{name}.manifest.json");
        project.path(&manifest).exists()
    };
    names.filter(has_manifest).collect()
}

/// What the image's manifest says of its platform.
#[track_caller]
fn listing(project: &Project, image: &str) -> Value {
    json(&project.read(&format!("{image}.manifest.json")))["platform"].take()
}
