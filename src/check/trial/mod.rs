//! Boots copies of images in qemu, and sees whether they run pods.

mod candidate;
mod course;
mod fitting;
mod machine;
mod objects;
mod options;
mod qemu;
mod rig;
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
pub use options::TrialOptions;
use rig::Rig;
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
        .map(|path| nodebake_core::text::read(path))
        .collect::<Result<Vec<_>>>()?;
    for disk in &options.attach {
        fs::File::open(disk).map_err(|error| bad_input!("--attach {}: {error}", disk.display()))?;
    }
    let candidates = Candidate::all(images, options.allow_backing_file, report)?;
    if let Some(junit) = &options.junit {
        publish::check_file(junit, true)?;
        if candidates
            .iter()
            .any(|candidate| candidate.image.is_at(junit))
        {
            refuse!(
                "--junit {} is an image that is being tried; choose another path",
                junit.display()
            );
        }
    }
    let first = &candidates.first().context("there is no machine")?.subject;
    let rig = Rig::new(&candidates, options, &scripts, report)?;
    let logs = Logs::new(options)?;
    let folder = logs.path().to_owned();
    let port =
        std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    let forward = options
        .keep
        .then_some(port)
        .transpose()?
        .map(|address| (address.port(), first.api_port));
    let mut watch = Watch {
        candidates: &candidates,
        machines: Vec::new(),
        has_kvm: false,
        logs: &folder,
        started: Instant::now(),
        limit: options.timeout,
        reached: Vec::new(),
        left_out: Vec::new(),
        stand_ins: stand_ins::fitted(&candidates, options),
        out,
        report,
    };
    let failure = match boot(&mut watch, &rig, forward, scripts.len()) {
        Ok(()) => None,
        Err(error) => Some(error.downcast::<Failure>()?),
    };
    if let Some(path) = &options.junit {
        publish::write_file(
            path,
            to_junit(&watch, failure.as_ref()).as_bytes(),
            0o644,
            true,
        )?;
    }
    let mut ending = String::new();
    for stand_in in &watch.stand_ins {
        ending += &format!("stand-in: {stand_in}\n");
    }
    for LeftOut { at, reason } in &watch.left_out {
        ending += &format!("not tried: {} {}, as {reason}\n", at.node, at.stage);
    }
    match &failure {
        Some(failure) => {
            for line in &failure.evidence {
                ending += &format!("    {line}\n");
            }
            ending += &format!("{failure}\n");
        }
        None => ending += "passed\n",
    }
    if let Some((port, _)) = forward {
        ending += &leave_running(&mut watch, port)?;
    } else if options.keep_disks {
        for node in 0..candidates.len() {
            watch.query(
                node,
                &[
                    "eval",
                    "journalctl --flush; journalctl --sync; systemctl poweroff --force; sleep 300",
                ],
                Duration::from_secs(180),
            );
        }
    }
    let Watch { machines, out, .. } = watch;
    drop(machines);
    if failure.is_some() || options.keep || options.keep_disks {
        ending += &format!("logs: {}\n", logs.keep().display());
    }
    let _ = out.write_all(ending.as_bytes());
    Ok(failure.is_none())
}

/// Starts again under emulation if KVM turns out not to work.
fn boot(watch: &mut Watch, rig: &Rig, forward: Option<(u16, u16)>, scripts: usize) -> Result<()> {
    let is_foreign = watch
        .candidates
        .iter()
        .any(|candidate| candidate.arch() != Arch::HOST);
    let mut obstacle = is_foreign
        .then_some("an image is of another architecture")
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
        watch.machines = rig.start(obstacle.is_none(), watch.logs, forward)?;
        (watch.has_kvm, watch.started) = (obstacle.is_none(), Instant::now());
        let ended = course::run(watch, rig.segment.first, scripts);
        // Only a guest that runs without KVM shows that KVM was at fault.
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

/// Returns the lines that say how to reach the machines, and how to end them.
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
        Vec::from_iter(ids).join(" ")
    ))
}

fn to_junit(watch: &Watch, failure: Option<&Failure>) -> String {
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

/// It is private, as a disk or a kubeconfig may come to lie in it.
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
                "--logs {} holds files already; name a new or empty folder",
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
