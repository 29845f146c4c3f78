//! Networks with no route out, for programs that must reach nothing real.

use std::ffi::OsStr;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use super::Run;

/// A command that runs as the root of a new user namespace, with no network and its own mounts.
pub fn offline(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--mount", "--"]);
    command.arg(program);
    command
}

/// A network namespace that several programs share, and that holds only a loopback.
/// Making one needs root. The namespace is deleted when this value is dropped.
pub struct Namespace {
    name: String,
}

impl Namespace {
    pub fn create() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("nodebake-{}-{count}", process::id());
        Command::new("ip").args(["netns", "add", &name]).succeeds();
        let namespace = Self { name };
        namespace.ip("link set lo up");
        namespace
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.name));
        command.arg(program);
        command
    }

    /// Runs `ip` with space-separated arguments.
    #[track_caller]
    pub fn ip(&self, args: &str) {
        self.command("ip").args(args.split(' ')).succeeds();
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip")
            .args(["netns", "delete", &self.name])
            .status();
    }
}
