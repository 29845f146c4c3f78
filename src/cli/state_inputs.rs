//! The options of the commands that work only on the state.

use anyhow::Result;
use nodebake_core::report::Reporter;

use crate::job::{Inputs, Project};
use crate::node::state::StateOptions;
use crate::spec::load::{Layers, Secrets};

#[derive(clap::Args)]
pub struct StateInputs {
    #[command(flatten)]
    layers: Layers,

    #[command(flatten)]
    state: StateOptions,
}

impl StateInputs {
    pub fn inputs(&self) -> Inputs {
        Inputs {
            layers: self.layers.clone(),
            state: self.state.clone(),
            ..Inputs::default()
        }
    }

    pub fn open(&self, report: &dyn Reporter) -> Result<Project> {
        open(&self.inputs(), report)
    }
}

pub fn open(inputs: &Inputs, report: &dyn Reporter) -> Result<Project> {
    let project = Project::open(inputs, Secrets::Named, report)?;
    project.check_state().map(|()| project)
}
