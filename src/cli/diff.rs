//! `nodebake diff`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::report::Reporter;

use super::clusters::{conclude, print_document};
use super::printing::Printing;
use crate::job::{self, Clusters, Each, Outcome};

#[derive(clap::Args)]
#[group(skip)]
pub struct Diff {
    /// Print the differences as Markdown, for a pull request or a job's summary
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Exit with status 1 if anything differs
    #[arg(long)]
    exit_code: bool,

    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    each: Each,

    #[command(flatten)]
    job: job::Diff,
}

impl Diff {
    /// Returns `false` if something differs and `--exit-code` is given.
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<bool> {
        let clusters = Clusters::new(&self.each.each, &self.job.inputs, report);
        let Outcome {
            done: result,
            failed,
        } = self.job.run(&clusters)?;
        if self.markdown && !failed.is_empty() {
            let specs: Vec<_> = (clusters.all.iter())
                .filter(|cluster| failed.contains(cluster))
                .filter_map(|cluster| Some(cluster.spec()?.display().to_string()))
                .collect();
            writeln!(
                out,
                "**Not everything could be compared; see the errors.** {}\n",
                specs.join(", ")
            )?;
        }
        // The lines tell why a node is invalid afterwards, so they are printed even after a failure.
        if !self.printing.json {
            let text = if self.markdown {
                result.to_markdown()
            } else {
                result.to_text()
            };
            write!(out, "{text}")?;
        }
        conclude(&clusters, failed, |outcomes| {
            if self.printing.json {
                print_document(out, result.to_json(), outcomes, report)
            } else {
                Ok(())
            }
        })?;
        if !result.has_differences() {
            report.notice(result.no_difference());
        }
        Ok(!self.exit_code || !result.has_differences())
    }
}
