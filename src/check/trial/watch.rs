//! Waits for one stage on one machine, and explains the failure if the stage is not reached.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use nodebake_core::report::Reporter;
use nodebake_core::tool::ToolOutput;
use regex::Regex;

use super::candidate::Candidate;
use super::machine::{Machine, lines};
use super::stages::Stage;
use super::stand_ins::StandIn;

const LINES_SHOWN: usize = 12;
const WIDEST_LINE: usize = 400;
/// How long to wait for the agent under KVM. If KVM works, any guest starts systemd well within this time.
const KVM_PATIENCE: Duration = Duration::from_secs(60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
const AGENT_PATIENCE: Duration = Duration::from_secs(60);

pub struct Watch<'a> {
    pub candidates: &'a [Candidate],
    /// There is one machine for each candidate.
    pub machines: Vec<Machine>,
    pub has_kvm: bool,
    pub logs: &'a Path,
    pub started: Instant,
    pub limit: Duration,
    pub reached: Vec<Milestone>,
    pub left_out: Vec<LeftOut>,
    pub stand_ins: BTreeSet<StandIn>,
    pub out: &'a mut dyn Write,
    pub report: &'a dyn Reporter,
}

#[derive(Clone, Debug)]
pub struct Milestone {
    pub node: String,
    pub stage: &'static str,
    /// The time since power-on.
    pub time: Duration,
}

/// A stage that the trial cannot test.
pub struct LeftOut {
    pub at: Milestone,
    pub reason: &'static str,
}

/// A stage that was not reached. Unlike any other error, this one is the fault of the images.
#[derive(Debug, derive_more::Display)]
#[display("{} failed at the stage `{}`: {cause}", at.node, at.stage)]
pub struct Failure {
    pub at: Milestone,
    pub cause: String,
    pub evidence: Vec<String>,
}

#[derive(Debug, derive_more::Display)]
#[display("KVM does not run this guest")]
pub struct KvmStalls;

