//! The flags and the configuration that a user lays over nodebake's own.

use nodebake_core::document::{OneOrMore, Overrides};
use nodebake_core::values::Line;
use serde_json::Value;

/// Flags without their dashes. A list repeats the flag, and null removes a flag that nodebake sets.
pub type ExtraArgs = Overrides<OneOrMore<Line>>;

/// Normalizes a flag's name: it drops the leading dashes, and reads `_` as `-` as the components
/// do.
pub fn flag_name(written: &str) -> String {
    written.trim_start_matches('-').replace('_', "-")
}

pub trait FlagValues {
    /// The flag's last value, however its name was written.
    fn value(&self, name: &str) -> Option<&str>;
}

impl FlagValues for ExtraArgs {
    fn value(&self, name: &str) -> Option<&str> {
        let (_, values) = self
            .0
            .iter()
            .rfind(|(written, _)| flag_name(written) == name)?;
        Some(values.as_deref()?.last()?)
    }
}

/// Merged into the configuration that nodebake builds.
pub type Config = Overrides<Value>;
