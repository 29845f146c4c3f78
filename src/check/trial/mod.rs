//! Boots copies of images in qemu, and tests whether they run pods.

mod candidate;
mod course;
mod fitting;
mod launcher;
mod machine;
mod objects;
mod options;
mod qemu;
mod segment;
pub mod stages;
mod stand_ins;
mod watch;

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use candidate::Candidate;
use launcher::Launcher;
pub use options::TrialOptions;
use segment::PortForward;
#[cfg(test)]
pub use stages::ALL as STAGES;
use watch::{Failure, KvmStalls, LeftOut, Milestone, Watch};

use crate::check::junit::{self, Case, Verdict};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::platform::Arch;
use nodebake_core::publish;
use nodebake_core::report::Reporter;
use nodebake_disk::kvm;

/// Prints each stage to `out` as it is reached, and returns whether all were.
pub fn run(
    images: &[PathBuf],
    options: &TrialOptions,
    out: &mut dyn Write,
    report: &dyn Reporter,
) -> Result<bool> {
    let scripts = options
        .run
        .iter()
        .map(|path| nodebake_core::text::read(path));
    let scripts = scripts.collect::<Result<Vec<_>>>()?;
    for disk in &options.attach {
        fs::File::open(disk).map_err(|error| bad_input!("--attach {}: {error}", disk.display()))?;
    }
    let candidates = Candidate::all(images, options.allow_backing_file, report)?;
    if let Some(path) = &options.junit {
        check_junit_path(path, &candidates)?;
    }
    let first = &candidates.first().context("there is no machine")?.subject;
    let launcher = Launcher::new(&candidates, options, &scripts, report)?;
    let logs = Logs::new(options)?;
    let folder = logs.path().to_owned();
    let forward = api_forward(options, first.api_port)?;
    let mut watch = Watch {
        candidates: &candidates,
        machines: Vec::new(),
        has_kvm: false,
        logs: &folder,
        started: Instant::now(),
        limit: options.timeout,
        reached: Vec::new(),
        left_out: Vec::new(),
        stand_ins: stand_ins::before_boot(&candidates, options),
        out,
        report,
    };
    let failure = match boot(&mut watch, &launcher, forward, scripts.len()) {
        Ok(()) => None,
        Err(error) => Some(error.downcast::<Failure>()?),
    };
    if let Some(path) = &options.junit {
        let xml = to_junit(&watch, failure.as_ref())?;
        publish::write_file(path, xml.as_bytes(), 0o644, true)?;
    }
    let mut ending = summary(&watch, failure.as_ref());
    if let Some(forward) = forward {
        ending += &leave_running(&mut watch, forward.host_port)?;
    } else if options.keep_disks {
        power_off(&mut watch);
    }
    let Watch { machines, out, .. } = watch;
    drop(machines);
    if failure.is_some() || options.keep || options.keep_disks {
        ending += &format!("logs: {}\n", logs.keep().display());
    }
    let _ = out.write_all(ending.as_bytes());
    Ok(failure.is_none())
}

fn check_junit_path(path: &Path, candidates: &[Candidate]) -> Result<()> {
    publish::check_file(path, true)?;
    if candidates
        .iter()
        .any(|candidate| candidate.image.is_at(path))
    {
        refuse!(
            "--junit {} is an image that is being tried; choose another path",
            path.display()
        );
    }
    Ok(())
}

/// With `--keep`, chooses a free port on this host to forward to the API server.
fn api_forward(options: &TrialOptions, api_port: u16) -> Result<Option<PortForward>> {
    let free =
        std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    let free = options.keep.then_some(free).transpose()?;
    Ok(free.map(|address| PortForward {
        host_port: address.port(),
        guest_port: api_port,
    }))
}

/// The last lines of the output: what the trial did not prove, and its result.
fn summary(watch: &Watch, failure: Option<&Failure>) -> String {
    let mut text = String::new();
    for stand_in in &watch.stand_ins {
        text += &format!("stand-in: {stand_in}\n");
    }
    for LeftOut { at, reason } in &watch.left_out {
        text += &format!("not tried: {} {}, as {reason}\n", at.node, at.stage);
    }
    match failure {
        Some(failure) => {
            for line in &failure.evidence {
                text += &format!("    {line}\n");
            }
            text += &format!("{failure}\n");
        }
        None => text += "passed\n",
    }
    text
}

/// Shuts each machine down after flushing its journal to disk, where `inspect` can read it.
fn power_off(watch: &mut Watch) {
    let script = "journalctl --flush; journalctl --sync; systemctl poweroff --force; sleep 300";
    for node in 0..watch.candidates.len() {
        watch.query(node, &["eval", script], Duration::from_secs(180));
    }
}

