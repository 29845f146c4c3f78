//! This test kills the appliance of a libguestfs bake, or stops the bake while its appliance runs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use super::{BASE_NEEDS, assert_no_leftovers, digest, names, nodebake, outputs, sh, with_base};
use crate::support::{Project, Run, rehearsal};

const BAKE: &str = "bake --skip-tags artifacts --base base.raw -n w1 -o out/w1.raw";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Qemu,
    Nodebake,
}

fn bake(project: &Project) -> Command {
    let mut command = nodebake(project, BAKE);
    command.env("LIBGUESTFS_BACKEND_SETTINGS", "force_tcg");
    command.env("TMPDIR", project.path("tmp"));
    // The cached appliance outlives a bake, so it must not go into TMPDIR.
    command.env("LIBGUESTFS_CACHEDIR", "/var/tmp");
    command
}

/// The result is false once the process has ended, even if nobody has collected its status.
fn is_appliance(pid: Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_nonzero()));
    line.is_ok_and(|line| line.contains("qemu") && line.contains("nbd"))
}

fn appliance_of(parent: Pid) -> Option<Pid> {
    let parent = parent.as_raw_nonzero().to_string();
    let children = Command::new("pgrep").args(["-P", &parent]).outcome().stdout;
    let mut children = children
        .lines()
        .filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
    children.find(|pid| is_appliance(*pid))
}

fn wait_for<T>(what: &str, look: impl Fn() -> Option<T>) -> T {
    for _ in 0..6000 {
        match look() {
            Some(found) => return found,
            None => thread::sleep(Duration::from_millis(50)),
        }
    }
    panic!("waited in vain for {what}")
}

#[test(tier = Faults, needs = [BASE_NEEDS, Tool("guestfish"), Tool("pgrep")])]
fn a_bake_outlives_its_appliance_and_never_the_other_way_round() {
    let project = with_base("true");
    // The file is large enough that a signal arrives while it is being written.
    let big = "defaults: {files: [{path: /big, source: big}]}";
    sh(
        &project,
        &format!("mkdir tmp; head -c 6M /dev/urandom >big; echo '{big}' >>nodebake.yaml"),
    );
    if rehearsal::is_on() {
        // The bakes below are only spawned, so nothing would stop them before their appliance.
        bake(&project).succeeds();
    }
    let base = digest(&project.path("base.raw"));
    let out = project.path("out");
    for (stage, victim, signal) in [
        (
            "Starting the libguestfs appliance",
            Victim::Qemu,
            Signal::KILL,
        ),
        ("Reading the base", Victim::Qemu, Signal::KILL),
        ("Writing the files", Victim::Qemu, Signal::KILL),
        ("Writing the files", Victim::Nodebake, Signal::TERM),
        ("Writing the files", Victim::Nodebake, Signal::KILL),
    ] {
        let case = format!("{signal:?} for {victim:?} at {stage:?}");
        let mut child = bake(&project).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok);
        assert!(
            lines.any(|line| line.contains(stage)),
            "{case}: never reached"
        );
        let parent = Pid::from_child(&child);
        let qemu = wait_for("qemu", || appliance_of(parent));
        kill_process(if victim == Victim::Qemu { qemu } else { parent }, signal).unwrap();
        let status = child.wait().unwrap();
        wait_for("qemu to end", || (!is_appliance(qemu)).then_some(()));
        let said: Vec<_> = lines.collect();
        println!(
            "{case}: {status}, {:?}",
            said.iter().find(|line| line.starts_with("error"))
        );
        assert!(outputs(&out).is_empty(), "{case}: {said:#?}");
        if (victim, signal) != (Victim::Nodebake, Signal::KILL) {
            assert_eq!(status.code(), Some(1), "{case}: {said:#?}");
            assert_no_leftovers(&out, &case);
        }
    }
    bake(&project).succeeds();
    assert_no_leftovers(&out, "the next bake");
    assert_eq!(names(&project.path("tmp")), [""; 0]);
    sh(
        &project,
        "e2fsck -fn out/w1.raw; debugfs -R 'cat /big' out/w1.raw | cmp - big",
    );
    assert_eq!(digest(&project.path("base.raw")), base);
}
