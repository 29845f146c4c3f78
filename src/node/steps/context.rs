//! The inputs of a step, and how the step reports warnings and bad input.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::plan::Lines;
use nodebake_core::plan::Preload;
use nodebake_core::report::Warning;
use serde_json::Value;

use crate::node::Node;
use crate::node::inputs::UserFiles;
use crate::node::state::Credentials;
use crate::node::templates::Templates;
use crate::release::rules::Rule;

pub struct Context<'a> {
    pub node: &'a Node<'a>,
    pub user_files: &'a UserFiles,
    /// The node's credentials. Only the steps that run before `resolve` get them.
    pub credentials: &'a Credentials,
    /// The names of the programs in the spec's `binaries`. Only the steps that run before `resolve` get them.
    pub supplied: &'a BTreeSet<&'a str>,
    /// The images to preload. Only the steps that run after `resolve` get them.
    pub preloads: &'a [Preload],
    /// Where the spec's base comes from, for the steps that run after `resolve`. It is `None` if
    /// another base is in use.
    pub base: Option<&'a Lines>,
    pub(super) templates: &'a Templates,
    pub(super) rules: RefCell<Vec<&'static Rule>>,
    pub(super) expected: RefCell<Vec<ExpectedFile>>,
    pub(super) faults: RefCell<Faults>,
    pub(super) warnings: RefCell<Vec<Warning>>,
}

/// A file that a setting names, and the warning to give if no step writes it.
pub(super) struct ExpectedFile {
    pub path: String,
    pub warning: Warning,
}

impl<'a> Context<'a> {
    pub fn new(node: &'a Node<'a>, user_files: &'a UserFiles, templates: &'a Templates) -> Self {
        Self {
            node,
            user_files,
            credentials: const { &Credentials::NONE },
            supplied: const { &BTreeSet::new() },
            preloads: &[],
            base: None,
            templates,
            rules: RefCell::default(),
            expected: RefCell::default(),
            faults: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    /// Whether `rule` applies to the node's Kubernetes version. This also records that the current step depends
    /// on the rule, in the step's `Outcome`.
    pub fn is_under_rule(&self, rule: &'static Rule) -> bool {
        let mut asked = self.rules.borrow_mut();
        if !asked.contains(&rule) {
            asked.push(rule);
        }
        rule.span.contains(self.node.version)
    }

    /// Adds a warning. A warning that several nodes share is shown once.
    pub fn warn(&self, warning: Warning) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Notes bad input and lets the step go on, so that it can find more. The node is not made.
    pub fn refuse(&self, fault: anyhow::Error) {
        self.faults.borrow_mut().add(&fault);
    }

    /// Notes bad input as [`Self::refuse`] does, and returns any other kind of error.
    pub fn note(&self, error: anyhow::Error) -> Result<()> {
        self.faults.borrow_mut().note::<()>(Err(error)).map(drop)
    }

    /// Warns, once all steps have run, if none of them has put a file at `path`.
    pub fn expect(&self, path: &str, keys: &[String]) {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let remedy = "add it to `files`, unless the base has it or it is created at first boot";
        let warning = self.node.warning(
            &keys,
            format!("nothing in the spec provides {path}"),
            remedy,
        );
        self.expected.borrow_mut().push(ExpectedFile {
            path: path.to_owned(),
            warning,
        });
    }

    pub fn render(&self, template: &str, values: Value) -> Result<String> {
        self.templates.render(template, &values)
    }
}
