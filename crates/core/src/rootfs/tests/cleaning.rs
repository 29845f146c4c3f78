use super::{gives, refuses};
use crate::plan::{Action, Edit};
use crate::rootfs::fixture::*;
use crate::rootfs::{Directory, Walk};

fn remove(dir: &str, names: &[&str]) -> Action {
    Action::Remove {
        dir: path(dir),
        names: strings(names),
    }
}

fn edit(at: &str, edit: Edit) -> Action {
    Action::Edit {
        path: path(at),
        edit,
    }
}

#[test]
fn removals_take_whole_trees_but_do_not_follow_links() {
    gives(
        &[
            "ssh/ssh_host_key = k",
            "ssh/sshd_config = c",
            "cloud/data/id = i",
            "cloud/seed -> /ssh",
        ],
        vec![
            remove("/ssh", &["ssh_host_*"]),
            remove("/cloud", &["*"]),
            remove("/absent", &["*"]),
        ],
        &["cloud/", "ssh/sshd_config = c"],
    );
    gives(
        &[
            "home/a/.ssh/keys = k",
            "home/a/.ssh/config = c",
            "home/b/.ssh -> /kept",
            "kept/keys = k",
        ],
        vec![remove("/home", &["*/.ssh/keys"])],
        &[
            "home/a/.ssh/config = c",
            "home/b/.ssh -> /kept",
            "kept/keys = k",
        ],
    );
}

#[test]
fn cleaning_spares_what_the_plan_writes() {
    let (_dir, mut root) = tree(&["net/old = o", "net/sub/old = o", "log/old = o"]);
    let cleaning = [
        remove("/net", &["*"]),
        Action::Clear {
            dir: path("/log"),
            remove: strings(&["*"]),
        },
    ];
    let plan = plan(
        cleaning
            .iter()
            .cloned()
            .chain([file("/net/sub/own", "n"), file("/log/own", "l")]),
    );
    super::apply_all(&mut root, &plan).unwrap();
    // A bake cleans again after the user's scripts.
    let again: Vec<_> = cleaning.iter().collect();
    crate::rootfs::apply(
        &mut root,
        &plan,
        &again,
        &crate::report::Recorder::default(),
    )
    .unwrap();
    assert_eq!(listing(&root), ["log/own = l", "net/sub/own = n"]);
}

#[test]
fn logs_are_emptied_or_removed_and_their_directories_stay() {
    gives(
        &[
            "log/wtmp 664 = x",
            "log/apt/term.log.1.gz = x",
            "log/out -> /kept",
            "kept/file = x",
        ],
        vec![Action::Clear {
            dir: path("/log"),
            remove: strings(&["*.gz"]),
        }],
        &[
            "kept/file = x",
            "log/apt/",
            "log/out -> /kept",
            "log/wtmp 664 = ",
        ],
    );
}

#[test]
fn the_machine_id_is_emptied_and_never_made() {
    let truncate = |at| edit(at, Edit::Truncate);
    gives(
        &[
            "etc/machine-id 444 = ",
            "full = 0123",
            "dbus -> other",
            "other = kept",
        ],
        vec![
            truncate("/etc/machine-id"),
            truncate("/full"),
            truncate("/dbus"),
            truncate("/absent"),
        ],
        &[
            "dbus -> other",
            "etc/machine-id 444 = ",
            "full = ",
            "other = kept",
        ],
    );
}

#[test]
fn only_swap_lines_are_commented_out() {
    gives(
        &["fstab = /dev/a /swap ext4 defaults\n#/old none swap sw\n\t/dev/b\tnone\tswap\tsw"],
        vec![
            edit("/fstab", Edit::DisableSwap),
            edit("/absent", Edit::DisableSwap),
        ],
        &[
            "fstab = /dev/a /swap ext4 defaults\n#/old none swap sw\n# nodebake: \t/dev/b\tnone\tswap\tsw",
        ],
    );
}

#[test]
fn a_block_replaces_the_one_before_it() {
    let block = |at| edit(at, Edit::Block(strings(&["new"])));
    gives(
        &[
            "hosts -> real",
            "real 600 = a\n# BEGIN nodebake\nold\n# END nodebake\nb",
        ],
        vec![block("/hosts"), block("/etc/fresh")],
        &[
            "etc/fresh = # BEGIN nodebake\nnew\n# END nodebake\n",
            "hosts -> real",
            "real 600 = a\nb\n# BEGIN nodebake\nnew\n# END nodebake\n",
        ],
    );
    refuses(
        &["hosts = # BEGIN nodebake\nmine"],
        vec![block("/hosts")],
        "no `# END nodebake`",
    );
}

/// A loop of directories reads as a tree of endless depth.
#[test]
fn a_walk_refuses_a_tree_that_is_too_deep() {
    let walk = |levels| {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("d/".repeat(levels))).unwrap();
        let fs = Directory::new(root.path());
        let visited: anyhow::Result<Vec<_>> = Walk::below(&fs, "/").unwrap().collect();
        visited.map(|visited| visited.len())
    };
    assert_eq!(walk(1000).unwrap(), 1000);
    let refusal = walk(1001).unwrap_err().to_string();
    assert!(
        refusal.contains("nested deeper than the limit of 1000 levels"),
        "{refusal}"
    );
}
