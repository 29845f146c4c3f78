//! `nodebake diff`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::report::Reporter;

use super::Printing;
use super::sites::{conclude, print_document};
use crate::job::{self, Each, Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Diff {
    /// Print it as Markdown, for a pull request or a job's summary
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
    /// `false` if `--exit-code` asks for that.
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<bool> {
        let sites = Sites::new(&self.each.each, &self.job.inputs, report);
        let result = self.job.run(&sites)?;
        // The lines tell why a node is invalid afterwards, so they are printed even then.
        let failed = Vec::from_iter(
            sites
                .all
                .iter()
                .filter(|it| it.has_failed())
                .map(|it| it.spec.display().to_string()),
        );
        if self.markdown && !failed.is_empty() {
            writeln!(
                out,
                "**Not everything could be compared; see the errors.** {}\n",
                failed.join(", ")
            )?;
        }
        if !self.printing.json {
            write!(
                out,
                "{}",
                if self.markdown {
                    result.to_markdown()
                } else {
                    result.to_text()
                }
            )?;
        }
        conclude(sites, |clusters| {
            if self.printing.json {
                print_document(out, result.to_json(), clusters, report)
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
