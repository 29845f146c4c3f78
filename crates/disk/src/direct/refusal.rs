//! The refusal that sends a base to the other engine.

use std::fmt::Display;

use nodebake_core::error::bad_input;

/// Whether the error's remedy is the other engine.
pub fn leaves_to_guestfs(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("use --engine guestfs")
}

/// The refusal of a base that needs the other engine. `cause` follows the base's name.
pub(super) fn unsupported(name: &str, cause: impl Display) -> anyhow::Error {
    bad_input!("{name} {cause}, which the direct engine cannot handle; use --engine guestfs")
}
