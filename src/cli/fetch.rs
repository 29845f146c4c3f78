//! `nodebake fetch`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::console::Console;
use super::{Printing, print_json};
use crate::facts::BaseFacts;
use crate::fetch::{Downloads, Mode, NeededDownload};
use crate::job::{Inputs, Loaded, Project};
use crate::report::Reporter;

#[derive(clap::Args)]
pub struct Fetch {
    #[command(flatten)]
    printing: Printing,

    /// The node [default: every node]
    #[arg(short, long, value_name = "NAME")]
    node: Option<String>,

    /// Also write it all into one bundle, a tar file for --bundle to read
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace an existing bundle
    #[arg(long, requires = "output")]
    force: bool,

    /// Look up every tag and checksum again, and drop what no node needs from nodebake.lock
    #[arg(long, conflicts_with_all = ["node", "tags", "skip_tags", "locked", "offline", "bundle"])]
    update: bool,

    #[command(flatten)]
    inputs: Inputs,
}

impl Fetch {
    pub fn run(self, console: &Console, out: &mut dyn Write) -> Result<()> {
        let downloads = console.cancellable(|| self.fetch(console))?;
        if !self.printing.json {
            for (needed, fetched) in &downloads {
                writeln!(out, "{}  {needed}", fetched.digest)?;
            }
            return Ok(());
        }
        let artifacts = downloads.iter().map(|(needed, fetched)| match needed {
            NeededDownload::File(file) => json!({"kind": "file", "name": file.name, "digest": fetched.digest}),
            NeededDownload::Image(pull) => json!({
                "kind": "image", "name": pull.name, "platform": pull.platform(), "digest": fetched.digest,
            }),
        });
        print_json(out, "artifacts", Vec::from_iter(artifacts))
    }

    fn fetch(&self, report: &dyn Reporter) -> Result<Downloads> {
        let project = Project::open(&self.inputs, report)?;
        if let Some(path) = &self.output {
            crate::publish::check_file(path, self.force)?;
        }
        let loaded = Loaded::new(&project, project.one_or_all(self.node.as_deref()), report)?;
        let mut needed = loaded.needed_downloads(&loaded.plan_without_base(BaseFacts::NoBase)?)?;
        needed.extend(project.cluster.spec.base.as_ref().map(NeededDownload::base));
        if needed.is_empty() {
            report.notice("there is nothing to download; artifacts.download lists what to fetch beside local artifacts");
        }
        let fetcher = project.fetcher(report);
        let downloads = fetcher.get(
            &needed,
            if self.update {
                Mode::Update
            } else {
                Mode::Check
            },
        )?;
        if let Some(path) = &self.output {
            fetcher.write_bundle(&downloads, path, self.force)?;
        }
        Ok(downloads)
    }
}
