//! The `{{ }}` of legacy JSON templates, which Packer leaves to each plugin.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use regex::Regex;
use serde_json::{Map, Value as Json};

use super::settings::{UNKNOWN, text};

/// The whole build has one timestamp, as in Packer's own plugins.
static TIMESTAMP: LazyLock<i64> = LazyLock::new(|| crate::node::state::now().unix_timestamp());

pub struct Functions<'a> {
    packer: &'a Map<String, Json>,
    /// The builder's values, once it has run.
    generated: Option<&'a Json>,
    action: Regex,
}

impl<'a> Functions<'a> {
    pub fn new(packer: &'a Map<String, Json>, generated: Option<&'a Json>) -> Result<Self> {
        Ok(Self {
            packer,
            generated,
            action: Regex::new(r"\{\{(.*?)\}\}")?,
        })
    }

    pub fn expand_all(&self, value: &mut Json) -> Result<()> {
        match value {
            Json::String(text) => *text = self.expand(text)?,
            Json::Array(items) => items
                .iter_mut()
                .try_for_each(|item| self.expand_all(item))?,
            Json::Object(map) => {
                for (key, mut value) in std::mem::take(map) {
                    self.expand_all(&mut value)?;
                    map.insert(self.expand(&key)?, value);
                }
            }
            Json::Null | Json::Bool(_) | Json::Number(_) => {}
        }
        Ok(())
    }

    fn expand(&self, template: &str) -> Result<String> {
        let mut expanded = String::new();
        let mut actions = self.action.captures_iter(template);
        for literal in self.action.split(template) {
            expanded += literal;
            if let Some((_, [action])) = actions.next().map(|found| found.extract()) {
                expanded += &self.call(action.trim())?;
            }
        }
        Ok(expanded)
    }

    fn call(&self, action: &str) -> Result<String> {
        let (function, argument) = action.split_once([' ', '\t']).unwrap_or((action, ""));
        let packer = |key| self.packer.get(key).and_then(text).unwrap_or_default();
        let absolute = |path: &Path| Ok(std::path::absolute(path)?.to_string_lossy().into_owned());
        match (function, argument, quoted(argument.trim())) {
            ("user", _, Some(name)) => (self.packer.get("packer_user_variables"))
                .and_then(|variables| text(variables.get(name)?))
                .ok_or_else(|| bad_input!("there is no variable `{name}`; add it to `variables`")),
            ("build", _, Some(name)) => Ok((self.generated)
                .and_then(|values| text(values.get(name)?))
                .unwrap_or_else(|| UNKNOWN.to_owned())),
            ("build_name" | ".BuildName", "", _) => Ok(packer("packer_build_name")),
            ("build_type" | ".BuilderType", "", _) => Ok(packer("packer_builder_type")),
            ("timestamp", "", _) => Ok(TIMESTAMP.to_string()),
            ("pwd", "", _) => absolute(Path::new(".")),
            ("template_dir", "", _) => {
                let template = packer("packer_template_path");
                absolute(nodebake_core::publish::parent(Path::new(&template)))
            }
            _ => refuse!(
                "cannot expand {{{{{action}}}}}; nodebake supports only user, build, build_name, build_type, template_dir, pwd and timestamp, so compute the value in a variable"
            ),
        }
    }
}

fn quoted(text: &str) -> Option<&str> {
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let inner = ['`', '"'].into_iter().find_map(unquote);
    inner.filter(|inner| !inner.contains(['`', '"']))
}
