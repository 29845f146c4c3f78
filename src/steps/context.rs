//! What a step is handed.

use std::cell::RefCell;

use anyhow::Result;
use serde_json::Value;

use crate::artifacts::{Artifacts, UserFiles};
use crate::node::Node;
use crate::plan::HostFile;
use crate::release::rules::Rule;
use crate::state::Credentials;
use crate::templates::Templates;

pub struct Context<'a> {
    pub node: &'a Node<'a>,
    pub artifacts: &'a Artifacts,
    pub user_files: &'a UserFiles,
    pub credentials: &'a Credentials,
    templates: &'a Templates,
    pub(super) rules: RefCell<Vec<&'static Rule>>,
    pub(super) warnings: RefCell<Vec<String>>,
}

impl<'a> Context<'a> {
    pub fn new(
        node: &'a Node<'a>,
        artifacts: &'a Artifacts,
        user_files: &'a UserFiles,
        credentials: &'a Credentials,
        templates: &'a Templates,
    ) -> Self {
        let (rules, warnings) = Default::default();
        Self {
            node,
            artifacts,
            user_files,
            credentials,
            templates,
            rules,
            warnings,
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

    pub fn binary(&self, name: &str) -> Result<HostFile> {
        self.artifacts.binary(self.node, name)
    }
}
