//! `nodebake inspect`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::report::Reporter;
use nodebake_disk as disk;

use super::printing::{Printing, print_json};
use crate::check::inspect::Inspection;
use crate::job::ReadOptions;

#[derive(clap::Args)]
pub struct Inspect {
    /// The disk image to inspect; it is never modified
    image: PathBuf,

    /// How many of each log's last lines to show
    #[arg(long, value_name = "N", default_value_t = 12)]
    lines: u16,

    /// Allow reading the image's backing file, which a thin image has
    #[arg(long)]
    allow_backing_file: bool,

    #[command(flatten)]
    reading: ReadOptions,

    #[command(flatten)]
    printing: Printing,
}

impl Inspect {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let image = disk::Base::examine(&self.image, self.allow_backing_file, report)?;
        let inspection = disk::read(&image, self.reading.or(None), report, |engine| {
            let facts = engine.facts()?;
            engine.with_files(|fs| Inspection::of(fs, &facts, self.lines.into(), report))?
        })?;
        if self.printing.json {
            print_json(out, "image", inspection, report)
        } else {
            Ok(out.write_all(inspection.to_text().as_bytes())?)
        }
    }
}
