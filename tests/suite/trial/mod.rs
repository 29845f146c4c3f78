//! These tests run `nodebake try`, always as an ordinary user in a network with no route out.

pub mod booted;
mod refusals;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::boot::api::Api;
use crate::boot::site::TestNetwork;
use crate::packer::harness::path_with;
use crate::support::{Outcome, Project, Run, rehearsal};

/// A finished run of `nodebake try`. Dropping it kills the machines that `--keep` left running.
pub struct Trial<'a> {
    pub outcome: Outcome,
    project: &'a Project,
    site: TestNetwork,
}

/// Gives the project to the user nobody, and returns the command `nodebake try WORDS --logs logs` for that user.
pub fn command(site: &TestNetwork, project: &Project, words: &str) -> Command {
    let _ = fs::remove_dir_all(project.path("logs"));
    if !project.path("nodebake").exists() {
        fs::copy(env!("CARGO_BIN_EXE_nodebake"), project.path("nodebake")).unwrap();
    }
    Command::new("chown")
        .args(["-R", "nobody"])
        .arg(project.root())
        .succeeds();
    let mut command = site.network.command("setpriv");
    command.args(
        "--reuid=nobody --regid=nogroup --clear-groups ./nodebake try --logs logs".split(' '),
    );
    command.args(words.split(' ')).current_dir(project.root());
    command.env("HOME", project.root());
    command
}

/// Runs `nodebake try` with a qemu that only says that it was started, by when all the inputs are accepted.
fn rehearse(site: &TestNetwork, project: &Project, words: &str) {
    const STARTED: &str = "the stand-in for qemu was started";
    let script = format!("#!/bin/sh\necho '{STARTED}' >&2\nexit 1\n");
    let qemu = project.write("stand-in/qemu-system-x86_64", script);
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let outcome = command(site, project, words)
        .env("PATH", path_with(qemu.parent().unwrap()))
        .outcome();
    assert!(outcome.to_string().contains(STARTED), "{outcome}");
    rehearsal::stop_before("the boot");
}

impl<'a> Trial<'a> {
    pub fn run(project: &'a Project, words: &str) -> Self {
        let site = TestNetwork::create();
        if rehearsal::is_on() {
            rehearse(&site, project, words);
        }
        let outcome = command(&site, project, words).outcome();
        println!("try {words}\n{}", outcome.stdout);
        Self {
            outcome,
            project,
            site,
        }
    }

    /// Asserts that the trial passes, and that its output names these stages.
    #[track_caller]
    pub fn passes(project: &'a Project, words: &str, stages: &[&str]) -> Self {
        let trial = Self::run(project, words);
        assert_eq!(trial.outcome.code, Some(0), "{}", trial.outcome);
        crate::cli::assert_has(&trial.outcome.stdout, stages);
        trial
    }

    fn line(&self, start: &str) -> Option<&str> {
        self.outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix(start))
    }

    /// Returns the API of the cluster that `--keep` left running.
    pub fn api(&self) -> Api<'_> {
        let config = self.project.read(self.line("kubeconfig: ").unwrap());
        let mut api = Api::with_kubeconfig(&self.site, self.project, "1.34", &config);
        api.patience = std::time::Duration::from_secs(900);
        api
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        for id in self
            .line("to stop: kill ")
            .iter()
            .flat_map(|ids| ids.split(' '))
        {
            let _ = kill_process(Pid::from_raw(id.parse().unwrap()).unwrap(), Signal::KILL);
        }
    }
}

/// Makes `seed.iso` of these files, for `--attach`.
pub fn seed(project: &Project, label: &str, files: &[(&str, String)]) {
    let _ = fs::remove_dir_all(project.path("seed"));
    for (name, text) in files {
        project.write(&format!("seed/{name}"), text);
    }
    let mut iso = Command::new("genisoimage");
    iso.args([
        "-volid", label, "-joliet", "-rock", "-o", "seed.iso", "seed",
    ]);
    iso.current_dir(project.root()).succeeds();
}
