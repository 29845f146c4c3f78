//! Reads what happened in the last boot, from the journal and the static pods' logs.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, anyhow};
use nodebake_core::error::refuse;
use nodebake_core::facts::JOURNALS;
use nodebake_core::publish::{self, Scratch};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{Kind, ReadFs};
use nodebake_core::secrets::mask_text;
use nodebake_core::tool::Process;
use serde::Serialize;
use serde_json::Value;
use time::OffsetDateTime;

use crate::node::inputs::host::file_name;

/// systemd's own ID for its message that a unit has failed.
const UNIT_FAILED: &str = "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c";
/// This matches a job that timed out. A missing device fails no unit, but only the job that waits for it.
const TIMED_OUT: &str = "JOB_RESULT=timeout";
/// These match systemd's messages in the kernel log. It writes plain text there until journald runs, as when the first
/// mounts fail.
const EARLY: [&str; 2] = ["_TRANSPORT=kernel", "SYSLOG_IDENTIFIER=systemd"];
const SHUTTING_DOWN: &str = "MESSAGE_ID=98268866d1d54a499c4e98921d93bc40";
const ALWAYS_SHOWN: [&str; 5] = [
    "kubelet.service",
    "containerd.service",
    "crio.service",
    "docker.service",
    "nodebake-*",
];
/// The service that `nodebake try` adds to its copy.
const TRIAL_SERVICE: &str = "nodebake-try";
const MAX_JOURNAL_GIB: u64 = 8;
const MAX_UNITS: usize = 20;
const LOG_END: u64 = 128 << 10;
const WIDEST_LINE: usize = 400;

#[derive(Default, Serialize)]
pub struct Boot {
    pub started: Option<String>,
    /// How often each unit has failed.
    pub failed: BTreeMap<String, usize>,
    pub logs: Vec<Log>,
}

#[derive(Serialize)]
pub struct Log {
    pub name: String,
    pub lines: Vec<String>,
}

/// A copy of an image's journal.
struct Journal<'a> {
    scratch: Scratch,
    report: &'a dyn Reporter,
}

impl Boot {
    pub fn read(fs: &dyn ReadFs, lines: usize, report: &dyn Reporter) -> Result<Option<Self>> {
        let mut boot = Journal::copy(fs, report)?
            .map(|journal| journal.last_boot(lines))
            .transpose()?;
        for pod in fs.entries("/var/log/pods")? {
            // A static pod's UID is a digest, and has no dashes.
            let name = file_name(&pod);
            if let Some((name, _)) = name.rsplit_once('_').filter(|(_, uid)| !uid.contains('-')) {
                for container in fs.entries(&pod)? {
                    boot.get_or_insert_default().logs.extend(container_log(
                        fs,
                        &container,
                        &name.replace('_', "/"),
                        lines,
                    )?);
                }
            }
        }
        Ok(boot)
    }
}

impl<'a> Journal<'a> {
    /// Returns `None` if the image has no journal.
    fn copy(fs: &dyn ReadFs, report: &'a dyn Reporter) -> Result<Option<Self>> {
        let mut files = Vec::new();
        let mut size = 0;
        for machine in fs.entries(JOURNALS)? {
            for path in fs
                .entries(machine)?
                .into_iter()
                .filter(|path| file_name(path).starts_with("system"))
            {
                if let Some(stat) = fs.stat(&path)?.filter(|stat| stat.kind == Kind::File) {
                    size = stat.size.saturating_add(size);
                    files.push(path);
                }
            }
        }
        if size > MAX_JOURNAL_GIB << 30 {
            refuse!(
                "the image's journal is larger than the limit of {MAX_JOURNAL_GIB} GiB; read it on the node"
            );
        }
        if files.is_empty() {
            return Ok(None);
        }
        let scratch = Scratch::for_disk_images()?;
        for (index, path) in files.iter().enumerate() {
            report.cancellation().check()?;
            fs.copy_out(
                path,
                &mut publish::create(&scratch.path().join(format!("{index}.journal")), true)?,
            )?;
        }
        Ok(Some(Self { scratch, report }))
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new("journalctl");
        command
            .args(["--quiet", "--no-pager", "--utc", "--directory"])
            .arg(self.scratch.path())
            .args(arguments);
        let said = Process::start(
            &mut command,
            "install systemd to read a booted disk's journal (systemd does not have to be running)",
        )?;
        said.finish(self.report.cancellation())?.map_err(|complaint| anyhow!("journalctl cannot read the image's journal, and may be too old for it: {complaint}"))
    }

