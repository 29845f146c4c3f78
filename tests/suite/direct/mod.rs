//! These tests run `bake --engine direct` on small bases, and e2fsprogs checks the images. The
//! engine's own tests, in `crates/disk/src/direct/tests`, give it random Plans.

mod bakes;
mod refusals;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::support::Need::{self, All, Tool};
use crate::support::{Outcome, Project, Run};

const SPEC: &str = "\
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
nodes:
  cp: {roles: [control-plane], address: 10.0.0.1}
  w1: {roles: [worker], address: 10.0.0.2}
";

/// Tables for sfdisk whose last partition is the one that [`BaseProject::format`] fills.
const MBR: &str = "start=8MiB,size=32MiB";
const GPT: &str = "label: gpt\nstart=1MiB,size=1MiB\nstart=8MiB,size=32MiB";
const LOGICAL: &str = "start=1MiB,size=40MiB,type=5\nstart=2MiB,size=1MiB\nstart=8MiB,size=32MiB";
const BARE: &str = "";
const OFFSET: u64 = 8 << 20;

/// A project with the files of a root in `root/`, from which it makes `base.raw`.
struct BaseProject {
    project: Project,
    table: &'static str,
}

impl BaseProject {
    const NEEDS: Need = All(&[
        Tool("mke2fs"),
        Tool("debugfs"),
        Tool("sfdisk"),
        Tool("qemu-img"),
    ]);

    fn new(table: &'static str) -> Self {
        let project = Project::new(SPEC);
        project.write("root/etc/os-release", "ID=debian\n");
        project.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
        project.write("root/etc/group", "root:x:0:\n");
        project.write("root/usr/lib/systemd/systemd", "");
        project.write("root/usr/bin/containerd", "");
        Self { project, table }
    }

    fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.project.root());
        command
    }

    fn offset(&self) -> u64 {
        if self.table == BARE { 0 } else { OFFSET }
    }

    fn format(&self, options: &[&str]) {
        let base = File::create(self.project.path("base.raw")).unwrap();
        base.set_len(48 << 20).unwrap();
        if self.table != BARE {
            let table = File::open(self.project.write("table", self.table)).unwrap();
            self.tool("sfdisk").arg("base.raw").stdin(table).succeeds();
        }
        self.tool("mke2fs")
            .args(["-F", "-t", "ext4", "-b", "4096", "-d", "root", "-E"])
            .arg(format!("offset={},nodiscard", self.offset()))
            .args(options)
            .args(["base.raw", "32M"])
            .succeeds();
    }

    fn device(&self, disk: &str) -> String {
        format!("{disk}?offset={}", self.offset())
    }

    fn debugfs(&self, disk: &str, request: &str) -> String {
        let arguments = ["-w", "-R", request, &self.device(disk)];
        self.tool("debugfs").args(arguments).succeeds()
    }

    fn overwrite(&self, offset: u64, bytes: &[u8]) {
        let path = self.project.path("base.raw");
        let base = File::options().write(true).open(path).unwrap();
        base.write_all_at(bytes, offset).unwrap();
    }

    #[track_caller]
    fn assert_clean(&self, disk: &str) {
        let said = self
            .tool("e2fsck")
            .args(["-fn", &self.device(disk)])
            .succeeds();
        assert!(!said.contains("? "), "{said}");
    }

    /// `flags` are words with no spaces in them.
    fn command(&self, flags: &str) -> Command {
        let words = format!("bake --engine direct --no-provenance --skip-tags artifacts {flags}");
        self.project.command(&words.split(' ').collect::<Vec<_>>())
    }

    fn bake(&self, flags: &str) -> Outcome {
        let flags = format!("--node w1 --base base.raw -o out.raw {flags}");
        self.command(flags.trim_end()).outcome()
    }

    #[track_caller]
    fn assert_bakes(&self, flags: &str) {
        let outcome = self.bake(flags);
        assert!(outcome.code == Some(0), "{outcome}");
        self.assert_is_node("out.raw", "w1");
    }

    #[track_caller]
    fn assert_is_node(&self, disk: &str, name: &str) {
        self.assert_clean(disk);
        assert_eq!(self.debugfs(disk, "cat /etc/hostname").trim(), name);
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        std::fs::read(self.project.path(path)).unwrap()
    }
}
