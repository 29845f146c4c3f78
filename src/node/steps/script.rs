//! The scripts that run on a node. Each is a plain file, and reads its settings from a file of its own.

use std::fmt::Display;

use anyhow::Result;
use nodebake_core::plan::{Access, FileKind};

use super::{Context, Entries};

const SETTINGS_DIR: &str = "/etc/nodebake/settings";
const SETTINGS_MODE: u32 = 0o644;

/// The shell variables that a script reads.
#[derive(Default)]
pub struct ScriptSettings(Vec<(&'static str, String)>);

impl ScriptSettings {
    pub fn set(mut self, variable: &'static str, value: impl Display) -> Self {
        self.0.push((variable, value.to_string()));
        self
    }

    /// Leaves the variable empty if there is no value.
    pub fn optional(self, variable: &'static str, value: Option<impl Display>) -> Self {
        self.words(variable, value)
    }

    /// Sets a list of values that hold no white space, with a space between them.
    pub fn words(
        self,
        variable: &'static str,
        words: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        self.set(variable, joined(words, " "))
    }

    /// Sets a list with one value on each line.
    pub fn lines(
        self,
        variable: &'static str,
        lines: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        self.set(variable, joined(lines, "\n"))
    }

    /// The assignments, quoted so that each value stays text.
    pub fn text(&self) -> Result<String> {
        let mut text = String::new();
        for (variable, value) in &self.0 {
            text += &format!("{variable}={}\n", shlex::try_quote(value)?);
        }
        Ok(text)
    }

    /// Writes the file that the script of this name reads.
    pub fn write(&self, out: &mut Entries, script: &str) -> Result<()> {
        out.file(settings_path(script), SETTINGS_MODE, self.text()?)
    }

    /// Writes settings that list other files. They are only a draft while one of those names is unknown.
    pub fn write_listing(&self, out: &mut Entries, script: &str, knows_names: bool) -> Result<()> {
        let access = Access::root(SETTINGS_MODE);
        out.listing(settings_path(script), access, self.text()?, knows_names)
    }
}

/// Writes settings that are made from credentials. They are `None` if the state lacks one of those.
pub fn write_settings_from_credentials(
    out: &mut Entries,
    script: &str,
    settings: Option<ScriptSettings>,
) -> Result<()> {
    let text = settings.map(|settings| settings.text()).transpose()?;
    let access = Access::root(SETTINGS_MODE);
    out.credential(settings_path(script), access, FileKind::Configuration, text)
}

/// Writes the script of this name into the node's folder of programs, and returns its path.
pub fn write_script(cx: &Context, out: &mut Entries, name: &str) -> Result<String> {
    let path = cx.node.layout.program(name);
    out.file(&path, 0o755, cx.templates.script(name)?)?;
    Ok(path)
}

fn settings_path(script: &str) -> String {
    format!("{SETTINGS_DIR}/{script}")
}

fn joined(values: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    values.join(separator)
}
