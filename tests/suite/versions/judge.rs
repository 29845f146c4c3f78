//! Asks a release's real binary whether it accepts its arguments and configuration.
//!
//! Each component runs with no network, seeing only what its unit or pod would show it, until it says
//! something that it can only say once everything has been parsed and validated.

use std::io::{self, BufRead, BufReader};
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::launch::Launch;
use crate::support::{Project, Run, lab, offline, repository};

/// `Err` holds the component's output.
pub fn judge(minor: &str, launch: &Launch) -> Result<(), String> {
    let (extra, accepted): (&[&str], &[&str]) = match &*launch.component {
        // Refused after all validation, and before the kubelet touches the machine.
        "kubelet" => (
            &["--exit-on-lock-contention"],
            &["cannot exit on lock file contention"],
        ),
        "kube-proxy" => (&["--write-config-to=/written"], &["wrote configuration"]),
        // These run until only the rest of the cluster is missing.
        "kube-apiserver" => (&[], &["while dialing"]),
        "kube-controller-manager" => (&[], &["error retrieving"]),
        "kube-scheduler" => (&[], &["failed to list"]),
        other => panic!("no judge for {other}"),
    };
    run(minor, launch, extra, accepted).map(drop)
}

/// The configuration that the scheduler ends up with, defaults included.
pub fn scheduler_config(minor: &str, launch: &Launch) -> String {
    let extra = ["--write-config-to=/written"];
    let root = run(minor, launch, &extra, &["wrote configuration"]).unwrap();
    root.read("written")
}

/// Returns the root directory that the component ran in.
fn run(minor: &str, launch: &Launch, extra: &[&str], accepted: &[&str]) -> Result<Project, String> {
    let root = Project::empty();
    for (source, target) in &launch.mounts {
        let target = root.path(&target[1..]);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        Command::new("cp")
            .arg("-RT")
            .args([source, &target])
            .succeeds();
    }

    let (reader, writer) = io::pipe().unwrap();
    let mut child = offline(repository("tests/lab/isolate.sh"))
        .arg(root.root())
        .arg(lab::binaries(minor).join(&launch.component))
        .args(&launch.args)
        .args(extra)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let mut output = BufReader::new(reader).lines().map_while(Result::ok);
        output.try_for_each(|line| sender.send(line))
    });

    let deadline = Instant::now() + Duration::from_secs(120);
    let mut output = Vec::new();
    let mut reached = false;
    while let Ok(line) = lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        let lower = line.to_lowercase();
        // Usage text and the echo of every flag would bury the reason.
        if !line.starts_with("  ") && !line.contains("] FLAG: ") && !line.is_empty() {
            output.push(line);
        }
        // An unknown field is only a warning, that decoding fell back to being lenient.
        if lower.contains("lenient") {
            break;
        }
        if accepted.iter().any(|marker| lower.contains(marker)) {
            reached = true;
            break;
        }
    }
    let _ = child.kill();
    child.wait().unwrap();
    if reached {
        Ok(root)
    } else {
        Err(output.join("\n"))
    }
}
