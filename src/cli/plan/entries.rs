//! A node's entries, in the order in which `plan` shows them.

use nodebake_core::plan::Description;

use crate::node::steps::PlannedNode;

/// Lists the entries in the order of the steps, with each step's references after its other entries.
pub fn in_order<'a>(planned: &'a PlannedNode) -> Vec<Description<'a>> {
    let mut entries: Vec<_> = planned.outline.descriptions().collect();
    entries.sort_by_cached_key(|entry| {
        planned
            .steps
            .iter()
            .position(|outcome| outcome.step.name == entry.step)
    });
    entries
}
