//! This test covers what `nodebake try` does when no guest comes up.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::Trial;
use super::booted::bake;
use crate::bake::sh;
use crate::boot::site::TestNetwork;
use crate::cli::assert_has;
use crate::support::{Project, lab};

fn assert_bad_arguments_are_refused(project: &Project) {
    let base = lab::base("qcow2");
    for (words, cause) in [
        ("images/w.qcow2", "needs its control plane"),
        ("images/a.qcow2", "all 3 control-plane nodes"),
        (
            "images/a.qcow2 images/a.qcow2",
            "second image of the node a",
        ),
        (base.to_str().unwrap(), "did not bake it"),
        ("--all .", "has no a.qcow2"),
        ("--all images --junit images/w.qcow2", "is being tried"),
        ("--all images --logs images", "images is not empty"),
        ("--all images --attach nothing.iso", "nothing.iso"),
    ] {
        let words = format!("try --allow-backing-file {words}");
        assert_has(
            &project.refused(&words.split(' ').collect::<Vec<_>>()),
            &[cause],
        );
    }
}

#[test(needs = [Root, Lab("base"), Tool("qemu-system-x86_64"), Tool("setpriv"), Tool("qemu-io")])]
fn what_cannot_run_a_pod_is_told_quickly_and_no_process_is_left() {
    let member =
        |last: u8| json!({"roles": ["control-plane"], "address": format!("10.0.0.{last}")});
    let nodes =
        json!({"a": member(1), "b": member(2), "c": member(3), "w": {"address": "10.0.0.4"}});
    let project = Project::new(
        &json!({"apiVersion": "nodebake/v1", "kubernetes": {"version": "v1.34.3"}, "nodes": nodes})
            .to_string(),
    );
    bake(&project, "--all --thin --skip-tags artifacts -o images");
    assert_bad_arguments_are_refused(&project);

    let site = TestNetwork::create();
    let words = "--all images --limit !w --allow-backing-file --memory 256";
    let machines = || {
        sh(
            &project,
            "(grep -las \"$PWD/[l]ogs\" /proc/[0-9]*/cmdline || :) | wc -l",
        )
    };
    let mut running = super::command(&site, &project, &format!("{words} --keep"))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let deadline = Instant::now() + Duration::from_secs(120);
    while machines().trim() != "3" {
        assert!(Instant::now() < deadline && running.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(50));
    }
    kill_process(Pid::from_child(&running), Signal::INT).unwrap();
    assert_eq!(
        (running.wait().unwrap().code(), machines().trim()),
        (Some(1), "0")
    );

    // The boot code is replaced by `int 0x18`, which tells the BIOS to try the next boot device.
    sh(
        &project,
        r"printf '\315\030' >code; for node in a b c; do qemu-io -c 'write -s code 0 2' images/$node.qcow2; done",
    );
    let failed = Trial::run(&project, words);
    assert_eq!(failed.outcome.code, Some(1), "{}", failed.outcome);
    assert_has(
        &failed.outcome.stdout,
        &[
            "No bootable device",
            "a failed at the stage `boot`: the firmware finds nothing to boot",
        ],
    );
    assert_eq!(machines().trim(), "0");
}
