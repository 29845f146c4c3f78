//! This module has strace inject faults at chosen system calls.

use std::collections::BTreeMap;
use std::fmt;
use std::process::Command;

use super::under;
use crate::support::{Outcome, Project, Run, rehearsal};

/// The calls that change what is on a disk. `?` skips one that this architecture lacks.
const CALLS: &str = "?mkdir,mkdirat,flock,write,pwrite64,copy_file_range,ftruncate,fallocate,?chmod,fchmod,\
    fchmodat,?symlink,symlinkat,lsetxattr,fsync,fdatasync,?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir";
/// These calls get no ENOSPC. Most need no space, and if `lsetxattr` fails, nodebake writes its
/// mark to a file instead.
const NEED_NO_SPACE: [&str; 5] = ["flock", "lsetxattr", "unlink", "unlinkat", "rmdir"];

#[derive(Clone, Copy, PartialEq)]
pub enum Density {
    /// The process is killed at the last use of each call.
    Ends,
    /// Every kind of fault strikes up to eight uses of each call, evenly spread.
    Throughout,
    /// Each rename fails for lack of space.
    Renames,
}

/// What happens at the `nth` time that a thread makes a call.
pub struct Fault {
    call: String,
    nth: usize,
    effect: &'static str,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "inject={}:{}:when={}", self.call, self.effect, self.nth)
    }
}

impl Fault {
    /// Runs `command` once, undisturbed, to learn which calls it makes.
    pub fn all(project: &Project, command: &Command, density: Density) -> Vec<Self> {
        strace(command, &format!("trace={CALLS}"), "signal=none").succeeds();
        let trace = project.read("trace");
        let mut by_thread = BTreeMap::<_, usize>::new();
        for (thread, rest) in trace.lines().filter_map(|line| line.split_once(' ')) {
            if let Some((call, _)) = rest.trim().split_once('(')
                && !call.contains('<')
            {
                *by_thread.entry((call, thread)).or_default() += 1;
            }
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for ((call, _), count) in by_thread {
            let most = counts.entry(call).or_default();
            *most = count.max(*most);
        }
        let (points, effects): (_, &[_]) = match density {
            Density::Ends => (1, &["signal=KILL"]),
            Density::Throughout => (8, &["signal=KILL", "signal=TERM", "error=ENOSPC"]),
            Density::Renames => (usize::MAX, &["error=ENOSPC"]),
        };
        counts.retain(|call, _| density != Density::Renames || call.starts_with("rename"));
        let mut faults = Vec::new();
        for (call, count) in counts {
            for nth in (1..=count).rev().step_by(count.div_ceil(points)) {
                let applies =
                    |effect: &&&str| effect.starts_with("signal") || !NEED_NO_SPACE.contains(&call);
                faults.extend(effects.iter().filter(applies).map(|effect| Self {
                    call: call.to_owned(),
                    nth,
                    effect,
                }));
            }
        }
        faults
    }

    /// Runs `command` under this fault. Returns `None` if the run made too few calls to meet the
    /// fault.
    pub fn strike(&self, project: &Project, command: &Command) -> Option<Outcome> {
        rehearsal::stop_before("the sweep of faults");
        let outcome = strace(command, &format!("trace={}", self.call), &self.to_string()).outcome();
        let trace = project.read("trace");
        assert!(!outcome.stderr.contains("panicked"), "{self}: {outcome}");
        let marks = ["killed by SIGKILL", "--- SIGTERM", "(INJECTED)"];
        marks
            .iter()
            .any(|mark| trace.contains(mark))
            .then_some(outcome)
    }

    /// Whether the process gets no chance to clean up.
    pub fn is_fatal(&self) -> bool {
        self.effect == "signal=KILL"
    }
}

/// Programs that nodebake starts are left alone. strace ends only when every thread has.
fn strace(command: &Command, calls: &str, action: &str) -> Command {
    let strace = [
        "strace", "-f", "-b", "execve", "-o", "trace", "-e", calls, "-e", action,
    ];
    let mut command = under(&strace, command);
    // One worker makes the same calls in the same order each time.
    command.env("RAYON_NUM_THREADS", "1");
    command
}
