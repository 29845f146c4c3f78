//! This module asks a release's real binary whether it accepts its arguments and configuration.
//!
//! Each component runs with no network, seeing only what its unit or pod would show it, until it says
//! something that it can only say once everything has been parsed and validated.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::launch::Launch;
use crate::support::Need::{self, All, Tool};
use crate::support::{Project, Run, lab, offline, rehearsal, repository};

/// The judge's needs, besides the binaries of the minors that it is asked about.
pub const NEEDS: Need = All(&[Tool("unshare"), Tool("ip")]);

/// How a component's run ended.
struct Ended {
    root: Project,
    output: String,
    is_accepted: bool,
    /// The component neither accepted its configuration nor exited before the deadline.
    is_running: bool,
}

/// Returns `Ok` if the component accepts its arguments and configuration. `Err` holds the component's output.
pub fn judge(minor: &str, launch: &Launch) -> Result<(), String> {
    let ended = judged(minor, launch, Duration::from_secs(120));
    ended.is_accepted.then_some(()).ok_or(ended.output)
}

/// Like [`judge`], but also accepts a component that stays up, because some flags send its log elsewhere.
pub fn survives(minor: &str, launch: &Launch) -> Result<(), String> {
    let ended = judged(minor, launch, Duration::from_secs(9));
    (ended.is_accepted || ended.is_running)
        .then_some(())
        .ok_or(ended.output)
}

/// Like [`judge`], but lets the kubelet go on until it has started and calls the API. It checks some flags, such as
/// `--node-ip`, only once its runtime has answered on `socket`.
pub fn kubelet_runs(minor: &str, launch: &Launch, socket: &Path) -> Result<(), String> {
    let mut launch = launch.clone();
    let socket = socket.to_str().unwrap().to_owned();
    launch.environment.insert("RUNTIME_SOCKET".into(), socket);
    let accepted = [&["started kubelet"][..], &["dial tcp"]];
    let ended = run(minor, &launch, &[], &accepted, Duration::from_secs(120));
    ended.is_accepted.then_some(()).ok_or(ended.output)
}

fn judged(minor: &str, launch: &Launch, patience: Duration) -> Ended {
    let (extra, accepted): (&[&str], &[&str]) = match &*launch.component {
        // The kubelet refuses these flags after all its validation, and before it touches the machine.
        // The second message is about this machine, and also comes after the rest of the validation.
        "kubelet" => (
            &KUBELET_STOP,
            &[
                "cannot exit on lock file contention",
                "not run on a host using cgroup v1",
            ],
        ),
        "kube-proxy" => (&["--write-config-to=/written"], &["wrote configuration"]),
        // These components run until only the rest of the cluster is missing.
        "kube-apiserver" => (&[], &["while dialing"]),
        "kube-controller-manager" => (
            &[],
            &[
                "error retrieving",
                "failed to get apiserver /healthz",
                ASKS_FOR_CA,
            ],
        ),
        "kube-scheduler" => (&[], &["failed to list", ASKS_FOR_CA]),
        other => panic!("no judge for {other}"),
    };
    run(minor, launch, extra, &[accepted], patience)
}

const ASKS_FOR_CA: &str = "unable to load configmap based request-header-client-ca-file";
const KUBELET_STOP: [&str; 2] = ["--exit-on-lock-contention", "--lock-file="];

/// The configuration that the scheduler or kube-proxy ends up with, defaults included.
pub fn written_config(minor: &str, launch: &Launch) -> String {
    let extra = ["--write-config-to=/written"];
    let patience = Duration::from_secs(120);
    run(minor, launch, &extra, &[&["wrote configuration"]], patience)
        .root
        .read("written")
}

/// Returns the kubelet's configuration under the names of its Go fields, or null if the release does not log it as JSON.
pub fn logged_config(minor: &str, launch: &Launch) -> serde_json::Value {
    let extra = [&KUBELET_STOP[..], &["--v=5"]].concat();
    let output = run(
        minor,
        launch,
        &extra,
        &[&["cannot exit on lock"]],
        Duration::from_secs(120),
    )
    .output;
    let (_, logged) = output
        .split_once("\"KubeletConfiguration\" configuration=")
        .unwrap_or_default();
    let mut values = serde_json::Deserializer::from_str(logged.trim_start_matches('<')).into_iter();
    values
        .next()
        .and_then(Result::ok)
        .filter(serde_json::Value::is_object)
        .unwrap_or_default()
}

/// The component has accepted its configuration once it has printed a text from each list in `accepted`.
fn run(
    minor: &str,
    launch: &Launch,
    extra: &[&str],
    accepted: &[&[&str]],
    patience: Duration,
) -> Ended {
    rehearsal::stop_before("the release's own programs");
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
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .envs(&launch.environment)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .unwrap();
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        let mut output = BufReader::new(reader).lines().map_while(Result::ok);
        output.try_for_each(|line| sender.send(line))
    });

    let deadline = Instant::now() + patience;
    let mut output = Vec::new();
    let mut awaited = accepted.to_vec();
    while let Ok(line) = lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        let lower = line.to_lowercase();
        // Usage text and the echo of every flag would bury the reason.
        if !line.starts_with("  ") && !line.contains("] FLAG: ") && !line.is_empty() {
            output.push(line);
        }
        // An unknown field gives only a warning, which says that decoding fell back to being lenient.
        // A component that calls its own cluster through a proxy would not reach it.
        if lower.contains("lenient") || lower.contains("proxyconnect") {
            break;
        }
        awaited.retain(|markers| !markers.iter().any(|marker| lower.contains(marker)));
        if awaited.is_empty() {
            break;
        }
    }
    let is_running = Instant::now() >= deadline;
    let _ = child.kill();
    child.wait().unwrap();
    Ended {
        root,
        output: output.join("\n"),
        is_accepted: awaited.is_empty(),
        is_running,
    }
}
