//! `nodebake init`.

use std::path::PathBuf;

use anyhow::Result;

use crate::load::DEFAULT_FILE;
use crate::publish;
use crate::report::Reporter;

#[derive(clap::Args)]
pub struct Init {
    /// Where to write it
    #[arg(short = 'f', long, value_name = "SPEC", default_value = DEFAULT_FILE)]
    file: PathBuf,

    /// Replace an existing spec
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self, report: &dyn Reporter) -> Result<()> {
        publish::write_file(
            &self.file,
            include_bytes!("starter.yaml"),
            0o644,
            self.force,
        )?;
        report.notice(&format!(
            "wrote {}; edit it, then run `nodebake plan`",
            self.file.display()
        ));
        Ok(())
    }
}
