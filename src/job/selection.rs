//! Which nodes a command works on.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use globset::Glob;

use super::{Loaded, Project};
use crate::error::{bad_input, refuse};
use crate::facts::BaseFacts;
use crate::report::Reporter;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct OneNode {
    /// The node; it may be left out when the spec has only one
    #[arg(short, long, value_name = "NAME", help_heading = "Nodes")]
    pub node: Option<String>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Nodes")]
pub struct Selection {
    #[command(flatten)]
    pub one: OneNode,

    /// Every node, each named after itself in the output folder
    #[arg(long, conflicts_with = "node")]
    pub all: bool,

    /// With --all, only the nodes whose names match; commas join globs, and a leading ! excludes
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    #[arg(requires = "all", conflicts_with = "node")]
    pub limit: Vec<String>,

    /// With --all, only every Nth node, starting from the Ith; I counts from 1
    #[arg(long, value_name = "I/N", requires = "all", conflicts_with = "node")]
    pub shard: Option<Shard>,
}

#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .and_then(|(index, count)| {
                Some(Self {
                    index: index.parse().ok()?,
                    count: count.parse().ok()?,
                })
            })
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("expected I/N with I from 1 to N, such as 2/3")
    }
}

impl OneNode {
    pub fn name(&self, project: &Project) -> Result<String> {
        match (&self.node, project.names().as_slice()) {
            (Some(name), _) | (None, [name]) => Ok(name.clone()),
            (None, names) => {
                let some = names.iter().take(8).cloned().collect::<Vec<_>>().join(", ");
                refuse!(
                    "the spec has {} nodes; choose one with --node, such as {some}",
                    names.len()
                )
            }
        }
    }
}

impl Selection {
    /// The selected nodes, each of which is known to plan without a base.
    pub(super) fn load<'a>(
        &self,
        project: &'a Project,
        base: BaseFacts<'a>,
        report: &'a dyn Reporter,
    ) -> Result<Loaded<'a>> {
        let loaded = Loaded::new(project, self.names(project)?, report)?;
        loaded.plan_without_base(base)?;
        project.check_state()?;
        Ok(loaded)
    }

    /// In order of name. A shard may be empty.
    pub(super) fn names(&self, project: &Project) -> Result<Vec<String>> {
        if !self.all {
            return Ok(vec![self.one.name(project)?]);
        }
        let names = self.limited(project.names())?;
        Ok(match self.shard {
            Some(Shard { index, count }) => {
                names.into_iter().skip(index - 1).step_by(count).collect()
            }
            None => names,
        })
    }

    fn limited(&self, mut names: Vec<String>) -> Result<Vec<String>> {
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for pattern in &self.limit {
            let (list, glob) = match pattern.strip_prefix('!') {
                Some(glob) => (&mut unwanted, glob),
                None => (&mut wanted, pattern.as_str()),
            };
            list.push(
                Glob::new(glob)
                    .map_err(|error| bad_input!("--limit: {error}"))?
                    .compile_matcher(),
            );
        }
        names.retain(|name| {
            (wanted.is_empty() || wanted.iter().any(|glob| glob.is_match(name)))
                && !unwanted.iter().any(|glob| glob.is_match(name))
        });
        if names.is_empty() {
            refuse!(
                "--limit {} matches no node; `nodebake spec` lists them",
                self.limit.join(",")
            );
        }
        Ok(names)
    }

    /// Each node's output: `output` itself, or with `--all` the node's name and `extension` in it.
    pub fn outputs(&self, names: &[String], output: &Path, extension: &str) -> Vec<PathBuf> {
        names
            .iter()
            .map(|name| {
                if self.all {
                    output.join(format!("{name}{extension}"))
                } else {
                    output.to_owned()
                }
            })
            .collect()
    }
}