/// Boots the machines and runs the stages. It starts again under emulation if KVM turns out not to work.
fn boot(
    watch: &mut Watch,
    launcher: &Launcher,
    forward: Option<PortForward>,
    scripts: usize,
) -> Result<()> {
    let is_foreign = watch
        .candidates
        .iter()
        .any(|candidate| candidate.arch() != Arch::HOST);
    let mut obstacle = is_foreign
        .then_some("an image is for a different architecture than this machine")
        .or_else(kvm::obstacle);
    let mut has_stalled = false;
    loop {
        if let Some(reason) = obstacle {
            watch.report.notice(&format!(
                "{reason}, so the machines are emulated, which takes minutes"
            ));
        }
        watch.machines.clear();
        watch.reached.clear();
        watch.left_out.clear();
        watch.machines = launcher.start(obstacle.is_none(), watch.logs, forward)?;
        (watch.has_kvm, watch.started) = (obstacle.is_none(), Instant::now());
        let ended = course::run(watch, launcher.segment.first, scripts);
        // KVM is blamed for the stall only once the same guest has made progress without KVM.
        if has_stalled && !watch.reached.is_empty() {
            kvm::remember_stall();
        }
        has_stalled = ended.as_ref().is_err_and(|error| error.is::<KvmStalls>());
        if !has_stalled {
            return ended;
        }
        obstacle = Some("the guest did not start with KVM");
    }
}

/// Leaves the machines running. Returns the lines that say how to reach them and how to stop them.
fn leave_running(watch: &mut Watch, port: u16) -> Result<String> {
    let view = [
        "kube",
        "config",
        "view",
        "--raw",
        "--flatten",
        "--minify",
        "--output=json",
    ];
    let config = watch.query(0, &view, Duration::from_secs(120));
    watch.report.cancellation().check()?;
    let mut lines = String::new();
    if let Some(mut config) = config.and_then(|text| serde_json::from_str::<Value>(&text).ok())
        && let Some(cluster) = config.pointer_mut("/clusters/0/cluster")
    {
        let reached =
            json!({"server": format!("https://127.0.0.1:{port}"), "tls-server-name": "kubernetes"});
        nodebake_core::document::merge_patch(cluster, &reached);
        let path = watch.logs.join("kubeconfig");
        publish::write_file(
            &path,
            nodebake_core::document::to_yaml(&config)?.as_bytes(),
            0o600,
            true,
        )?;
        lines = format!("kubeconfig: {}\n", path.display());
    }
    let ids = watch
        .machines
        .drain(..)
        .map(|machine| machine.process.leave().to_string());
    Ok(format!(
        "{lines}to stop: kill {}\n",
        ids.collect::<Vec<_>>().join(" ")
    ))
}

fn to_junit(watch: &Watch, failure: Option<&Failure>) -> Result<String> {
    let mut before = Duration::ZERO;
    let mut case = |at: &Milestone, verdict, details| {
        let time = at.time.saturating_sub(before);
        before = before.max(at.time);
        Case {
            name: format!("{}: {}", at.node, at.stage),
            verdict,
            details,
            time: Some(time),
        }
    };
    let mut cases = Vec::new();
    for at in &watch.reached {
        cases.push(case(at, Verdict::Passed, String::new()));
    }
    for LeftOut { at, reason } in &watch.left_out {
        cases.push(case(
            at,
            Verdict::Skipped(reason.to_string()),
            String::new(),
        ));
    }
    if let Some(failure) = failure {
        let verdict = Verdict::Failed {
            kind: "error",
            message: failure.cause.clone(),
        };
        cases.push(case(&failure.at, verdict, failure.evidence.join("\n")));
    }
    if let Some(first) = cases.first_mut().filter(|case| case.details.is_empty()) {
        let lines = watch
            .stand_ins
            .iter()
            .map(|stand_in| format!("stand-in: {stand_in}\n"));
        first.details = lines.collect();
    }
    junit::document("nodebake try", "nodebake.try", &cases)
}

/// The folder for the logs. It is private, as it may come to hold a disk or a kubeconfig.
enum Logs {
    Named(PathBuf),
    Temporary(tempfile::TempDir),
}

impl Logs {
    fn new(options: &TrialOptions) -> Result<Self> {
        let Some(dir) = &options.logs else {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            return Ok(Self::Temporary(
                tempfile::Builder::new()
                    .prefix("nodebake-try-")
                    .permissions(private)
                    .tempdir()?,
            ));
        };
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
            refuse!(
                "--logs {} is not empty; name a new or empty folder",
                dir.display()
            );
        }
        let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
        made.map_err(|error| bad_input!("--logs {}: {error}", dir.display()))?;
        Ok(Self::Named(dir.clone()))
    }

    fn path(&self) -> &Path {
        match self {
            Self::Named(path) => path,
            Self::Temporary(dir) => dir.path(),
        }
    }

    fn keep(self) -> PathBuf {
        match self {
            Self::Named(path) => path,
            Self::Temporary(dir) => dir.keep(),
        }
    }
}
