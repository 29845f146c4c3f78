//! Here links and backing files point at `outside/`, a folder of the host that no run may touch.

use serde_json::json;

use super::{BAKE, BASE_NEEDS, RENDER, digest, nodebake, sh, under, with_base};
use crate::support::{Outcome, Project, Run};

const OUTSIDE: &str =
    "mkdir -p ../outside/folder; cp etc/passwd ../outside/file; touch ../outside/folder/old.log
    outside=$(realpath ../outside)";

/// Runs nodebake, and asserts that it opened nothing in `outside/` and changed nothing there.
#[track_caller]
fn watched(project: &Project, arguments: &str) -> Outcome {
    let before = digest(&project.path("outside"));
    // With -y, each descriptor that a call returns is shown with its real path.
    let strace = [
        "strace",
        "-fy",
        "-o",
        "trace",
        "-e",
        "trace=?open,openat,openat2",
    ];
    let outcome = under(&strace, &nodebake(project, arguments)).outcome();
    let trace = project.read("trace");
    assert!(trace.contains("libc.so"), "{outcome}");
    let outside = format!(
        "<{}",
        project.path("outside").canonicalize().unwrap().display()
    );
    let opened: Vec<_> = trace
        .lines()
        .filter(|line| line.contains(&outside))
        .collect();
    assert!(opened.is_empty(), "{arguments}: {opened:#?}");
    assert_eq!(digest(&project.path("outside")), before, "{arguments}");
    assert!(!outcome.stderr.contains("panicked"), "{outcome}");
    outcome
}

fn linked(links: &str) -> Project {
    with_base(&format!("{OUTSIDE}\n{links}"))
}

