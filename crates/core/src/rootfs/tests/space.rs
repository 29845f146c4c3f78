use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::plan::{Access, Action, Content, FileKind, Plan};
use crate::report::Reporter;
use crate::rootfs::fixture::*;
use crate::rootfs::{Acl, Changes, Directory, ReadFs, RootFs, Space, Stat, changes, check_space};

const MIB: u64 = 1 << 20;

/// 50 MiB and 3 inodes are free on `/`, and 500 MiB on `/var`.
struct Small(Directory);

impl ReadFs for Small {
    fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        self.0.stat(path)
    }

    fn list(&self, dir: &Path) -> Result<Vec<OsString>> {
        self.0.list(dir)
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.0.read_link(path)
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.0.read_at(path, offset, length)
    }

    fn acl(&self, path: &Path) -> Result<Option<Acl>> {
        self.0.acl(path)
    }
}

impl RootFs for Small {
    fn space(&self) -> Result<Vec<Space>> {
        let space = |(mount_point, free, free_inodes): (&str, u64, _)| Space {
            mount_point: mount_point.into(),
            block_size: 4096,
            free_bytes: free * MIB,
            free_inodes,
        };
        Ok([("/", 50, Some(3)), ("/var", 500, None)].map(space).into())
    }

    fn write(&mut self, changes: &Changes, report: &dyn Reporter) -> Result<()> {
        self.0.write(changes, report)
    }
}

fn big(at: &str, mebibytes: u64) -> Action {
    Action::File {
        path: path(at),
        access: Access::root(0o644),
        content: Content::Host(host_file("unread", mebibytes * MIB)),
        kind: FileKind::Configuration,
    }
}

fn verdict(actions: Vec<Action>, headroom: u64) -> String {
    let (dir, root) = tree(&["var/", "data -> var", "old"]);
    let old = std::fs::File::create(dir.path().join("old")).unwrap();
    old.set_len(90 * MIB).unwrap();
    let plan = Plan {
        headroom: vec![(path("/data/containerd"), headroom * MIB)],
        ..plan(actions)
    };
    let root = Small(root);
    let changes = changes(&root, &plan, &plan.actions().collect::<Vec<_>>()).unwrap();
    check_space(&root, &changes, &plan.headroom)
        .map_or_else(|error| error.to_string(), |()| "fits".into())
}

#[test]
fn each_filesystem_must_hold_its_files_and_what_first_boot_unpacks() {
    for (actions, headroom, words) in [
        (
            vec![big("/x", 100)],
            0,
            "filesystem / has 50.00 MiB free, but 100.25 MiB is needed; grow the disk with --size",
        ),
        (vec![big("/x", 40), big("/data/x", 100)], 300, "fits"),
        (
            vec![big("/data/x", 100)],
            450,
            "/var has 500.00 MiB free, but 550.25 MiB is needed (450.00 MiB of it for first boot)",
        ),
        (vec![big("/old", 100)], 0, "fits"),
        (
            vec![big("/a/b/c/d", 0)],
            0,
            "room for 3 more files, but 4 are needed",
        ),
    ] {
        let verdict = verdict(actions, headroom);
        assert!(verdict.contains(words), "{verdict}");
    }
}
