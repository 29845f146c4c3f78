//! File modes.

use std::str::FromStr;

use derive_more::Display;

use super::written_as_text;

/// A file mode, which is always read as octal, quoted or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{_0:04o}")]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
            .ok()
            .filter(|mode| *mode <= 0o7777)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an octal mode, such as \"0644\""))
    }
}

written_as_text!(Mode);