/// The image has the links' targets too, so a run that keeps inside it can succeed.
const HOSTILE: &str = r#"
mkdir -p ".$outside/folder" outside/folder
cp etc/passwd ".$outside/file"
ln -sf "$outside/file" etc/passwd
ln -sf "$outside/file" etc/hostname
ln -s "$outside/folder" etc/kubernetes
ln -s "$outside/folder" var/log
ln -s ../../outside/folder usr/local"#;

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn links_in_a_base_are_followed_inside_the_image() {
    let project = linked(HOSTILE);
    for node in ["w1", "pool"] {
        let arguments = format!("{BAKE} -n {node} -o {node}.raw --set nodes.pool.roles=[worker]");
        let outcome = watched(&project, &arguments);
        assert_eq!(outcome.code, Some(0), "{outcome}");
    }
    let listing = sh(
        &project,
        r#"debugfs -R "ls $(realpath outside)/folder" w1.raw"#,
    );
    assert!(listing.contains("kubelet.env"), "{listing}");
    let outcome = watched(&project, "verify --no-spec w1.raw");
    assert!(matches!(outcome.code, Some(0 | 1)), "{outcome}");
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn links_in_a_directory_never_lead_verify_out_of_it() {
    let project = linked(HOSTILE);
    // A reader that followed the links would find a node there.
    nodebake(&project, &format!("{RENDER} -n w1 -o w1")).succeeds();
    sh(
        &project,
        "cp -a w1/etc/kubernetes/. outside/folder; mkfifo tree/etc/fstab tree/etc/containerd/config.toml",
    );
    let outcome = watched(&project, "verify --skip-tags artifacts -n w1 tree");
    assert!(
        outcome.code == Some(1) && outcome.stdout.contains("kubelet.env"),
        "{outcome}"
    );
    watched(&project, "verify --no-spec tree");
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn a_link_in_the_plan_never_leads_a_render_out_of_its_directory() {
    let project = linked(r#"mkdir ../source; ln -s "$outside/folder" "$outside/file" ../source"#);
    let folder = project.path("outside/folder");
    let below = json!({"path": "/a/b", "content": "b"});
    for files in [
        json!([{"path": "/a", "link": folder}, below]),
        json!([{"path": "/a", "link": "../../../outside/folder"}, below]),
        json!([{"path": "/etc/systemd", "link": folder}]),
        json!([{"path": "/a", "source": "source"}, {"path": "/a/folder/b", "content": "b"}]),
        json!([{"path": "/a", "source": "source", "mode": "0777", "owner": "7"}]),
    ] {
        for output in ["out", "out.tar"] {
            let arguments =
                format!("{RENDER} -n w1 -o {output} --force --set defaults.files={files}");
            let outcome = watched(&project, &arguments);
            assert!(matches!(outcome.code, Some(0 | 2)), "{files}: {outcome}");
        }
    }
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn force_follows_no_link_at_or_in_an_output() {
    let links = r#"cd ..; mkdir fleet; ln -s "$outside/folder" out; ln -s "$outside/folder" fleet/w1
        for name in out.tar out.raw out.raw.sha256; do ln -s "$outside/file" $name; done"#;
    let project = linked(links);
    nodebake(&project, &format!("{RENDER} -n w1 -o ours")).succeeds();
    sh(&project, "ln -s ../../outside/folder ours/etc/added");
    for (command, output, code) in [
        (RENDER, "-n w1 -o out", 2),
        (RENDER, "-n w1 -o out/", 2),
        (RENDER, "--all -o fleet", 2),
        (RENDER, "-n w1 -o tree", 2),
        (RENDER, "-n w1 -o ours", 0),
        (RENDER, "-n w1 -o out.tar", 0),
        (BAKE, "-n w1 -o out.raw", 0),
    ] {
        let outcome = watched(&project, &format!("{command} --force {output}"));
        assert_eq!(outcome.code, Some(code), "{output}: {outcome}");
    }
    assert!(project.path("tree/etc/passwd").exists());
}

/// This script makes one image for each way in which a disk image can name another file.
const IMAGES: &str = "
cp base.raw outside/disk.raw
qemu-img convert -O vmdk base.raw outside/parent.vmdk
qemu-img create -q -f qcow2 -b outside/disk.raw -F raw backed.qcow2
qemu-img create -q -f qcow2 -o compat=0.10 -b outside/disk.raw -F raw old.qcow2
qemu-img convert -O qcow2 -o data_file=outside/data.raw base.raw split.qcow2
qemu-img create -q -f vmdk -b outside/parent.vmdk -F vmdk child.vmdk
qemu-img convert -O vmdk -o subformat=monolithicFlat base.raw outside/flat.vmdk
sed 's|\"flat-flat|\"outside/flat-flat|' outside/flat.vmdk >extents.vmdk
# A sparse header with no capacity hands over to the descriptor inside it.
qemu-img create -q -f vmdk embedded.vmdk 16M
dd if=/dev/zero of=embedded.vmdk bs=1 seek=12 count=8 conv=notrunc status=none
dd if=extents.vmdk of=embedded.vmdk bs=512 seek=1 conv=notrunc,sync status=none
cp backed.qcow2 misnamed.raw
";

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn another_file_that_a_disk_image_names_is_opened_only_when_allowed() {
    let project = linked("true");
    sh(&project, IMAGES);
    let images = [
        "backed.qcow2",
        "old.qcow2",
        "split.qcow2",
        "child.vmdk",
        "extents.vmdk",
        "embedded.vmdk",
        "misnamed.raw",
    ];
    for image in images {
        let bake = format!(
            "{} -n w1 -o out.raw --force",
            BAKE.replace("base.raw", image)
        );
        for arguments in [&bake, &format!("verify --no-spec {image}")] {
            let outcome = watched(&project, arguments);
            let is_refused =
                outcome.code == Some(2) && outcome.stderr.contains("--allow-backing-file");
            assert!(is_refused, "{arguments}: {outcome}");
        }
        let before = digest(&project.path("outside"));
        nodebake(&project, &bake)
            .arg("--allow-backing-file")
            .succeeds();
        assert_eq!(digest(&project.path("outside")), before, "{image}");
    }
}
