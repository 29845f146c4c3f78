//! The outputs of one run, which are put in place together or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::Serialize;

use super::directory::{self, check_directory};
use super::file::{check_file, create_holding, create_with_mode, rename_new, sync_directory};
use super::scratch::Scratch;
use super::{keys, parent, unfinished};
use crate::digest::{Digest, HashingWriter};
use crate::report::Reporter;

const PUBLIC_MODE: u32 = 0o644;

/// A private directory in the outputs' folder, in which they are made.
pub struct Drafts {
    scratch: Scratch,
    /// The outputs' folder as the user named it, and so empty for the current directory.
    folder: PathBuf,
    force: bool,
}

/// A file or directory that is ready at [`Drafts::path`].
#[derive(Clone)]
pub struct Draft {
    pub output: PathBuf,
    pub holds_secrets: bool,
    /// Whether this is a shared image that backs the nodes' thin images. Its name is unique to
    /// this run.
    pub is_shared: bool,
}

/// One step of publishing, with what is needed to undo it.
enum Move {
    Renamed { from: PathBuf, to: PathBuf },
    Swapped { draft: PathBuf, output: PathBuf },
}

impl Draft {
    pub fn new(output: &Path, holds_secrets: bool) -> Self {
        let output = output.to_owned();
        Self {
            output,
            holds_secrets,
            is_shared: false,
        }
    }
}

impl Drafts {
    /// Makes the private directory beside `output`. Any parent folders that this makes are removed
    /// again unless something is published.
    pub fn beside(output: &Path, force: bool) -> Result<Self> {
        let scratch = Scratch::beside(output)?;
        let dir = scratch.path().join("drafts");
        fs::create_dir(&dir).with_context(|| format!("making {}", dir.display()))?;
        Ok(Self {
            scratch,
            folder: output.with_file_name(""),
            force,
        })
    }

    /// A directory for other files, which are never published.
    pub fn work_dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Returns a random ID that is unique to this run.
    pub fn id(&self) -> String {
        self.scratch.id()
    }

    /// Where to make `output`. It has the output's own name, which a VMDK records.
    pub fn path(&self, output: &Path) -> PathBuf {
        let mut dir = self.work_dir().join("drafts");
        let folder = output.with_file_name("");
        // Drafts get subfolders, as nodes of different clusters may have one name. If making the
        // subfolder fails, making the draft reports that.
        if let Some(below) = folder
            .file_name()
            .filter(|_| folder.parent() == Some(&self.folder))
        {
            dir.push(below);
            let _ = fs::create_dir(&dir);
        }
        dir.join(output.file_name().unwrap_or_default())
    }

    /// The folder that holds the outputs, directly or in subfolders.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Drafts a small file that everyone may read.
    pub fn write(&self, output: &Path, bytes: &[u8]) -> Result<()> {
        create_holding(&self.path(output), bytes, PUBLIC_MODE).with_context(|| writing(output))
    }

    /// Drafts a JSON document that everyone may read, and returns its digest. The text is never held in memory as a
    /// whole.
    pub fn write_json(&self, output: &Path, document: &impl Serialize) -> Result<Digest> {
        let fill = || -> io::Result<Digest> {
            let file = create_with_mode(&self.path(output), PUBLIC_MODE)?;
            let mut writer = BufWriter::new(HashingWriter::new(file));
            serde_json::to_writer_pretty(&mut writer, document)?;
            writeln!(writer)?;
            let (_, digest) = writer.into_inner()?.finish();
            Ok(digest)
        };
        fill().with_context(|| writing(output))
    }

