//! Runs the steps whose gates a node passes.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::{ARTIFACTS, Builder, Context, Step, TagFilter, listing, naming, windows};
use crate::inputs::UserFiles;
use crate::node::Node;
use crate::plan::{Claim, Outline, Plan, Preload};
use crate::release::rules::Rule;
use crate::report::Warning;
use crate::state::Credentials;
use crate::templates::Templates;

/// The node and the step of each run, for tests to count.
#[cfg(test)]
pub static RUNS: std::sync::Mutex<Vec<(String, &str)>> = std::sync::Mutex::new(Vec::new());

pub struct Planner {
    filter: TagFilter,
    templates: Templates,
}

/// What the steps have made of one node.
pub struct Planned<'a> {
    pub node: Node<'a>,
    user_files: &'a UserFiles,
    pub outline: Outline,
    pub steps: Vec<Outcome>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub step: &'static Step,
    pub ran: bool,
    pub reason: String,
    /// The release rules that the step asked about.
    #[serde(skip)]
    pub rules: Vec<&'static Rule>,
}

impl Planner {
    /// `overrides` is a folder of templates that take the place of the built-in ones.
    pub fn new(filter: &TagFilter, overrides: Option<&Path>) -> Result<Self> {
        filter.check()?;
        Ok(Self {
            filter: filter.clone(),
            templates: Templates::new(overrides)?,
        })
    }

    pub fn templates(&self) -> &Templates {
        &self.templates
    }

    /// Whether the tags let any program or image be placed.
    pub fn places_artifacts(&self) -> bool {
        super::all()
            .any(|step| step.tags.contains(&ARTIFACTS) && self.filter.exclusion(step).is_none())
    }

    /// Whether the tags leave out the step of this name, which may be one of another release.
    pub fn leaves_out(&self, name: &str) -> bool {
        match super::all().find(|step| step.name == name) {
            Some(step) => self.filter.exclusion(step).is_some(),
            None => !self.filter.tags.is_empty(),
        }
    }

    pub fn preloads_images(&self, node: &Node) -> bool {
        listing().any(|step| step.tags.contains(&ARTIFACTS) && self.skip(step, node).is_none())
    }

    /// `supplied` has the names of the programs in the spec's `binaries`.
    pub fn plan<'a>(
        &self,
        node: Node<'a>,
        user_files: &'a UserFiles,
        credentials: &Credentials,
        supplied: &BTreeSet<&str>,
    ) -> Result<Planned<'a>> {
        let mut outline = Outline::new(Plan::new(node.spec.os));
        outline.images.extend(node.basic_images());
        let objects = user_files.addons.iter().flat_map(|it| &it.objects);
        outline
            .addon_images
            .extend(objects.flat_map(|it| it.images.clone()));
        let cx = Context {
            credentials,
            supplied,
            ..Context::new(&node, user_files, &self.templates)
        };
        let steps = self.run(naming(), &cx, &mut outline)?;
        let mut warnings = cx.warnings.take();
        let is_whole = !self.leaves_out(super::USER_FILES) && self.filter.tags.is_empty();
        for (path, warning) in cx.expected.take().into_iter().filter(|_| is_whole) {
            let provides = |claim: Claim| {
                claim.path.as_path().starts_with(&path)
                    || (!claim.is_directory && Path::new(&path).starts_with(claim.path.as_path()))
            };
            warnings.extend((!outline.claims().any(provides)).then_some(warning));
        }
        Ok(Planned {
            node,
            user_files,
            outline,
            steps,
            warnings,
        })
    }

    /// Runs the steps that list what `resolve` has found.
    pub fn list(&self, planned: &mut Planned, preloads: &[Preload]) -> Result<()> {
        let Planned {
            node,
            user_files,
            outline,
            steps,
            warnings,
        } = planned;
        let position = |name| steps.iter().position(|it| it.step.name == name);
        outline
            .plan
            .entries
            .sort_by_cached_key(|entry| position(entry.step));
        let cx = Context {
            preloads,
            ..Context::new(node, user_files, &self.templates)
        };
        steps.extend(self.run(listing(), &cx, outline)?);
        warnings.extend(cx.warnings.take());
        Ok(())
    }

    fn skip(&self, step: &Step, node: &Node) -> Option<String> {
        let unmet = step.gate.unmet(node).map(|need| format!("needs {need}"));
        unmet.or_else(|| self.filter.exclusion(step))
    }

    fn run(
        &self,
        steps: impl Iterator<Item = &'static Step>,
        cx: &Context,
        outline: &mut Outline,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for step in steps {
            let skipped = self.skip(step, cx.node);
            if skipped.is_none() {
                #[cfg(test)]
                RUNS.lock().unwrap().push((cx.node.name.into(), step.name));
                let out = &mut Builder {
                    outline,
                    step: step.name,
                };
                (step.run)(cx, out).or_else(|error| cx.note(error))?;
            }
            outcomes.push(Outcome {
                step,
                ran: skipped.is_none(),
                reason: skipped.unwrap_or_else(|| step.gate.to_string()),
                rules: cx.rules.take(),
            });
        }
        cx.faults.borrow().check()?;
        windows::finish(cx.node, &mut outline.plan)?;
        outline.check_claims()?;
        Ok(outcomes)
    }
}
