//! Checks the written overlays with GNU tar and getfacl.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nodebake_core::plan::{Access, Action, Content, Edit, FileKind, Plan};
use nodebake_core::publish::Drafts;
use nodebake_core::report::{Recorder, Reporter};
use nodebake_core::rootfs::Directory;
use nodebake_core::rootfs::fixture::*;

use super::{check, draft};

fn write(plan: &Plan, output: &Path, report: &dyn Reporter) -> anyhow::Result<()> {
    let drafts = Drafts::beside(output, false)?;
    drafts.publish(&[draft(plan, output, &drafts, report)?], &[], report)
}

fn sh(dir: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(dir)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{script}");
    assert!(output.status.success(), "{script}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_tar_unpacks_to_the_same_tree_as_the_directory() {
    let (dir, _) = tree(&["tar/", "tgz/"]);
    let long = format!("/{0}/{0}/é ü", "n".repeat(120));
    let plan = plan([
        file(&long, "long"),
        link("/far", &format!("{long}/../x")),
        directory("/ssl", 0o700),
        file_with("/ssl/key", "key", readable_by(0o600, &["kube"])),
        file("/empty", ""),
        kube(),
        Action::Edit {
            path: path("/etc/fstab"),
            edit: Edit::Block(strings(&["x"])),
        },
    ]);
    let report = Recorder::default();
    for name in ["dir", "o.tar", "o.TGZ"] {
        write(&plan, &dir.path().join(name), &report).unwrap();
    }
    sh(
        dir.path(),
        "umask 022; tar --acls -xpf o.tar -C tar; tar --acls -xzpf o.TGZ -C tgz",
    );
    for name in ["dir", "tar", "tgz"] {
        assert_eq!(
            listing(&Directory::new(dir.path().join(name))),
            [
                "empty = ",
                &format!("far -> {long}/../x"),
                &format!("{} = long", &long[1..]),
                "ssl/ 700",
                "ssl/key 640 = key",
                "usr/lib/sysusers.d/nodebake-kube.conf = g kube 144\nu kube 144:144 - / /sbin/nologin\n",
            ]
        );
        assert_eq!(
            sh(dir.path(), &format!("getfacl -cn {name}/ssl/key")),
            "user::rw-\nuser:144:r--\ngroup::---\nmask::r--\nother::---\n\n"
        );
    }
    let metadata = |name| dir.path().join(name).metadata().unwrap();
    let mode = |name| metadata(name).permissions().mode() & 0o7777;
    assert_eq!(
        [mode("dir"), mode("o.tar"), mode("o.TGZ")],
        [0o755, 0o600, 0o600]
    );
    let messages = report.messages.lock().unwrap();
    assert_eq!(
        messages
            .iter()
            .filter(|message| message.contains("private keys"))
            .count(),
        3
    );
}

#[test]
fn unpacking_over_a_root_keeps_its_links_and_modes_and_opens_no_key() {
    let (dir, root) = tree(&["r/lib -> usr/lib", "r/usr/lib/", "r/root/ 700"]);
    let key = file_with("/root/key", "k", readable_by(0o600, &["7", "daemon"]));
    let (out, _) = tree(&[]);
    let tar = out.path().join("o.tar");
    write(
        &plan([file("/lib/x", "x"), key]),
        &tar,
        &Recorder::default(),
    )
    .unwrap();
    sh(dir.path(), &format!("tar -xpf {} -C r", tar.display()));
    assert_eq!(
        listing(&root),
        [
            "r/lib -> usr/lib",
            "r/root/ 700",
            "r/root/key 600 = k",
            "r/usr/lib/x = x"
        ]
    );
    assert!(sh(out.path(), "tar --acls -tvvf o.tar").contains("user:7:r--,user:daemon:r--"));
}

#[test]
fn a_failure_or_a_cancellation_leaves_nothing() {
    let (source, _) = tree(&["tool = four"]);
    let host = |size| Action::File {
        path: path("/tool"),
        access: Access::root(0o755),
        content: Content::Host(host_file(source.path().join("tool"), size)),
        kind: FileKind::Configuration,
    };
    let (dir, root) = tree(&[]);
    let cancelled = Recorder::default();
    cancelled.cancellation().cancel();
    for name in ["new/dir", "o.tar", "o.tar.gz", "o.zip"] {
        let output = dir.path().join(name);
        let error = write(&plan([host(5)]), &output, &Recorder::default()).unwrap_err();
        assert!(format!("{error:#}").contains("changed while"), "{error:#}");
        assert!(write(&plan([host(4)]), &output, &cancelled).is_err());
    }
    assert_eq!(listing(&root), [""; 0]);
}

#[test]
fn a_name_that_promises_another_format_is_refused() {
    for (name, words) in [
        ("o.tar.xz", "use .tar"),
        ("o.qcow2", "nodebake bake"),
        ("-", "standard output"),
    ] {
        assert!(
            check(Path::new(name), false)
                .unwrap_err()
                .to_string()
                .contains(words)
        );
    }
}
