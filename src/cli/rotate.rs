//! `nodebake certs rotate-ca`.

use anyhow::Result;

use crate::job::Project;
use crate::report::Reporter;
use crate::state::{Keys, Needs, Phase, Renewal, State};

#[derive(clap::Args)]
pub struct Rotate {
    /// Replace only these keys; it counts in the first phase [default: both]
    #[arg(long, value_enum, value_name = "KEYS")]
    only: Option<Keys>,

    /// Go to the next phase although the state has not seen this one made for every node
    #[arg(long)]
    force: bool,
}

impl Rotate {
    pub fn run(&self, project: &Project, needs: &Needs, report: &dyn Reporter) -> Result<State> {
        project.store.read_existing()?;
        let mut change = project.store.change(report)?;
        let phase = (change.state).rotate(&project.cluster.spec, self.only, self.force)?;
        needs.fill(&mut change.state, Renewal::None, report)?;
        let state = change.commit()?;
        report.notice(next_steps(phase));
        Ok(state)
    }
}

pub fn next_steps(phase: Phase) -> &'static str {
    match phase {
        Phase::Trust => {
            "rotation, phase 1 of 3: the new keys are trusted, and the old ones still sign. Update every node, restart the pods that use the API, and hand out a new `nodebake kubeconfig`. Then run `nodebake certs rotate-ca` again"
        }
        Phase::Sign => {
            "rotation, phase 2 of 3: the new keys sign, and the old ones are still trusted. Update every node, hand out a new `nodebake kubeconfig`, and make again any service-account token that is kept in a Secret or outside the cluster. Then run `nodebake certs rotate-ca` again"
        }
        Phase::Retire => {
            "rotation, phase 3 of 3: the old keys are gone. Update every node; what the old keys signed is then refused"
        }
    }
}
