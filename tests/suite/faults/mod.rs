//! These tests hold nodebake to docs/reliability.md under kills, full disks, races, hostile links
//! and huge input.

mod appliance;
mod full_disk;
mod inputs;
mod known;
mod limits;
mod links;
mod races;
mod sealed;
mod sources;
mod stops;
mod strings;
mod sweep;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::support::Need::{self, All, Tool};
use crate::support::{Project, Run, lab};

const SPEC: &str = "\
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
nodes:
  cp1: {roles: [control-plane], address: 10.77.0.11}
  w1: {address: 10.77.0.21}
";
const RENDER: &str = "render --skip-tags artifacts";
const BAKE: &str = "bake --skip-tags artifacts --engine direct --base base.raw";
const SCRATCH: &str = ".nodebake-tmp-";

/// This script makes the smallest tree that passes for a Debian with systemd and containerd.
const TREE: &str = "umask 022
mkdir -p etc/containerd usr/{bin,sbin,lib/systemd} var
ln -s usr/{bin,sbin,lib} .
head -c 64 /bin/sh >bin/sh
touch bin/containerd lib/systemd/systemd etc/machine-id
ln -s /lib/systemd/systemd sbin/init
echo ID=debian >etc/os-release
echo root:x:0:0::/root:/bin/sh >etc/passwd
echo root:x:0: >etc/group";

#[track_caller]
fn sh(project: &Project, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-euc", script])
        .current_dir(project.root())
        .succeeds()
}

/// Puts the lab's real Debian in `root/`, without the files that a container does not need.
fn unpack_base(project: &Project) {
    let exclude = "--exclude=./{boot,usr/lib/modules,usr/lib/cni}";
    let base = lab::base("tar");
    sh(
        project,
        &format!("mkdir -p root; tar -C root {exclude} -xf {base:?}"),
    );
}

/// Returns `nodebake` with space-separated arguments. Its outputs are the same bytes on every run.
fn nodebake(project: &Project, arguments: &str) -> Command {
    let mut command = project.command(&arguments.split_whitespace().collect::<Vec<_>>());
    command.env("SOURCE_DATE_EPOCH", "1700000000");
    command
}

/// Returns a command in which the program and arguments of `outer` start `inner`.
fn under(outer: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(outer[0]);
    command.args(&outer[1..]).arg(inner.get_program());
    command.args(inner.get_args());
    command.current_dir(inner.get_current_dir().unwrap());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// The tools that [`with_base`] needs, and those that read the images baked from its base.
const BASE_NEEDS: Need = All(&[
    Tool("mke2fs"),
    Tool("e2fsck"),
    Tool("debugfs"),
    Tool("qemu-img"),
]);

/// A project with a small `base.raw`, after `change` has run in the `tree` that it is made of.
fn with_base(change: &str) -> Project {
    let project = Project::new(SPEC);
    let make = "mke2fs -q -t ext4 -b 4096 -d tree base.raw 16M";
    sh(
        &project,
        &format!("mkdir tree; (cd tree; {TREE}\n{change}); {make}"),
    );
    project
}

/// A digest of the names, modes, links and bytes at or below `path`.
fn digest(path: &Path) -> String {
    let mut hash = Sha256::new();
    for entry in WalkDir::new(path).sort_by_file_name() {
        let entry = entry.unwrap();
        let name = entry.path().strip_prefix(path).unwrap();
        let mode = fs::symlink_metadata(entry.path()).unwrap().mode();
        let link = fs::read_link(entry.path()).ok();
        hash.update(format!("{name:?} {mode} {link:?}"));
        if entry.file_type().is_file() {
            hash.update(fs::read(entry.path()).unwrap());
        }
    }
    hex::encode(hash.finalize())
}

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// The digest of each output in `dir`.
fn outputs(dir: &Path) -> BTreeMap<String, String> {
    let names = names(dir).into_iter();
    names
        .filter(|name| !name.starts_with(SCRATCH))
        .map(|name| (name.clone(), digest(&dir.join(name))))
        .collect()
}

#[track_caller]
fn assert_no_leftovers(dir: &Path, after: &str) {
    let names = names(dir);
    let is_clean = !names.iter().any(|name| name.starts_with(SCRATCH));
    assert!(is_clean, "after {after}: {names:?}");
}
