//! Runs another program, which does not outlive nodebake.

mod sys;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

pub use sys::memory_file;

use crate::report::Cancellation;

pub const POLL: Duration = Duration::from_millis(2);

/// A program's standard output if it succeeded, or its standard error if it failed.
pub type ToolOutput = Result<String, String>;

/// A running program, which is killed when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    stdout: File,
    stderr: File,
    is_detached: bool,
}

impl Process {
    /// Starts a program. `remedy` says how to install it.
    pub fn start(command: &mut Command, remedy: &str) -> Result<Self> {
        sys::end_with_this_thread(command);
        Self::start_with(command, remedy, memory_file()?, memory_file()?)
    }

    /// Starts a program that explains a failure on both of its streams.
    pub fn start_with_one_output(command: &mut Command, remedy: &str) -> Result<Self> {
        Self::start_lasting(command, remedy, memory_file()?, false)
    }

    /// Starts a program that writes a log. Only a program that `may_outlive` nodebake can be left
    /// running.
    pub fn start_lasting(
        command: &mut Command,
        remedy: &str,
        log: File,
        may_outlive: bool,
    ) -> Result<Self> {
        if may_outlive {
            command.process_group(0);
        } else {
            sys::end_with_this_thread(command);
        }
        Self::start_with(command, remedy, log.try_clone()?, log)
    }

    fn start_with(command: &mut Command, remedy: &str, stdout: File, stderr: File) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        command.stdin(Stdio::null());
        command
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{name} is not installed; {remedy}"),
            _ => anyhow!("cannot run {name}: {error}"),
        })?;
        Ok(Self {
            name,
            child,
            stdout,
            stderr,
            is_detached: false,
        })
    }

    /// Leaves the program running, and returns its process ID.
    pub fn leave(mut self) -> u32 {
        self.is_detached = true;
        self.child.id()
    }

    pub fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn finish(mut self, cancellation: &Cancellation) -> Result<ToolOutput> {
        while !self.has_ended()? && !cancellation.is_cancelled() {
            std::thread::sleep(POLL);
        }
        cancellation.check()?;
        let status = self.child.wait()?;
        ensure!(status.code().is_some(), "{} ended with {status}", self.name);
        let mut output = if status.success() {
            &self.stdout
        } else {
            &self.stderr
        };
        let mut bytes = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes).trim().to_owned();
        Ok(if status.success() {
            Ok(text)
        } else {
            Err(text)
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_detached {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}
