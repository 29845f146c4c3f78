//! These tests run `nodebake-disk` on loop devices.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::boot::roots;
use crate::cli::assert_has;
use crate::init_systems::guest::Guest;
use crate::support::{Outcome, Run};

const SIZE: u64 = 32 << 20;

/// A blank `/dev/vdb` in the guest. It is detached when dropped.
pub struct Disk {
    file: PathBuf,
    device: String,
}

impl Disk {
    pub fn attach(guest: &Guest) -> Self {
        let file = guest.0.path("disk");
        File::create(&file).unwrap().set_len(SIZE).unwrap();
        let device = Command::new("losetup")
            .args(["--find", "--show"])
            .arg(&file)
            .succeeds();
        let device = device.trim().to_owned();
        Command::new("cp")
            .args(["-a", &device])
            .arg(guest.0.path("root/dev/vdb"))
            .succeeds();
        Self { file, device }
    }

    pub fn bytes(&self) -> Vec<u8> {
        fs::read(&self.device).unwrap()
    }

    pub fn write(&self, bytes: &[u8], offset: u64) {
        let device = File::options().write(true).open(&self.device).unwrap();
        device.write_all_at(bytes, offset).unwrap();
        device.sync_all().unwrap();
    }

    pub fn blank(&self) {
        self.write(&vec![0; SIZE as usize], 0);
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("losetup")
            .args(["--detach", &self.device])
            .status();
        let _ = fs::remove_file(&self.file);
    }
}

fn guest() -> Guest {
    let node = json!({"roles": ["control-plane"], "address": "10.77.0.12", "dataDisk": {"device": "/dev/vdb"}});
    let guest = Guest::new(node);
    guest.install("/usr/local/bin/sleep", "#!/bin/sh\n");
    guest
}

/// Imitates one boot: the disk is mounted only while `then` runs.
fn boot(guest: &Guest, then: &str) -> Outcome {
    guest.shell(&format!(
        "nodebake-disk >&2; cd /var/lib/etcd; {then}; cd /; umount /var/lib/etcd"
    ))
}

/// Gives the guest the settings of a new image.
fn reimage(guest: &Guest, node: &str, state: &str) {
    let render = [
        "render",
        "--tags=data-disk",
        "--force",
        "-o",
        "new",
        "--node",
        node,
        "--state",
        state,
    ];
    guest.0.forget_fingerprints();
    guest.0.ok(&render);
    guest.install(
        "/etc/nodebake/settings/nodebake-disk",
        guest.0.read("new/etc/nodebake/settings/nodebake-disk"),
    );
}

#[test(needs = [Guest::NEEDS, Tool("losetup")])]
fn only_a_blank_disk_is_formatted_and_only_the_members_own_is_mounted() {
    let guest = guest();
    assert_has(
        &guest.shell("nodebake-disk").stderr,
        &["/dev/vdb is missing"],
    );
    let disk = Disk::attach(&guest);
    let is_refused = |cause: &str| {
        let before = disk.bytes();
        let outcome = guest.shell("nodebake-disk");
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(cause),
            "{outcome}"
        );
        assert!(disk.bytes() == before, "the disk was written");
    };
    disk.write(b"x", SIZE - 1);
    is_refused("data of an unknown kind");
    guest.succeeds("mkswap /dev/vdb 2>&1");
    is_refused("holds swap");
    guest.succeeds("mkfs.ext4 -qF /dev/vdb");
    is_refused("holds ext4");

    disk.blank();
    assert_has(
        &boot(&guest, "nodebake-disk; echo kept >file").stderr,
        &["formatted"],
    );
    // A disk still belongs to its cluster after the CAs have been rotated.
    for _ in 0..3 {
        guest.0.ok(&["certs", "rotate-ca", "--force"]);
        reimage(&guest, "n", ".nodebake");
        assert_eq!(boot(&guest, "cat file; stat -c %a .").stdout, "kept\n700\n");
    }
    reimage(&guest, "n", "other-cluster");
    is_refused("of another member or cluster");
    roots::amend(&guest.0, |spec| {
        spec["nodes"] = json!({"m": spec["nodes"]["n"]})
    });
    reimage(&guest, "m", ".nodebake");
    is_refused("of another member or cluster");
}

#[test(needs = [Guest::NEEDS, Tool("losetup")])]
fn data_on_the_root_disk_is_moved_also_after_a_format_that_was_cut_short() {
    let guest = guest();
    let _disk = Disk::attach(&guest);
    guest.0.write("root/var/lib/etcd/member/data", "kept\n");
    let cut_short = "#!/bin/sh\necho half | dd of=/dev/vdb bs=1M seek=3 status=none\nexit 1\n";
    guest.install("/usr/local/bin/mkfs.ext4", cut_short);
    assert_eq!(guest.shell("nodebake-disk").code, Some(1));
    guest.succeeds("rm /usr/local/bin/mkfs.ext4");

    assert_eq!(boot(&guest, "cat member/data").stdout, "kept\n");
    assert!(!guest.0.path("root/var/lib/etcd/member").exists());
    guest.0.write("root/var/lib/etcd/member/data", "other\n");
    assert_has(
        &guest.shell("nodebake-disk").stderr,
        &["both /dev/vdb and the root disk"],
    );
}
