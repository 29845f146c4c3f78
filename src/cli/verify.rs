//! `nodebake verify`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Printing, print_json};
use crate::error::{did_you_mean, refuse};
use crate::job::{Inputs, OneNode, Project, Verification};
use crate::load::DEFAULT_FILE;
use crate::report::Reporter;
use crate::{publish, verify};

#[derive(clap::Args)]
pub struct Verify {
    /// A disk image or a directory; it is never written
    #[arg(value_name = "IMAGE|DIR", required_unless_present = "list")]
    target: Option<PathBuf>,

    /// List the checks, each with its severity and remedy
    #[arg(long, conflicts_with = "target")]
    list: bool,

    /// Run only the checks that need no spec, even if there is one here
    #[arg(long, conflicts_with_all = ["node", "spec", "inventory"])]
    no_spec: bool,

    #[command(flatten)]
    choice: verify::Choice,

    /// Also write the result to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Follow the image's backing file, as a thin image needs
    #[arg(long)]
    allow_backing_file: bool,

    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    node: OneNode,

    #[command(flatten)]
    inputs: Inputs,
}

impl Verify {
    /// Whether the image passed.
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<bool> {
        let Some(target) = &self.target else {
            return self.list(report, out).map(|()| true);
        };
        let headings = self.choice.headings();
        let names = || headings.iter().map(|check| check.name);
        if let Some(unknown) = self
            .choice
            .skip
            .iter()
            .find(|name| !names().any(|known| known == *name))
        {
            refuse!(
                "there is no check `{unknown}` (`nodebake verify --list` shows them){}",
                did_you_mean(unknown, names())
            );
        }
        if let Some(junit) = self.junit.as_ref().filter(|junit| is_within(junit, target)) {
            refuse!(
                "--junit {} would write to what is being verified; choose another path",
                junit.display()
            );
        }
        let project = self
            .has_spec()
            .then(|| Project::open(&self.inputs, report))
            .transpose()?;
        let expected = project
            .as_ref()
            .map(|project| self.node.name(project).map(|name| (project, name)))
            .transpose()?;
        let verification = Verification {
            target,
            allow_backing_file: self.allow_backing_file,
            expected,
            choice: &self.choice,
        };
        let mut result = verification.run(report)?;
        result.strict = self.inputs.layers.strict;
        if let Some(path) = &self.junit {
            publish::write_file(
                path,
                result.to_junit(&target.to_string_lossy()).as_bytes(),
                0o644,
                true,
            )?;
        }
        let text = if self.printing.json {
            format!("{:#}\n", result.to_json())
        } else {
            result.to_text()
        };
        // The exit status must tell of a fault even if the reader has gone.
        match out.write_all(text.as_bytes()) {
            Err(error) if result.passed() => Err(error.into()),
            _ => Ok(result.passed()),
        }
    }

    fn has_spec(&self) -> bool {
        let layers = &self.inputs.layers;
        let is_named = self.node.node.is_some()
            || layers.spec.is_some()
            || layers.inventory.is_some()
            || !layers.var_files.is_empty();
        !self.no_spec && (is_named || Path::new(DEFAULT_FILE).exists())
    }

    fn list(&self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        if self.printing.json {
            return print_json(out, "checks", self.choice.headings(), report);
        }
        for verify::Heading {
            name,
            severity,
            summary,
            remedy,
            ..
        } in self.choice.headings()
        {
            writeln!(
                out,
                "{name} ({severity})\n    {summary}.\n    Remedy: {remedy}."
            )?;
        }
        Ok(())
    }
}

fn is_within(path: &Path, target: &Path) -> bool {
    let real = publish::parent(path)
        .canonicalize()
        .map(|parent| parent.join(path.file_name().unwrap_or_default()));
    real.is_ok_and(|real| {
        target
            .canonicalize()
            .is_ok_and(|target| real.starts_with(target))
    })
}
