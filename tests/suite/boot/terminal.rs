//! One shell runs script after script, as a reader of the manual would.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use super::site::TestNetwork;
use crate::support::{Project, rehearsal};

/// This line marks the end of a script's output.
const PROMPT: &str = "--- ready for the next script ---";

/// Everything that the shell started ends when this is dropped, daemons included.
pub struct Terminal<'a> {
    project: &'a Project,
    shell: Child,
    screen: BufReader<ChildStdout>,
}

impl<'a> Terminal<'a> {
    /// Opens a shell in the project's folder and on the site's network, for half an hour at most.
    pub fn open(site: &TestNetwork, project: &'a Project) -> Self {
        rehearsal::stop_before("the shell that runs the page");
        // The shell is the first process of a PID namespace, so all the others end when it does.
        let mut shell = (site.network.command("timeout"))
            .args(["--foreground", "--signal=KILL", "30m"])
            .args(["unshare", "--pid", "--mount-proc", "--kill-child"])
            .args(["bash", "-e", "-o", "pipefail"])
            .current_dir(project.root())
            .env_clear()
            .env("HOME", project.root())
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let screen = BufReader::new(shell.stdout.take().unwrap());
        Self {
            project,
            shell,
            screen,
        }
    }

    /// Asserts that every command of the script succeeds, and returns stdout and stderr together.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> String {
        self.project.write("typed.sh", script);
        let keyboard = self.shell.stdin.as_mut().unwrap();
        writeln!(keyboard, ". ./typed.sh </dev/null 2>&1; echo '{PROMPT}'").unwrap();
        let mut output = String::new();
        loop {
            let length = self.screen.read_line(&mut output).unwrap();
            assert!(length > 0, "failed or timed out:\n{script}\n{output}");
            if let Some(output) = output.trim_end().strip_suffix(PROMPT) {
                return output.to_owned();
            }
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        drop(self.shell.stdin.take());
        let _ = self.shell.wait();
    }
}
