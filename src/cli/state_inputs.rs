//! What the commands that only touch the state take.

use anyhow::Result;

use crate::job::{Inputs, Project};
use crate::load::Layers;
use crate::report::Reporter;
use crate::state::StateOptions;

#[derive(clap::Args)]
pub struct StateInputs {
    #[command(flatten)]
    layers: Layers,

    #[command(flatten)]
    state: StateOptions,
}

impl StateInputs {
    pub fn open(&self, report: &dyn Reporter) -> Result<Project> {
        let inputs = Inputs {
            layers: self.layers.clone(),
            state: self.state.clone(),
            ..Inputs::default()
        };
        let project = Project::open(&inputs, report)?;
        project.check_state().map(|()| project)
    }
}