    /// Puts the drafts in place, in order. `companions` are the files that describe them, such as checksums. Old
    /// companions are removed first and new ones placed last, so that even a killed run never leaves an output beside
    /// the wrong companion.
    pub fn publish(
        &self,
        drafts: &[Draft],
        companions: &[PathBuf],
        report: &dyn Reporter,
    ) -> Result<()> {
        report.warnings().check()?;
        for draft in drafts.iter().filter(|draft| draft.holds_secrets) {
            keys::mark_secret(&self.path(&draft.output));
        }
        let mut companions = companions.to_vec();
        let outputs: Vec<_> = drafts.iter().map(|draft| &draft.output).collect();
        for output in outputs.iter().filter(|output| self.path(output).is_dir()) {
            if let Some((file, mark)) = directory::mark(&self.path(output), output)? {
                self.write(&file, mark.as_bytes())?;
                companions.push(file);
            }
        }
        let drafted = companions.iter().filter(|file| self.path(file).exists());
        let all: Vec<_> = outputs.iter().copied().chain(drafted).collect();
        let files = all.par_iter().filter(|output| self.path(output).is_file());
        files.try_for_each(|output| {
            let synced = File::open(self.path(output)).and_then(|file| file.sync_all());
            synced.with_context(|| writing(output))
        })?;
        let _turn = Scratch::exclusive(parent(self.work_dir()), report.cancellation())?;
        for output in outputs {
            if self.path(output).is_dir() {
                check_directory(output, self.force)?
            } else {
                check_file(output, self.force)?
            }
        }
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        for Draft { output, .. } in drafts.iter().filter(|draft| !draft.is_shared) {
            by_folder.entry(parent(output)).or_default().push(&**output);
        }
        let notes = by_folder
            .iter()
            .map(|(folder, outputs)| unfinished::Note::leave(outputs, folder, self.work_dir()));
        let notes = notes.collect::<Result<Vec<_>>>()?;
        let mut moves = Vec::new();
        let placed = self.place(&companions, &all, &mut moves);
        if placed.is_err() {
            moves.iter().rev().for_each(Move::undo);
        }
        let folders: BTreeSet<_> = all.iter().map(|output| parent(output)).collect();
        folders.into_iter().for_each(sync_directory);
        notes
            .into_iter()
            .try_for_each(|note| note.settle(placed.is_ok()))?;
        placed.map(|()| announce_secrets(drafts, report))
    }

    fn place(
        &self,
        companions: &[PathBuf],
        outputs: &[&PathBuf],
        moves: &mut Vec<Move>,
    ) -> Result<()> {
        for old in companions
            .iter()
            .filter(|file| file.symlink_metadata().is_ok())
        {
            check_file(old, true)?;
            let aside = self.work_dir().join(format!("old-{}", moves.len()));
            fs::rename(old, &aside).with_context(|| format!("removing {}", old.display()))?;
            moves.push(Move::Renamed {
                from: old.clone(),
                to: aside,
            });
        }
        for output in outputs {
            moves.push(self.put(output).with_context(|| writing(output))?);
        }
        Ok(())
    }

    /// Renames one draft into place. A link at `output` is replaced, never followed.
    fn put(&self, output: &Path) -> io::Result<Move> {
        let draft = self.path(output);
        fs::create_dir_all(parent(output))?;
        // A plain rename replaces an empty directory, which is allowed, and fails on any other.
        let renamed = if draft.is_dir() {
            fs::rename(&draft, output)
        } else {
            rename_new(&draft, output)
        };
        match renamed.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) if self.force => {
                swap(&draft, output).map(|()| Move::Swapped {
                    draft,
                    output: output.to_owned(),
                })
            }
            _ => renamed.map(|()| Move::Renamed {
                from: draft,
                to: output.to_owned(),
            }),
        }
    }
}

impl Move {
    /// Undoes the move as far as it can. Errors are ignored, as the failure that led here is the
    /// one to report.
    fn undo(&self) {
        let _ = match self {
            Self::Swapped { draft, output } => swap(draft, output),
            // The output's folder is removed too if it is now empty.
            Self::Renamed { from, to } => {
                fs::rename(to, from).and_then(|()| fs::remove_dir(parent(to)))
            }
        };
    }
}

fn swap(draft: &Path, output: &Path) -> io::Result<()> {
    match renameat_with(CWD, draft, CWD, output, RenameFlags::EXCHANGE) {
        // NFS cannot exchange two names atomically. The hard link keeps a file from ever being absent.
        Err(Errno::INVAL | Errno::NOSYS) => {
            let aside = parent(parent(draft)).join("swapped");
            fs::hard_link(output, &aside).or_else(|_| fs::rename(output, &aside))?;
            fs::rename(draft, output).inspect_err(|_| drop(fs::rename(&aside, output)))?;
            fs::rename(aside, draft)
        }
        swapped => Ok(swapped?),
    }
}

fn announce_secrets(drafts: &[Draft], report: &dyn Reporter) {
    let secret = drafts.iter().filter(|draft| draft.holds_secrets);
    let (dirs, files): (Vec<_>, Vec<_>) = secret
        .map(|draft| &draft.output)
        .partition(|output| output.is_dir());
    for name in dirs.iter().map(|dir| dir.display()) {
        report.notice(&format!(
            "{name} holds private keys or tokens; keep it private"
        ));
    }
    match files.as_slice() {
        [] => {}
        [file] => report.notice(&format!(
            "{} holds private keys or tokens, so only you can read it (mode 0600)",
            file.display()
        )),
        many => report.notice(&format!(
            "{} of the outputs hold private keys or tokens, so only you can read them (mode 0600)",
            many.len()
        )),
    }
}

fn writing(output: &Path) -> String {
    format!("writing {}", output.display())
}
