//! `nodebake fetch`.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::Printing;
use super::console::Console;
use super::sites::print_document;
use crate::fetch::{Downloads, NeededDownload};
use crate::job;

#[derive(clap::Args)]
pub struct Fetch {
    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    each: job::Each,

    #[command(flatten)]
    job: job::Fetch,
}

impl Fetch {
    pub fn run(self, console: &Console, out: &mut dyn Write) -> Result<()> {
        let sites = job::Sites::new(&self.each.each, &self.job.inputs, console);
        let downloads = console.cancellable(|| self.job.run(&sites))?;
        super::sites::conclude(sites, |failed| self.print(&downloads, failed, console, out))
    }

    fn print(
        &self,
        downloads: &Downloads,
        failed: Value,
        console: &Console,
        out: &mut dyn Write,
    ) -> Result<()> {
        if !self.printing.json {
            for (needed, fetched) in downloads {
                writeln!(out, "{}  {needed}", fetched.digest)?;
            }
            return Ok(());
        }
        let artifacts = downloads.iter().flat_map(|(needed, fetched)| match needed {
            NeededDownload::File(file) => vec![json!({"kind": "file", "name": file.name, "digest": fetched.digest})],
            NeededDownload::Addon(remote) => vec![json!({"kind": "addon", "name": remote.name, "digest": fetched.digest})],
            NeededDownload::Image(pull) => vec![json!({
                "kind": "image", "name": pull.name, "platform": pull.platform(), "digest": fetched.digest,
            })],
            NeededDownload::Packages(set) => Vec::from_iter(set.files.iter().map(|it| json!({
                "kind": "package", "name": it.name, "version": it.version, "digest": it.digest,
            }))),
        });
        print_document(
            out,
            json!({"version": 1, "artifacts": Vec::from_iter(artifacts)}),
            failed,
            console,
        )
    }
}
