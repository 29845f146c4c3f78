//! `nodebake init`.

use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::publish;
use nodebake_core::report::Reporter;

use crate::spec::load::DEFAULT_FILE;

#[derive(clap::Args)]
pub struct Init {
    /// Where to write it
    #[arg(short = 'f', long, value_name = "SPEC", default_value = DEFAULT_FILE)]
    file: PathBuf,

    /// `kubeadm` gives a spec for one generic image, as Cluster API takes
    #[arg(long, value_name = "KIND", default_value = "static", value_parser = ["static", "kubeadm"])]
    bootstrap: String,

    /// Replace an existing spec
    #[arg(long)]
    force: bool,
}

impl Init {
    pub fn run(self, report: &dyn Reporter) -> Result<()> {
        let starter = match self.bootstrap.as_str() {
            "kubeadm" => include_str!("starter-kubeadm.yaml"),
            _ => include_str!("starter.yaml"),
        };
        publish::write_file(&self.file, starter.as_bytes(), 0o644, self.force)?;
        report.notice(&format!(
            "wrote {}; edit it, then run `nodebake plan`",
            self.file.display()
        ));
        Ok(())
    }
}
