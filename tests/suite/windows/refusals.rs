//! nodebake must refuse these bases. Each test starts an appliance of its own, so `make test-windows` runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::disk::{self, Base};
use super::site;
use crate::support::{Project, Run, lab};

fn listing(project: &Project) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(project.root())
        .sort_by_file_name()
        .into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    let kept = [".nodebake", ".cache"].map(|name| project.path(name));
    paths
        .filter(|path| !kept.iter().any(|folder| path.starts_with(folder)))
        .collect()
}

/// Asserts the exit status and each of the `words`, that the base is as it was, and that nothing is left.
#[track_caller]
fn refuses(
    project: &Project,
    base: &Path,
    environment: &[(&str, PathBuf)],
    code: i32,
    words: &[&str],
) {
    let digest = || Command::new("cksum").arg(base).succeeds();
    let before = (digest(), listing(project));
    let mut bake = project.command(&["bake", "-o", "out.qcow2", "--base"]);
    let outcome = bake.arg(base).envs(environment.iter().cloned()).outcome();
    assert_eq!(outcome.code, Some(code), "{outcome}");
    for word in words {
        assert!(outcome.stderr.contains(word), "no {word:?} in {outcome}");
    }
    assert_eq!((digest(), listing(project)), before);
}

#[track_caller]
fn refuses_base(in_files: impl FnOnce(&Base), in_disk: impl FnOnce(&Path), words: &[&str]) {
    let project = site::node("v1.22.8", "kubeadm", json!({}));
    let base = Base::new(1);
    let path = project.path("base.raw");
    in_files(&base);
    base.build(&path);
    in_disk(&path);
    refuses(&project, &path, &[], 2, words);
}

#[test(needs = [Base::NEEDS])]
fn a_name_that_windows_forbids() {
    let files = json!({"files": [{"path": "/k/aux.txt", "content": ""}]});
    let project = site::node("v1.34.3", "kubeadm", files);
    let path = project.path("base.raw");
    Base::new(1).build(&path);
    refuses(
        &project,
        &path,
        &[],
        2,
        &["nodebake.yaml:", "`aux` is the name of a device; rename it"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_hibernated_volume() {
    let saved = [&b"HIBR"[..], &[0; 8188]].concat();
    refuses_base(
        |base| drop(base.write("hiberfil.sys", saved)),
        |_| (),
        &["hibernated", "powercfg"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn an_unclean_journal() {
    refuses_base(
        |_| (),
        disk::cut_power,
        &["not shut down cleanly", "shutdown /s"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_dirty_hive() {
    refuses_base(
        |base| base.change_header(4, 99, true),
        |_| (),
        &["SYSTEM is dirty", "shutdown /s"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_damaged_hive() {
    refuses_base(
        |base| base.change_header(12, 99, false),
        |_| (),
        &["is damaged", "use another base"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn bitlocker() {
    refuses_base(
        |_| (),
        disk::encrypt,
        &["encrypted with BitLocker", "manage-bde -off"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn files_that_the_link_would_hide() {
    let file = format!("{}/ca.crt", &site::LINK[1..]);
    refuses_base(
        |base| drop(base.write(&file, "kept")),
        |_| (),
        &[site::LINK, "files in it", "change it in the base"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_link_on_the_way_to_a_planned_path() {
    let link =
        |base: &Base| std::os::unix::fs::symlink("WINDOWS", base.project.path("tree/Opt")).unwrap();
    refuses_base(
        link,
        |_| (),
        &["/opt is a link or a junction", "change it in the base"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn nssm_that_neither_the_binaries_nor_the_base_have() {
    let project = site::node(
        "v1.34.3",
        "kubeadm",
        json!({"windows": {"serviceManager": "nssm"}}),
    );
    fs::remove_file(project.path("bin/nssm.exe")).unwrap();
    let path = project.path("base.raw");
    Base::new(1).build(&path);
    refuses(
        &project,
        &path,
        &[],
        2,
        &[r"C:\k\nssm.exe", "among the binaries"],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS, Lab("base")])]
fn a_linux_base_for_a_windows_node() {
    let project = site::node("v1.34.3", "kubeadm", json!({}));
    refuses(
        &project,
        &lab::base("qcow2"),
        &[],
        2,
        &[
            "the node is windows, but the base image is linux",
            "use another base",
        ],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_windows_base_for_a_linux_node() {
    let project = site::node("v1.34.3", "static", json!({"os": "linux"}));
    project.write("bin/kubelet", "#!/bin/sh\n");
    let path = project.path("base.raw");
    Base::new(1).build(&path);
    refuses(
        &project,
        &path,
        &[],
        2,
        &[
            "the node is linux, but the base image is windows",
            "use another base",
        ],
    );
}

#[test(tier = Windows, needs = [Base::NEEDS])]
fn a_libguestfs_without_ntfs_is_blamed_and_can_still_render() {
    let project = site::node("v1.34.3", "kubeadm", json!({}));
    let path = project.path("base.raw");
    Base::new(1).build(&path);
    // This copy of the appliance's recipe leaves ntfs-3g out, and has a cache of its own.
    let host = Project::empty();
    let recipe = Command::new("guestfish").arg("get-path").succeeds();
    let recipe = Path::new(recipe.trim()).join("supermin.d");
    Command::new("cp")
        .arg("-RL")
        .args([&recipe, host.root()])
        .succeeds();
    host.write("supermin.d/zz-excludefiles", "-*ntfs*\n");
    let environment =
        ["LIBGUESTFS_PATH", "LIBGUESTFS_CACHEDIR"].map(|name| (name, host.root().to_owned()));
    let words = [
        "this machine's libguestfs cannot open NTFS",
        "not a problem with",
        "install ntfs-3g",
    ];
    refuses(&project, &path, &environment, 1, &words);
    project
        .command(&["render", "-o", "tree"])
        .envs(environment)
        .succeeds();
}
