//! Builds one small root with many special cases, on disks with several layouts.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nodebake_core::rootfs::Acl;
use rustix::fs::{CWD, FileType, Mode, XattrFlags, mknodat, setxattr};

use crate::direct::writer::DEFAULT_ACL;

/// Finds programs in /sbin too.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let path = std::env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{path}:/usr/sbin:/sbin"));
    command
}

#[track_caller]
pub fn succeeds(command: &mut Command) {
    let ran = command.output().unwrap();
    let [out, error] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ran.status.success(), "{command:?}: {out}{error}");
}

/// A name that fills directory blocks quickly.
pub fn long_name(number: usize) -> String {
    format!("{number}-{}", "n".repeat(number * 37 % 200))
}

pub fn make_root(root: &Path) {
    let write = |path: &str, bytes: &[u8]| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    };
    let set = |path: &str, name: &str, value: &[u8]| {
        setxattr(root.join(path), name, value, XattrFlags::empty()).unwrap();
    };
    write("etc/os-release", b"ID=debian\n");
    write(
        "etc/fstab",
        b"LABEL=root / auto defaults 0 1\nLABEL=var /var auto defaults 0 2\n/swap none swap sw\n",
    );
    write(
        "etc/passwd",
        b"root:x:0:0::/root:/bin/sh\nbuilder:x:1000:1000::/home/builder:/bin/sh\n",
    );
    write("etc/group", b"root:x:0:\nbuilder:x:1000:\n");
    write("home/builder/.ssh/authorized_keys", b"key\n");
    let mut random = fastrand::Rng::with_seed(0);
    for top in ["usr/lib", "srv", "var/lib", "var/log"] {
        for (name, size) in [("a", 0), ("b", 100), ("c/a", 5000), ("c/d/b", 400_000)] {
            let bytes: Vec<_> = (0..size).map(|_| random.alphanumeric() as u8).collect();
            write(&format!("{top}/{name}"), &bytes);
        }
        let dir = root.join(top);
        fs::hard_link(dir.join("b"), dir.join("c/twin")).unwrap();
        symlink("../a", dir.join("c/short")).unwrap();
        symlink(format!("/{}", long_name(5)), dir.join("c/long")).unwrap();
        mknodat(CWD, dir.join("c/pipe"), FileType::Fifo, Mode::RUSR, 0).unwrap();
        // This is too large for the inode, and so takes a block.
        set(&format!("{top}/c/a"), "user.note", &[7; 600]);
    }
    for top in ["opt", "var/spool"] {
        for number in 0..120 {
            write(&format!("{top}/{}", long_name(number)), b"x");
        }
    }
    symlink("usr/lib", root.join("lib")).unwrap();
    symlink("/var/lib", root.join("data")).unwrap();
    fs::set_permissions(root.join("srv/c"), fs::Permissions::from_mode(0o2775)).unwrap();
    let mut acl = Acl::from_mode(0o750);
    set("usr/lib/c", DEFAULT_ACL, &acl.to_attribute());
    acl.add_reader(4, true);
    set("var/log", Acl::ATTRIBUTE, &acl.to_attribute());
    set("var/log", DEFAULT_ACL, &acl.to_attribute());
    set("srv", DEFAULT_ACL, &acl.to_attribute());
}

pub struct Shape {
    pub name: &'static str,
    /// The partition table, as input for sfdisk.
    table: &'static str,
    filesystems: &'static [Filesystem],
}

struct Filesystem {
    label: &'static str,
    offset_mib: u64,
    size_mib: u64,
    mke2fs_options: &'static [&'static str],
}

pub const SHAPES: [Shape; 3] = [
    Shape {
        name: "gpt",
        table: "label: gpt\nstart=1MiB,size=1MiB\nstart=2MiB,size=40MiB\nstart=42MiB,size=48MiB\n",
        filesystems: &[
            Filesystem {
                label: "var",
                offset_mib: 2,
                size_mib: 40,
                mke2fs_options: &["-t", "ext4", "-b", "1024", "-O", "^flex_bg,^64bit"],
            },
            Filesystem {
                label: "root",
                offset_mib: 42,
                size_mib: 48,
                mke2fs_options: &["-t", "ext4", "-b", "4096", "-O", "metadata_csum"],
            },
        ],
    },
    Shape {
        name: "mbr",
        table: "start=1MiB,size=44MiB\nstart=45MiB,type=5\nstart=46MiB,size=1MiB\nstart=48MiB,size=40MiB\n",
        filesystems: &[
            Filesystem {
                label: "root",
                offset_mib: 1,
                size_mib: 44,
                mke2fs_options: &["-t", "ext3", "-b", "1024", "-I", "128"],
            },
            Filesystem {
                label: "var",
                offset_mib: 48,
                size_mib: 40,
                mke2fs_options: &["-t", "ext2", "-b", "4096"],
            },
        ],
    },
    Shape {
        name: "bare",
        table: "",
        filesystems: &[Filesystem {
            label: "root",
            offset_mib: 0,
            size_mib: 96,
            mke2fs_options: &["-t", "ext4", "-b", "2048", "-O", "meta_bg,^resize_inode"],
        }],
    },
];

impl Shape {
    /// Returns the path of the new disk, which is beside `root`.
    pub fn make(&self, root: &Path) -> PathBuf {
        let disk = root.with_file_name(format!("{}.raw", self.name));
        fs::File::create(&disk).unwrap().set_len(96 << 20).unwrap();
        if !self.table.is_empty() {
            let mut sfdisk = command("sfdisk");
            let sfdisk = sfdisk.arg("--quiet").arg(&disk).stdin(Stdio::piped());
            let mut sfdisk = sfdisk.spawn().unwrap();
            let input = sfdisk.stdin.take().unwrap();
            { input }.write_all(self.table.as_bytes()).unwrap();
            assert!(sfdisk.wait().unwrap().success());
        }
        for Filesystem {
            label,
            offset_mib,
            size_mib,
            mke2fs_options,
        } in self.filesystems
        {
            let files = if *label == "var" { "var" } else { "" };
            succeeds(
                command("mke2fs")
                    .args(["-F", "-N", "4096", "-L", label, "-E"])
                    .arg(format!("offset={},nodiscard", offset_mib << 20))
                    .args(*mke2fs_options)
                    .arg("-d")
                    .args([&root.join(files), &disk])
                    .arg(format!("{size_mib}M")),
            );
        }
        // This gives the large directories an index, as Linux would have.
        self.e2fsck("-fyD", &disk);
        disk
    }

    #[track_caller]
    pub fn e2fsck(&self, flags: &str, disk: &Path) {
        for Filesystem { offset_mib, .. } in self.filesystems {
            let device = format!("{}?offset={}", disk.display(), offset_mib << 20);
            let ran = command("e2fsck").args([flags, &device]).output().unwrap();
            // Some faults, such as a wrong count of free blocks, bring a question but no failure.
            let said = String::from_utf8_lossy(&ran.stdout);
            assert!(
                ran.status.success() && !said.contains("? "),
                "{device}: {said}"
            );
        }
    }
}
