//! `UNFINISHED.txt`, which lists the outputs in a folder while they are being replaced. It stays if the run is killed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file::{create_holding, publish_file};
use super::paths::parent;
use crate::report::{Reporter, Warning};

const FILE: &str = "UNFINISHED.txt";
const HEADING: &str = "nodebake is replacing these outputs, or was stopped while it did. Some may be old and some new. Make them again, with --force.";

/// The note, while this run's outputs are in it.
pub(super) struct Note {
    folder: PathBuf,
    draft: PathBuf,
    earlier: BTreeSet<String>,
    own: BTreeSet<String>,
}

impl Note {
    /// Writes the note. A single output is replaced atomically, and needs no note.
    pub fn leave(outputs: &[&Path], folder: &Path, work_dir: &Path) -> Result<Self> {
        let note = Self {
            folder: folder.to_owned(),
            draft: work_dir.join(FILE),
            earlier: listed(folder),
            own: outputs.iter().map(|output| name(output)).collect(),
        };
        if outputs.len() > 1 {
            fs::create_dir_all(folder)?;
            note.write(&(&note.earlier | &note.own))?;
        }
        Ok(note)
    }

    pub fn settle(self, are_replaced: bool) -> Result<()> {
        if are_replaced {
            self.write(&(&self.earlier - &self.own))
        } else {
            self.write(&self.earlier)
        }
    }

    fn write(&self, names: &BTreeSet<String>) -> Result<()> {
        let path = self.folder.join(FILE);
        if *names == listed(&self.folder) {
            return Ok(());
        }
        if names.is_empty() {
            return Ok(fs::remove_file(path)?);
        }
        let lines = [HEADING]
            .into_iter()
            .chain(names.iter().map(String::as_str));
        let text: String = lines.flat_map(|line| [line, "\n"]).collect();
        create_holding(&self.draft, text.as_bytes(), 0o644)?;
        publish_file(&self.draft, &path, true)
    }
}

fn name(output: &Path) -> String {
    output
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .escape_debug()
        .to_string()
}

fn listed(folder: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
    let names = text
        .strip_prefix(HEADING)
        .unwrap_or_default()
        .lines()
        .skip(1);
    names.map(str::to_owned).collect()
}

/// The note that names `output`, if there is one.
fn note_about(output: &Path) -> Option<PathBuf> {
    let output = std::path::absolute(output).ok()?;
    (listed(parent(&output)).contains(&name(&output))).then(|| parent(&output).join(FILE))
}

/// Reports an earlier run that was interrupted in the folder of these outputs.
pub fn tell(outputs: &[PathBuf], report: &dyn Reporter) {
    let Some(folder) = outputs.first().map(|output| parent(output)) else {
        return;
    };
    let stopped = listed(folder);
    let own = outputs.iter().map(|output| name(output)).collect();
    let note = folder.join(FILE);
    let left = stopped.difference(&own).count();
    if left > 0 {
        let cause = format!(
            "an earlier run was interrupted here, and this run does not replace {left} of the outputs that it left unfinished"
        );
        report.warn(Warning::new(
            note.display(),
            cause,
            "make them again, or remove them and this file",
        ));
    } else if !stopped.is_empty() {
        report.notice(&format!(
            "an earlier run left {} unfinished; pass --force to complete it",
            folder.display()
        ));
    }
}

/// Fails for an output that a killed run may have left beside another run's.
pub fn check(output: &Path) -> Result<()> {
    match note_about(output) {
        Some(note) => anyhow::bail!(
            "{}: the run that was replacing it and the outputs beside it did not finish, as {} says; make them again, with --force",
            output.display(),
            note.display()
        ),
        None => Ok(()),
    }
}
