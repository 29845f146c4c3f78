//! A set of programs: the spec's `binaries`, or a downloaded release.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::error::bad_input;
use nodebake_core::plan::HostFile;

use super::program::Program;
use crate::node::Node;
use crate::node::inputs::host::{file_name, files_in, unreadable};

pub struct Folder {
    pub path: PathBuf,
    /// Where the spec names it, or the URL that it came from.
    pub place: String,
    pub programs: BTreeMap<String, Program>,
}

impl Folder {
    pub fn read(path: &Path, place: String) -> Result<Self> {
        let files = files_in(path, &place)?.into_iter();
        Self::of(files.map(|file| (file_name(&file), file)), path, place)
    }

    /// `files` are the programs' names and paths.
    pub fn of(
        files: impl IntoIterator<Item = (String, PathBuf)>,
        path: &Path,
        place: String,
    ) -> Result<Self> {
        let read = |(name, file): (String, PathBuf)| match Program::read(&file) {
            Ok(program) => Ok((name, program)),
            Err(error) => Err(unreadable(&place, &file, &error)),
        };
        Ok(Self {
            programs: files.into_iter().map(read).collect::<Result<_>>()?,
            path: path.to_owned(),
            place,
        })
    }

    /// The chosen files with their names, each of which must be able to run on the node.
    pub fn pick(
        &self,
        node: &Node,
        is_chosen: impl Fn(&str, &Program) -> bool,
    ) -> Result<Vec<(&str, HostFile)>> {
        let chosen = self
            .programs
            .iter()
            .filter(|(name, program)| is_chosen(name, program));
        chosen
            .map(|(name, program)| Ok((&**name, program.for_node(node)?)))
            .collect::<Result<_, String>>()
            .map_err(|cause| bad_input!("{}: {cause}", self.place))
    }
}
