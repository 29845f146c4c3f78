//! What a step is handed.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use crate::inputs::UserFiles;
use crate::node::Node;
use crate::plan::Preload;
use crate::release::rules::Rule;
use crate::state::Credentials;
use crate::templates::Templates;

pub struct Context<'a> {
    pub node: &'a Node<'a>,
    pub user_files: &'a UserFiles,
    /// For the steps that run before `resolve`.
    pub credentials: &'a Credentials,
    /// The names of the programs in the spec's `binaries`, for those steps too.
    pub supplied: &'a BTreeSet<&'a str>,
    /// For the steps that run after it.
    pub preloads: &'a [Preload],
    pub(super) templates: &'a Templates,
    pub(super) rules: RefCell<Vec<&'static Rule>>,
    pub(super) warnings: RefCell<Vec<String>>,
}

impl<'a> Context<'a> {
    pub fn new(node: &'a Node<'a>, user_files: &'a UserFiles, templates: &'a Templates) -> Self {
        Self {
            node,
            user_files,
            credentials: const { &Credentials::NONE },
            supplied: const { &BTreeSet::new() },
            preloads: &[],
            templates,
            rules: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    /// Whether the node's release is under `rule`.
    pub fn under(&self, rule: &'static Rule) -> bool {
        let mut asked = self.rules.borrow_mut();
        if !asked.contains(&rule) {
            asked.push(rule);
        }
        rule.span.contains(self.node.version)
    }

    /// A warning that several nodes share is shown once.
    pub fn warn(&self, message: impl Into<String>) {
        self.warnings.borrow_mut().push(message.into());
    }

    pub fn render(&self, template: &str, values: Value) -> Result<String> {
        self.templates.render(template, &values)
    }
}
