//! Runs another program, which never outlives nodebake.

mod sys;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

pub use sys::memory_file;

use crate::report::Cancellation;

pub const POLL: Duration = Duration::from_millis(2);

/// What a program printed if it succeeded, or its complaint if it failed.
pub type Said = Result<String, String>;

/// It is killed when dropped.
pub struct Running {
    name: String,
    child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    /// `remedy` says how to install the program.
    pub fn start(command: &mut Command, remedy: &str) -> Result<Self> {
        Self::start_with(command, remedy, memory_file()?, memory_file()?)
    }

    /// For a program that explains a failure on both of its streams.
    pub fn start_with_one_output(command: &mut Command, remedy: &str) -> Result<Self> {
        let output = memory_file()?;
        Self::start_with(command, remedy, output.try_clone()?, output)
    }

    fn start_with(command: &mut Command, remedy: &str, stdout: File, stderr: File) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        command.stdin(Stdio::null());
        command
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        sys::end_with_this_thread(command);
        let child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{name} is not installed; {remedy}"),
            _ => anyhow!("cannot run {name}: {error}"),
        })?;
        Ok(Self {
            name,
            child,
            stdout,
            stderr,
        })
    }

    pub fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub fn finish(mut self, cancellation: &Cancellation) -> Result<Said> {
        while !self.has_ended()? && !cancellation.is_cancelled() {
            std::thread::sleep(POLL);
        }
        cancellation.check()?;
        let status = self.child.wait()?;
        ensure!(status.code().is_some(), "{} ended with {status}", self.name);
        let mut said = if status.success() {
            &self.stdout
        } else {
            &self.stderr
        };
        let mut bytes = Vec::new();
        said.rewind()?;
        said.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes).trim().to_owned();
        Ok(if status.success() {
            Ok(text)
        } else {
            Err(text)
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
