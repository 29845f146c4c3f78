//! `nodebake outdated`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use nodebake_core::report::Reporter;
use tabwriter::TabWriter;

use super::clusters::print_each;
use super::printing::{Printing, print_json};
use crate::job::{self, Checked, Clusters, Each, Inputs, Status};

#[derive(clap::Args)]
pub struct Outdated {
    /// Exit with status 1 if anything is outdated
    #[arg(long)]
    exit_code: bool,

    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    each: Each,

    #[command(flatten)]
    inputs: Inputs,
}

impl Outdated {
    /// Returns `false` if something is outdated, and the exit status is to say so.
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<bool> {
        let clusters = Clusters::new(&self.each.each, &self.inputs, report);
        let mut has_outdated = false;
        print_each(&clusters, self.printing.json, out, |cluster, out| {
            let report = cluster.report();
            let checked = job::outdated(&cluster.inputs, report)?;
            has_outdated |= checked.iter().any(is_outdated);
            let printed = if self.printing.json {
                print_json(out, "checked", &checked, report)
            } else {
                print_table(&checked, report, out)
            };
            check_all_answered(&checked)?;
            match printed {
                // The exit status must tell the result even if stdout is a closed pipe.
                Err(error) if is_closed_pipe(&error) => Ok(()),
                printed => printed,
            }
        })?;
        Ok(!(self.exit_code && has_outdated))
    }
}

fn is_outdated(checked: &Checked) -> bool {
    matches!(checked.status, Status::Outdated { .. })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn print_table(all: &[Checked], report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
    let mut table = TabWriter::new(out);
    if all.iter().any(is_outdated) {
        writeln!(table, "NAME\tCURRENT\tLATEST\tTO GET IT")?;
    }
    for checked in all {
        let Checked { name, current, .. } = checked;
        match &checked.status {
            Status::Outdated { latest, remedy } => {
                writeln!(
                    table,
                    "{name}\t{}\t{}\t{remedy}",
                    short(current),
                    short(latest)
                )?;
            }
            Status::Skipped { reason } => {
                report.notice(&format!("{name} {current} is not checked: {reason}"));
            }
            Status::Current | Status::Failed { .. } => {}
        }
    }
    let current = (all.iter()).filter(|checked| matches!(checked.status, Status::Current));
    report.notice(&format!(
        "{} of {} are up to date",
        current.count(),
        all.len()
    ));
    Ok(table.flush()?)
}

/// Cuts a digest to its first twelve digits.
fn short(version: &str) -> String {
    match version.split_once(':') {
        Some((algorithm, hex)) => format!("{algorithm}:{hex:.12}"),
        None => version.to_owned(),
    }
}

/// A server that gave no answer must not pass for one that has nothing newer.
fn check_all_answered(all: &[Checked]) -> Result<()> {
    let failures = all.iter().filter_map(|checked| match &checked.status {
        Status::Failed { reason } => Some(format!("\n  {}: {reason}", checked.name)),
        _ => None,
    });
    let failures: String = failures.collect();
    ensure!(failures.is_empty(), "these could not be checked:{failures}");
    Ok(())
}
