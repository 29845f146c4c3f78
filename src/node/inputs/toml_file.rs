//! A TOML file of the user's, which can say on which line a key stands.

use std::path::Path;

use anyhow::Result;
use nodebake_core::document::{Origin, display_keys};
use nodebake_core::error::bad_input;
use serde_json::Value;
use toml::de::DeTable;

pub struct TomlFile {
    pub value: Value,
    name: String,
    text: String,
}

impl TomlFile {
    pub fn read(path: &Path, place: &str) -> Result<Self> {
        let mut file = Self {
            value: Value::Null,
            name: path.display().to_string(),
            text: nodebake_core::text::read(path)
                .map_err(|error| bad_input!("{place}: {error}"))?,
        };
        // The error's own text quotes the line, which may hold a password.
        file.value = toml::from_str(&file.text).map_err(|error| {
            let origin = file.origin(error.span().map(|span| span.start));
            bad_input!("{origin}: this is not valid TOML: {}", error.message())
        })?;
        Ok(file)
    }

    /// `file:line: the.keys`, to begin a message with.
    pub fn place(&self, keys: &[&str]) -> String {
        format!("{}: {}", self.origin(self.offset(keys)), display_keys(keys))
    }

    fn offset(&self, keys: &[&str]) -> Option<usize> {
        let document = DeTable::parse(&self.text).ok()?;
        let (first, rest) = keys.split_first()?;
        let top = document.get_ref().get(*first)?;
        let mut rest = rest.iter();
        let value = rest.try_fold(top, |table, key| table.get_ref().get(*key))?;
        Some(value.span().start)
    }

    fn origin(&self, offset: Option<usize>) -> Origin {
        let before = offset.and_then(|offset| self.text.get(..offset));
        let line = before.map(|text| text.matches('\n').count() as u64 + 1);
        Origin::new(&*self.name, line)
    }
}
