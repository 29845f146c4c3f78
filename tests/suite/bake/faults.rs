//! These tests stop a bake, or run it on a machine that lacks something.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{NEEDS, bake, fails, project, sh, small};
use crate::support::{Project, Run};

fn ready() -> Project {
    let project = project("nodes: {w1: {address: 10.0.0.2}}");
    small::bare(&project);
    project
}

fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        match look() {
            Some(found) => return found,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
    panic!("waited in vain for {what}")
}

/// The result is empty once the process has ended, even if nobody has collected its status.
fn command_line(pid: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// Starts a bake, waits for its qemu, and returns the bake's process and qemu's process ID.
fn start(project: &Project) -> (Child, String) {
    let mut command = bake(project, "--base base.raw -o o.qcow2");
    command
        .env("LIBGUESTFS_BACKEND_SETTINGS", "force_tcg")
        .env("TMPDIR", project.root());
    let child = command.stderr(Stdio::null()).spawn().unwrap();
    let qemu = wait_for("qemu", || {
        let children = Command::new("pgrep")
            .args(["-P", &child.id().to_string()])
            .outcome()
            .stdout;
        children
            .lines()
            .find(|pid| command_line(pid).contains("nbd"))
            .map(str::to_owned)
    });
    (child, qemu)
}

#[test(needs = [NEEDS])]
fn a_stopped_bake_leaves_no_qemu_and_the_next_clears_what_it_left() {
    let project = ready();
    let leftovers = || {
        sh(
            &project,
            "find . -maxdepth 1 -name '.nodebake-tmp-*' -o -name o.qcow2",
        )
    };
    for signal in [Signal::KILL, Signal::INT, Signal::TERM] {
        let (mut child, qemu) = start(&project);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        if signal == Signal::KILL {
            wait_for("qemu to end", || {
                command_line(&qemu).is_empty().then_some(())
            });
            assert!(leftovers().contains("-tmp-") && !leftovers().contains("qcow2"));
        } else {
            assert_eq!((command_line(&qemu), leftovers()), Default::default());
        }
    }
}

/// Wraps `command` in a mount namespace of its own, in which `setup` runs first.
fn with_mounts(setup: &str, command: &Command) -> Command {
    let mut outer = Command::new("unshare");
    outer.args(["--mount", "sh", "-ec", &format!("{setup} \"$@\""), "sh"]);
    outer.arg(command.get_program()).args(command.get_args());
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}

#[test(needs = [NEEDS, Root])]
fn a_missing_library_or_an_unreadable_kernel_gets_its_remedy() {
    let project = ready();
    let no_library = "for it in /usr/lib*/libguestfs.so.0 /usr/lib/*/libguestfs.so.0; do
        if [ -e $it ]; then mount --bind nothing $it; fi; done; exec";
    // Root may read any file, unless it gives up the right to.
    let secret_kernel = "for it in /boot/vmlinuz-*; do mount --bind nothing $it; done
        exec setpriv --bounding-set -dac_override,-dac_read_search";
    sh(&project, "touch nothing; chmod 0 nothing");
    for (setup, words) in [
        (no_library, "install libguestfs0"),
        (secret_kernel, "sudo chmod 0644 /boot/vmlinuz-"),
    ] {
        let bake = bake(&project, "--base base.raw -o o.raw");
        fails(&project, &mut with_mounts(setup, &bake), 1, words);
        let doctor = with_mounts(setup, &project.command(&["doctor"])).outcome();
        assert!(
            doctor.code == Some(1) && doctor.stdout.contains(words),
            "{doctor}"
        );
    }
    let render = project.command(&["render", "--skip-tags", "artifacts", "-o", "overlay"]);
    with_mounts(no_library, &render).succeeds();
}

#[test(needs = [NEEDS, Root])]
fn a_host_disk_that_fills_up_ends_the_bake() {
    let project = project("nodes: {w1: {files: [{path: /big, source: big}]}}");
    small::bare(&project);
    // The data is random, so nodebake cannot tell beforehand that it will not compress.
    sh(&project, "mkdir full; head -c 30M /dev/urandom >big");
    let setup =
        "mount -t tmpfs -o size=16M tmpfs full; trap 'ls -A full >&2; echo listed >&2' EXIT;";
    let bake = bake(&project, "--base base.raw -o full/o.raw.zst");
    fails(
        &project,
        &mut with_mounts(setup, &bake),
        1,
        "No space left on device (os error 28)\nlisted",
    );
}