    fn entries(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let text = self.ask(
            &[
                &["--output=json", "--output-fields=UNIT,MESSAGE"],
                arguments,
            ]
            .concat(),
        )?;
        Ok(text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    fn last_boot(&self, lines: usize) -> Result<Boot> {
        let last = self.entries(&["--lines=1"])?.pop();
        let last = last.ok_or_else(|| {
            anyhow!("journalctl finds nothing in the image's journal, and may be too old for it")
        })?;
        let number = |entry: &Value, key| entry.get(key)?.as_str()?.parse::<i64>().ok();
        let now = "__REALTIME_TIMESTAMP";
        let uptime = "__MONOTONIC_TIMESTAMP";
        let started = number(&last, now)
            .zip(number(&last, uptime))
            .map(|(now, uptime)| now.saturating_sub(uptime) / 1_000_000);
        let started = started.and_then(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok());
        let mut boot = Boot {
            started: started.map(crate::node::state::timestamp),
            ..Boot::default()
        };
        let this_boot = format!("--boot={}", last["_BOOT_ID"].as_str().unwrap_or_default());
        // Messages from the shutdown are left out, as they do not explain why the node failed.
        let end = self
            .entries(&[&this_boot, SHUTTING_DOWN])?
            .first()
            .and_then(|entry| number(entry, now));
        let until =
            end.map(|micros| format!("--until=@{}.{:06}", micros / 1_000_000, micros % 1_000_000));
        let within: Vec<_> = [&*this_boot].into_iter().chain(until.as_deref()).collect();
        boot.failed = self.failed_units(&within)?;
        for unit in self.units_to_show(&boot.failed)? {
            boot.logs.extend(self.unit_log(unit, &within, lines)?);
        }
        Ok(boot)
    }

    /// Counts the failures of each unit. `within` has the arguments that select the boot.
    fn failed_units(&self, within: &[&str]) -> Result<BTreeMap<String, usize>> {
        let mut failed = BTreeMap::new();
        let failures = [within, &[UNIT_FAILED, "+", TIMED_OUT, "+"], &EARLY].concat();
        for entry in self.entries(&failures)? {
            let in_text = || {
                Some(
                    entry["MESSAGE"]
                        .as_str()?
                        .split_once(": Failed with result ")?
                        .0,
                )
            };
            let unit = entry["UNIT"].as_str().or_else(in_text);
            if let Some(unit) = unit.filter(|unit| !unit.starts_with(TRIAL_SERVICE)) {
                *failed.entry(unit.to_owned()).or_default() += 1;
            }
        }
        Ok(failed)
    }

    /// The units whose logs are shown: those that failed, and then those of `ALWAYS_SHOWN`.
    fn units_to_show(&self, failed: &BTreeMap<String, usize>) -> Result<Vec<String>> {
        let mut units: Vec<_> = failed.keys().take(MAX_UNITS).cloned().collect();
        for unit in self.ask(&["--field=_SYSTEMD_UNIT"])?.lines() {
            let is_shown = ALWAYS_SHOWN.iter().any(|pattern| {
                pattern
                    .strip_suffix('*')
                    .map_or(unit == *pattern, |start| unit.starts_with(start))
            });
            if is_shown
                && !unit.starts_with(TRIAL_SERVICE)
                && !units.iter().any(|known| known == unit)
            {
                units.push(unit.to_owned());
            }
        }
        Ok(units)
    }

    fn unit_log(&self, name: String, within: &[&str], lines: usize) -> Result<Option<Log>> {
        let unit = format!("--unit={name}");
        let count = format!("--lines={lines}");
        let options = [
            "--output=short-monotonic",
            "--no-hostname",
            "--reverse",
            &unit,
            &count,
        ];
        let text = self.ask(&[within, &options].concat())?;
        Ok(log(name, text.lines().rev()))
    }
}

/// Reads the log of a container's last run. The first lines of a restarted container are kept too, as a program prints
/// its error before its usage.
fn container_log(fs: &dyn ReadFs, dir: &Path, pod: &str, lines: usize) -> Result<Option<Log>> {
    let runs = fs.entries(dir)?.into_iter().filter_map(|path| {
        Some((
            file_name(&path).strip_suffix(".log")?.parse::<u32>().ok()?,
            path,
        ))
    });
    let Some((restarts, path)) = runs.max() else {
        return Ok(None);
    };
    let Some((real, stat)) = fs.find(&path)?.filter(|(_, stat)| stat.kind == Kind::File) else {
        return Ok(None);
    };
    let bytes = fs.read_at(&real, stat.size.saturating_sub(LOG_END), LOG_END as usize)?;
    let text = String::from_utf8_lossy(&bytes);
    // The runtime puts the time, the stream and a mark before each line.
    let mut all: Vec<_> = text
        .lines()
        .map(|line| line.splitn(4, ' ').nth(3).unwrap_or_default())
        .collect();
    let head = if restarts > 0 && stat.size <= LOG_END {
        3
    } else {
        0
    };
    if all.len() > head + lines {
        all.splice(head..all.len() - lines, (head > 0).then_some("[…]"));
    }
    let name = if restarts == 0 {
        format!("pod {pod}")
    } else {
        format!("pod {pod}, restarted {restarts}×")
    };
    Ok(log(name, all.into_iter()))
}

fn log<'a>(name: String, lines: impl Iterator<Item = &'a str>) -> Option<Log> {
    let lines: Vec<_> = lines
        .map(|line| {
            mask_text(line)
                .trim_end()
                .chars()
                .take(WIDEST_LINE)
                .collect()
        })
        .collect();
    (!lines.is_empty()).then_some(Log { name, lines })
}
