//! Holds a job against what the state remembers of the cluster, and adds to that what was made.

use anyhow::Result;

use super::Project;
use crate::node::Node;
use crate::report::{Reporter, Warning};
use crate::state::State;

impl Project {
    /// Every command that uses the state's keys calls this first.
    pub fn check_state(&self) -> Result<()> {
        match self.cluster.is_static() {
            true => self.store.check_cluster(),
            false => Ok(()),
        }
    }

    /// What a running cluster could not follow, unless the user has accepted it.
    pub fn conflicts(&self, state: &State, nodes: &[Node]) -> Vec<Warning> {
        match self.store.accepts_changes() {
            true => Vec::new(),
            false => state.cluster.conflicts(&self.cluster, nodes),
        }
    }

    pub fn tell_of_conflicts(&self, state: &State, nodes: &[Node], report: &dyn Reporter) {
        let conflicts = self.conflicts(state, nodes);
        conflicts.iter().for_each(|it| report.warn(it.clone()));
        if !conflicts.is_empty() {
            return;
        }
        for name in state.cluster.departed(&self.cluster) {
            report.notice(&format!(
                "{name} has left the spec, but etcd counts it until you run `nodebake-etcd remove {name}` on another control-plane node"
            ));
        }
    }

    /// Notes that `nodes` were made from `stored`. The outputs are good without the note, so a
    /// state that cannot be written is no failure.
    pub fn remember(&self, stored: &State, nodes: &[Node], report: &dyn Reporter) {
        let phase = stored.rotation.as_ref().map(|it| it.phase);
        let is_made = |name: &String| nodes.iter().any(|node| node.name == name);
        // A change that was reported is not taken up, so that it is reported again.
        let memory = |state: &State| match self.conflicts(state, nodes).is_empty() {
            true => state.cluster.after(&self.cluster, nodes),
            false => state.cluster.clone(),
        };
        let ends_a_wait = (stored.rotation.iter()).any(|it| it.waiting.iter().any(is_made));
        let is_news = ends_a_wait || memory(stored) != stored.cluster;
        if !is_news || !self.cluster.is_static() || self.store.is_read_only() {
            return;
        }
        let write = || -> Result<State> {
            let mut change = self.store.change(report)?;
            let state = &mut change.state;
            state.cluster = memory(state);
            for rotation in (state.rotation.iter_mut()).filter(|it| Some(it.phase) == phase) {
                rotation.waiting.retain(|name| !is_made(name));
            }
            change.commit()
        };
        if let Err(error) = write() {
            report.notice(&format!("the state will not remember this run: {error:#}"));
        }
    }
}
