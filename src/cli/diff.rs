//! `nodebake diff`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::diff;
use crate::error::BadInput;
use crate::facts::BaseFacts;
use crate::job::{Inputs, Loaded, OneNode, Project};
use crate::report::Reporter;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").args(["to", "to_spec"]).required(true).multiple(true))]
pub struct Diff {
    /// The change, as --set takes it (repeatable)
    #[arg(long, value_name = "PATH=VALUE")]
    to: Vec<String>,

    /// Another spec to compare with, under the same inventory, var files and --set
    #[arg(long, value_name = "SPEC")]
    to_spec: Option<PathBuf>,

    #[command(flatten)]
    node: OneNode,

    #[command(flatten)]
    inputs: Inputs,
}

impl Diff {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let old = Project::open(&self.inputs, report)?;
        let mut inputs = self.inputs;
        inputs.layers.spec = self.to_spec.or(inputs.layers.spec);
        inputs.layers.set.extend(self.to);
        // Both sides read one state, or every certificate would differ.
        inputs.state.state = Some(old.store.dir().to_owned());
        let new = Project::open(&inputs, report)?;

        let name = self.node.name(&old)?;
        let load = |project| {
            Loaded::new(project, vec![name.clone()], report).map(Loaded::without_artifacts)
        };
        let (loaded, node) = (load(&old)?, new.cluster.node(&name, BaseFacts::NoBase)?);
        let before = loaded.plan_without_base(BaseFacts::NoBase)?;
        let compared = load(&new).and_then(|new| {
            let after = new.plan_without_base(BaseFacts::NoBase)?;
            before
                .iter()
                .zip(&after)
                .try_fold(false, |_, (old, new)| diff::write(old, new, out))
        });
        match (&compared, before.first()) {
            (Ok(false), _) => report.notice(&format!("nothing changes on {name}")),
            (Err(error), Some(old)) if error.is::<BadInput>() => {
                diff::write_faults(&old.node, &node, error, out)?
            }
            _ => {}
        }
        compared.map(drop)
    }
}
