//! These tests cover the outputs of `render`. The tests in `crates/disk/src/overlay` check what is inside them.

use std::process::Command;

use crate::support::{Project, Run};

const SPEC: &str = "
apiVersion: nodebake/v1
kubernetes: {version: v1.34.3}
nodes:
  cp1:
    roles: [control-plane]
    address: 10.0.0.1
    files: [{path: /opt/tool, source: tool}]
";

fn project() -> Project {
    let project = Project::new(SPEC);
    project.write("tool", "tool");
    project
}

/// Runs a script in which `render OUTPUT` renders the configuration.
#[track_caller]
fn sh(project: &Project, script: &str) -> String {
    let script = format!(
        "render() {{ ${{under:-}} \"$0\" render --skip-tags artifacts -o \"$@\" >/dev/null; }}\n{script}"
    );
    let mut command = Command::new("sh");
    command.args(["-ec", &script, env!("CARGO_BIN_EXE_nodebake")]);
    command
        .env_remove("SOURCE_DATE_EPOCH")
        .current_dir(project.root())
        .succeeds()
}

#[test]
fn two_renders_give_the_same_bytes_whatever_the_host() {
    let script = "for kind in tar tar.gz zip; do
        (umask 022; render a.$kind)
        touch -d 2001-01-01 tool
        (umask 077; TZ=Asia/Tokyo render b.$kind)
        cmp a.$kind b.$kind && echo same
    done
    (umask 022; render a); (umask 077; render b)
    for it in a b; do (cd $it; find . -printf '%p %m %l\\n' | sort) >$it.list; done
    cmp a.list b.list && echo same";
    assert_eq!(sh(&project(), script), "same\n".repeat(4));
}

#[test]
fn source_date_epoch_dates_every_member() {
    let project = project();
    let script = "export SOURCE_DATE_EPOCH=1700000000; render o.tar; render o
        tar --utc --full-time -tvf o.tar | awk '{print $4, $5}' | sort -u
        find o -mindepth 1 -printf '%Ts\\n' | sort -u";
    assert_eq!(sh(&project, script), "2023-11-14 22:13:20\n1700000000\n");
    let mut render = project.command(&["render", "--skip-tags", "artifacts", "-o", "p.tar"]);
    let outcome = render.env("SOURCE_DATE_EPOCH", "yesterday").outcome();
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains("SOURCE_DATE_EPOCH"),
        "{outcome}"
    );
}

#[test]
fn force_spares_a_directory_that_nodebake_did_not_make() {
    let project = project();
    project.write("mine/notes", "mine");
    let message = project.refused(&[
        "render",
        "--skip-tags",
        "artifacts",
        "--force",
        "-o",
        "mine",
    ]);
    assert!(message.contains("did not make"), "{message}");
    assert_eq!(project.read("mine/notes"), "mine");
    assert!(!project.path(".nodebake").exists());
    assert_eq!(
        sh(
            &project,
            "render o; touch o/stale; render o --force; ls -A o"
        ),
        "etc\nopt\nusr\nvar\n"
    );
}

#[test(needs = [Tool("time")])]
fn a_large_file_is_streamed() {
    let script = "truncate -s 400M tool; under='env time -f %M -o peak' render o.tar; cat peak";
    let kibibytes: u64 = sh(&project(), script).trim().parse().unwrap();
    assert!(kibibytes < 100 << 10, "{kibibytes} KiB");
}

#[test]
fn no_disk_formats_name_becomes_a_folder() {
    let project = crate::silent::project("v1.34.3", "");
    for name in ["w1.qcow2", "w1.img", "w1.vhd", "w1.OVA"] {
        let refusal =
            project.refused(&["render", "--node=w1", "--skip-tags=artifacts", "-o", name]);
        assert!(refusal.contains("names a disk image"), "{refusal}");
    }
}
