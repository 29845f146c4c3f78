//! These clients use a cluster while a test works on it.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::fleet::{CONTROL_PLANE, Fleet, address};
use crate::support::{Outcome, Run};

/// Twice a second, this client runs its commands in turn until one succeeds, as if behind a
/// balancer.
struct Client {
    /// The last command's outcome in each round.
    rounds: Arc<Mutex<Vec<Outcome>>>,
    is_done: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Client {
    fn start(mut commands: Vec<Command>) -> Self {
        let rounds = Arc::<Mutex<Vec<_>>>::default();
        let is_done = Arc::<AtomicBool>::default();
        let kept = Arc::clone(&rounds);
        let done = Arc::clone(&is_done);
        let thread = thread::spawn(move || {
            while !done.load(Ordering::SeqCst) {
                for left in (0..commands.len()).rev() {
                    let outcome = commands[0].outcome();
                    if outcome.code == Some(0) || left == 0 {
                        kept.lock().unwrap().push(outcome);
                        break;
                    }
                    commands.rotate_left(1);
                }
                thread::sleep(Duration::from_millis(500));
            }
        });
        Self {
            rounds,
            is_done,
            thread: Some(thread),
        }
    }

    fn stop(&mut self) {
        self.is_done.store(true, Ordering::SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }

    fn answers(&self) -> Vec<String> {
        let rounds = self.rounds.lock().unwrap();
        let good = rounds.iter().filter(|outcome| outcome.code == Some(0));
        good.map(|outcome| outcome.stdout.clone()).collect()
    }

    /// Returns once the cluster has answered a few more times.
    #[track_caller]
    fn await_answers(&self) {
        let wanted = self.answers().len() + 3;
        let deadline = Instant::now() + Duration::from_secs(300);
        while self.answers().len() < wanted {
            let last = self.rounds.lock().unwrap().last().map(Outcome::to_string);
            assert!(Instant::now() < deadline, "no answer: {last:?}");
            thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A client that makes ConfigMaps, and knows which of them the API acknowledged.
pub struct Writer {
    client: Client,
}

impl Writer {
    pub fn start(fleet: &Fleet) -> Self {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "written-"}});
        fleet.project.write("written.json", object.to_string());
        let command = |node| {
            let mut command = fleet.api.command();
            command.arg(format!("--server=https://{}:6443", address(node)));
            command.args(["--request-timeout=3s", "create", "--filename=written.json"]);
            command.arg("--raw=/api/v1/namespaces/default/configmaps");
            command
        };
        let client = Client::start(CONTROL_PLANE.map(command).into());
        let writer = Self { client };
        writer.await_writes();
        writer
    }

    #[track_caller]
    pub fn await_writes(&self) {
        self.client.await_answers();
    }

    pub fn acknowledged(&self) -> usize {
        self.client.answers().len()
    }

    pub fn stop(&mut self) {
        self.client.stop();
    }

    /// Asserts that each node has every acknowledged write. A node's API server reads only from the
    /// etcd member on that node.
    #[track_caller]
    pub fn check(&mut self, fleet: &Fleet, nodes: &[&str]) {
        self.stop();
        let name = |answer: &String| {
            let object: Value = serde_json::from_str(answer).unwrap();
            format!("configmap/{}", object["metadata"]["name"].as_str().unwrap())
        };
        let written: Vec<_> = self.client.answers().iter().map(name).collect();
        for node in nodes {
            let server = format!("--server=https://{}:6443", address(node));
            let list = format!("{server} get configmaps --output=name");
            let stored = fleet.api.wait(&format!("{node} lists"), &list, |_| true);
            let lost: Vec<_> = written
                .iter()
                .filter(|object| !stored.lines().any(|line| line == *object))
                .collect();
            assert_eq!(lost, Vec::<&String>::new(), "on {node}");
        }
        let rounds = self.client.rounds.lock().unwrap().len();
        println!(
            "{} of {rounds} writes acknowledged, none lost",
            written.len()
        );
    }
}

/// A client that fetches a page from a Service's node port.
pub struct Visitor {
    client: Client,
}

impl Visitor {
    pub fn start(fleet: &Fleet, nodes: &[&str], port: u16) -> Self {
        let command = |node: &&str| {
            let mut command = fleet.site.network.command("curl");
            command.args(["--silent", "--fail", "--noproxy", "*", "--max-time", "5"]);
            command.arg(format!("http://{}:{port}/", address(node)));
            command
        };
        let client = Client::start(nodes.iter().map(command).collect());
        client.await_answers();
        client.rounds.lock().unwrap().clear();
        Self { client }
    }

    #[track_caller]
    pub fn check(mut self) {
        self.client.await_answers();
        self.client.stop();
        let rounds = self.client.rounds.lock().unwrap().len();
        assert_eq!(
            self.client.answers().len(),
            rounds,
            "visits that were answered"
        );
        println!("all {rounds} visits answered");
    }
}
