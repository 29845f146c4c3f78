//! Runs the checks of the spec's details.

use anyhow::Result;

use super::{networks, nodes, site};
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
