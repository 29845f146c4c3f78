//! `nodebake try`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::report::Reporter;

use crate::check::trial::{self, TrialOptions};
use crate::job::{Inputs, Project, Selection};
use crate::spec::load::Secrets;

#[derive(clap::Args)]
pub struct Try {
    /// The baked images, which are booted together and never modified; with --all, the folder that holds them
    #[arg(value_name = "IMAGE", required = true)]
    images: Vec<PathBuf>,

    /// Boot every Linux node of the spec, from the images that `bake --all` wrote
    #[arg(long, help_heading = "Nodes")]
    all: bool,

    /// With --all, only the nodes whose names match; separate globs with commas, and start a glob with ! to exclude
    #[arg(
        long,
        value_name = "PATTERN",
        value_delimiter = ',',
        requires = "all",
        help_heading = "Nodes"
    )]
    limit: Vec<String>,

    #[command(flatten)]
    options: TrialOptions,

    #[command(flatten)]
    inputs: Inputs,
}

impl Try {
    /// Whether the images passed.
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<bool> {
        let images = match (self.all, &self.images[..]) {
            (false, _) => self.images.clone(),
            (true, [folder]) if folder.is_dir() => {
                let selection = Selection {
                    all: true,
                    limit: self.limit,
                    ..Selection::default()
                };
                selection.linux_images(
                    &Project::open(&self.inputs, Secrets::NotNeeded, report)?,
                    folder,
                    report,
                )?
            }
            (true, _) => refuse!("with --all, name the one folder that holds the images"),
        };
        trial::run(&images, &self.options, out, report)
    }
}
