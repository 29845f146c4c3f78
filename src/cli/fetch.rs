//! `nodebake fetch`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::report::Reporter;
use serde_json::{Value, json};

use super::clusters::{conclude, print_document};
use super::console::Console;
use super::printing::Printing;
use crate::fetch::NeededDownload;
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
        let clusters = job::Clusters::new(&self.each.each, &self.job.inputs, console);
        let job::Outcome { done, failed } = console.cancellable(|| self.job.run(&clusters))?;
        conclude(&clusters, failed, |outcomes| {
            self.print(&done, outcomes, console, out)
        })
    }

    fn print(
        &self,
        job::FetchResult { downloads, changes }: &job::FetchResult,
        outcomes: Value,
        console: &Console,
        out: &mut dyn Write,
    ) -> Result<()> {
        for (lock, changes) in changes {
            let lines: String = changes
                .iter()
                .map(|change| format!("\n  {change}"))
                .collect();
            let lock = lock.display();
            console.notice(&if lines.is_empty() {
                format!("nothing changed in {lock}")
            } else {
                format!("these changed in {lock}:{lines}")
            });
        }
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
            NeededDownload::Packages(set) => set.files.iter().map(|file| json!({
                "kind": "package", "name": file.name, "version": file.version, "digest": file.digest,
            })).collect(),
        });
        let updated = changes
            .iter()
            .map(|(lock, changes)| json!({"lock": lock.to_string_lossy(), "changes": changes}));
        let document = json!({
            "version": 1,
            "artifacts": artifacts.collect::<Vec<_>>(),
            "updated": updated.collect::<Vec<_>>(),
        });
        print_document(out, document, outcomes, console)
    }
}
