//! What a step is, and the tags that mean something to the engine.

use anyhow::Result;

use super::{Builder, Context, Gate};

/// The tag of every step that places a binary or a container image.
pub const ARTIFACTS: &str = "artifacts";

/// The tag of a step that `--tags` does not leave out.
pub(super) const ALWAYS: &str = "always";

#[derive(serde::Serialize)]
pub struct Step {
    /// The name also works as a tag.
    pub name: &'static str,
    pub summary: &'static str,
    pub tags: &'static [&'static str],
    #[serde(skip)]
    pub gate: Gate,
    #[serde(skip)]
    pub(super) run: fn(&Context, &mut Builder) -> Result<()>,
}
