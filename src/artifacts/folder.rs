//! A set of programs: the spec's `binaries`, or a downloaded release.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::program::Program;
use super::{file_name, files_in, unreadable};
use crate::error::bad_input;
use crate::node::Node;
use crate::plan::HostFile;

/// Programs with their file names, in order of name.
pub type Programs = Vec<(String, HostFile)>;

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// Where the spec names it, or the URL that it came from.
    pub place: String,
    programs: BTreeMap<String, Program>,
}

impl Folder {
    pub fn read(path: PathBuf, place: String) -> Result<Self> {
        let files = files_in(&path).map_err(|error| unreadable(&place, &path, &error))?;
        let mut programs = BTreeMap::new();
        for file in files {
            let program =
                Program::read(&file).map_err(|error| unreadable(&place, &file, &error))?;
            programs.insert(file_name(&file), program);
        }
        Ok(Self {
            path,
            place,
            programs,
        })
    }

    /// A release that is one bare program.
    pub fn of_one(name: &str, path: &Path, place: String) -> Result<Self> {
        Ok(Self {
            programs: [(name.to_owned(), Program::read(path)?)].into(),
            path: path.to_owned(),
            place,
        })
    }

    pub fn get(&self, node: &Node, name: &str) -> Result<Option<HostFile>> {
        let program = self.programs.get(name);
        program.map(|program| self.fit(program, node)).transpose()
    }

    pub fn all(&self, node: &Node, is_wanted: impl Fn(&str) -> bool) -> Result<Programs> {
        self.programs
            .iter()
            .filter(|(name, program)| program.is_program() && is_wanted(name))
            .map(|(name, program)| Ok((name.clone(), self.fit(program, node)?)))
            .collect()
    }

    fn fit(&self, program: &Program, node: &Node) -> Result<HostFile> {
        program
            .for_platform(node.spec.os, node.arch)
            .map_err(|cause| bad_input!("{}: {cause}", self.place))
    }
}