impl Watch<'_> {
    /// Calls a function of the agent on the machine `asked`, and returns its output. A failure is reported against
    /// `node`.
    pub fn ask(
        &mut self,
        stage: &Stage,
        node: usize,
        asked: usize,
        words: &[&str],
    ) -> Result<String> {
        self.machines[asked].call(words)?;
        self.wait(stage, node, |machines| machines[asked].answer())
    }

    /// Does what [`Self::ask`] does, and then marks the stage as reached.
    pub fn pass(
        &mut self,
        stage: &Stage,
        node: usize,
        asked: usize,
        words: &[&str],
    ) -> Result<String> {
        let said = self.ask(stage, node, asked, words)?;
        self.reach(stage, node);
        Ok(said)
    }

    pub fn reach(&mut self, stage: &Stage, node: usize) {
        let milestone = self.milestone(stage, node);
        // A closed output pipe must not stop the trial.
        let _ = writeln!(
            self.out,
            "{:>5} s  {}  {}",
            milestone.time.as_secs(),
            milestone.node,
            milestone.stage
        );
        self.reached.push(milestone);
    }

    pub fn leave_out(&mut self, stage: &Stage, node: usize, reason: &'static str) {
        let at = self.milestone(stage, node);
        self.left_out.push(LeftOut { at, reason });
    }

    /// Calls `poll` until it answers or the stage fails. `poll` must block briefly when it has no
    /// answer.
    pub fn wait(
        &mut self,
        stage: &Stage,
        node: usize,
        mut poll: impl FnMut(&mut [Machine]) -> Option<ToolOutput>,
    ) -> Result<String> {
        let label = &self.candidates[node].label;
        self.report.stage(&format!(
            "{label}: waiting for `{}`. {}",
            stage.name, stage.summary
        ));
        let patterns = stage.signs.iter().map(|sign| Regex::new(sign.pattern));
        let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
        let mut counts = vec![0; patterns.len()];
        let began = Instant::now();
        let mut next_progress = PROGRESS_INTERVAL;
        let (cause, said) = loop {
            self.report.cancellation().check()?;
            match poll(&mut self.machines) {
                Some(Ok(said)) => return Ok(said),
                Some(Err(said)) => break ("its check failed".into(), said),
                None => {}
            }
            let machine = &mut self.machines[node];
            let has_ended = machine.process.has_ended()?;
            let is_stuck = || {
                machine
                    .complaints
                    .all()
                    .iter()
                    .any(|line| line.contains("KVM"))
            };
            if self.has_kvm
                && !machine.has_greeted
                && (has_ended || began.elapsed() > KVM_PATIENCE || is_stuck())
            {
                anyhow::bail!(KvmStalls);
            }
            for line in [machine.console.new_lines()?, machine.journal.new_lines()?].concat() {
                for (pattern, count) in patterns.iter().zip(&mut counts) {
                    *count += usize::from(pattern.is_match(&line));
                }
            }
            if began.elapsed() > next_progress {
                let last_line = machine.last_logged();
                self.report.notice(&format!(
                    "{label} has waited {} s for `{}`. It last logged: {last_line:.120}",
                    next_progress.as_secs(),
                    stage.name
                ));
                next_progress += PROGRESS_INTERVAL;
            }
            if let Some(cause) = self.cause_to_give_up(stage, &counts, has_ended, began) {
                break (cause, String::new());
            }
        };
        let at = self.milestone(stage, node);
        anyhow::bail!(Failure {
            at,
            cause,
            evidence: self.evidence(stage, node, &said)?
        })
    }

    /// Returns the reason to stop waiting, if there is one. `counts` says how often each of the stage's signs was seen.
    fn cause_to_give_up(
        &self,
        stage: &Stage,
        counts: &[usize],
        has_ended: bool,
        began: Instant,
    ) -> Option<String> {
        let mut signs = stage.signs.iter().zip(counts);
        let too_long = |limit| {
            format!(
                "it was not reached within {}",
                humantime::format_duration(limit)
            )
        };
        match signs.find(|(sign, count)| **count >= sign.count) {
            Some((sign, _)) => Some(sign.cause.into()),
            None if has_ended => Some("qemu has exited".into()),
            None if self.started.elapsed() > self.limit => {
                Some(too_long(self.limit) + " (--timeout)")
            }
            None if began.elapsed() > stage.patience => Some(too_long(stage.patience)),
            None => None,
        }
    }

    /// Forgets what the machine has logged so far, as a kubelet that waits for kubeadm keeps exiting.
    pub fn skip_logs(&mut self, node: usize) -> Result<()> {
        Ok(self.machines[node].journal.new_lines().map(drop)?)
    }

    /// Makes a call that no stage depends on. Returns its answer if it arrives within `patience`.
    pub fn query(&mut self, node: usize, words: &[&str], patience: Duration) -> Option<String> {
        let machine = &mut self.machines[node];
        let began = Instant::now();
        machine.call(words).ok()?;
        if !machine.has_greeted {
            return None;
        }
        while began.elapsed() < patience
            && !self.report.cancellation().is_cancelled()
            && !machine.process.has_ended().ok()?
        {
            if let Some(said) = machine.answer() {
                return said.ok();
            }
        }
        None
    }

    fn milestone(&self, stage: &Stage, node: usize) -> Milestone {
        Milestone {
            node: self.candidates[node].label.clone(),
            stage: stage.name,
            time: self.started.elapsed(),
        }
    }

    /// Waits for the journal to arrive, as the console shows emergency mode before the agent has sent the journal.
    fn await_journal(&mut self, node: usize) -> Result<()> {
        let machine = &mut self.machines[node];
        let began = Instant::now();
        let has_systemd = machine
            .console
            .all()
            .iter()
            .any(|line| line.contains("systemctl"));
        while has_systemd
            && (!machine.has_greeted || machine.journal.all().is_empty())
            && began.elapsed() < AGENT_PATIENCE
            && !machine.process.has_ended()?
        {
            self.report.cancellation().check()?;
            machine.answer();
        }
        Ok(())
    }

    fn evidence(&mut self, stage: &Stage, node: usize, said: &str) -> Result<Vec<String>> {
        let console = match &self.machines[node] {
            machine if machine.has_greeted => Vec::new(),
            machine => machine.console.all(),
        };
        self.await_journal(node)?;
        let pods = self
            .query(node, &["pod_logs"], Duration::from_secs(20))
            .unwrap_or_default();
        if !pods.is_empty() {
            std::fs::write(
                self.logs
                    .join(format!("{}.pods.log", self.candidates[node].label)),
                &pods,
            )?;
        }
        let restarted =
            most_restarted(&pods)?.filter(|_| stage.relevant_lines == super::stages::KUBELET_LINES);
        let restarted = lines(restarted.unwrap_or_default().as_bytes());
        let machine = &self.machines[node];
        let relevant_lines = Regex::new(&format!(r"{}|nodebake-try\[", stage.relevant_lines))?;
        let mut journal = machine.journal.all();
        journal.retain(|line| relevant_lines.is_match(line));
        let parts = [
            (console, LINES_SHOWN),
            (journal, if said.is_empty() { LINES_SHOWN } else { 0 }),
            // A program that is given a wrong flag says so before its usage.
            (restarted.iter().take(3).cloned().collect(), 3),
            (restarted.iter().skip(3).cloned().collect(), 4),
            (lines(said.as_bytes()), 3 * LINES_SHOWN),
            (machine.complaints.all(), 4),
        ];
        let ends = parts
            .iter()
            .flat_map(|(lines, most)| &lines[lines.len().saturating_sub(*most)..]);
        Ok(ends
            .map(|line| line.chars().take(WIDEST_LINE).collect())
            .collect())
    }
}

/// Returns the log of etcd or of the API server, whichever was restarted more often. etcd wins a tie, as its exit takes
/// the API server down too.
fn most_restarted(pods: &str) -> Result<Option<&str>> {
    let heading =
        Regex::new(r"^/var/log/pods/kube-system_(etcd|kube-apiserver)-\S+/([1-9]\d*)\.log")?;
    let rank = |log| {
        let (_, [pod, restarts]) = heading.captures(log)?.extract();
        Some((restarts.parse::<u32>().ok()?, pod == "etcd", log))
    };
    Ok(pods
        .split("==> ")
        .filter_map(rank)
        .max()
        .map(|(_, _, log)| log))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_log_that_is_shown_is_of_the_pod_that_fails_most() {
        let log = |pod, run| {
            format!("==> /var/log/pods/kube-system_{pod}-cp1_0/{pod}/{run}.log <==\nof {pod}\n")
        };
        for (etcd, api, expected) in [
            (3, 1, Some("of etcd")),
            (2, 2, Some("of etcd")),
            (1, 3, Some("of kube-apiserver")),
            (0, 0, None),
        ] {
            let pods = log("etcd", etcd) + &log("kube-apiserver", api);
            let found = super::most_restarted(&pods).unwrap();
            assert_eq!(found.and_then(|log| log.lines().last()), expected);
        }
    }
}
