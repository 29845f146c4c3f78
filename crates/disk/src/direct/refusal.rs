//! The errors for work that the direct engine cannot do, but the guestfs engine can.

use std::fmt::{self, Display};

use nodebake_core::error::bad_input;

/// Marks an error after which `engine: auto` falls back to the guestfs engine. It holds the work
/// that failed, which completes the sentence "the direct engine cannot".
///
/// It is added as context, so the error below it still decides the exit status.
#[derive(Debug)]
pub(super) struct DirectCannot(pub String);

impl Display for DirectCannot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the direct engine cannot {}", self.0)
    }
}

/// Whether the guestfs engine may succeed where the direct engine failed with `error`.
pub fn needs_guestfs(error: &anyhow::Error) -> bool {
    error.is::<DirectCannot>()
}

/// Refuses the base `name`, which needs the guestfs engine. `cause` starts with a verb, as in "has
/// a damaged GPT".
pub(super) fn unsupported(name: &str, cause: impl Display) -> anyhow::Error {
    bad_input!("it {cause}; use --engine guestfs").context(DirectCannot(format!("handle {name}")))
}
