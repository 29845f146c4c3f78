//! What must hold between the spec's values, beyond each one's own type.

mod networks;
mod nodes;
mod site;

use anyhow::Result;

pub use networks::networks;
pub use nodes::nodes;

use crate::spec::Spec;
use nodebake_core::error::Faults;

/// The checks on which no other depends.
pub fn details(spec: &Spec) -> Result<()> {
    let of_nodes = spec.nodes.iter().flat_map(|(name, node)| {
        [
            nodes::details(spec, name, node),
            site::of_node(spec, name, node),
        ]
    });
    Faults::gather(
        networks::details(spec)
            .into_iter()
            .chain([site::vip(spec)])
            .chain(of_nodes),
    )
    .map(drop)
}

/// Returns bad input at `$keys` of the spec unless the condition holds.
macro_rules! require {
    ($condition:expr, $spec:expr, $keys:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($spec.fault(&$keys, format!($($message)*)));
        }
    };
}

pub(crate) use require;
