//! What the configuration files of several components share.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use crate::document::merge_patch;
use crate::node::Node;
use crate::spec::Config;

/// nodebake's configuration, less its nulls, with the user's merged in.
pub fn merged(ours: Value, theirs: &Config) -> Result<Value> {
    let mut config = Value::Null;
    merge_patch(&mut config, &ours);
    merge_patch(&mut config, &serde_json::to_value(theirs)?);
    Ok(config)
}

/// The cluster's feature gates, over any that nodebake itself needs for one component.
pub fn feature_gates<'a>(
    node: &Node,
    needed: impl IntoIterator<Item = (&'a str, bool)>,
) -> BTreeMap<String, bool> {
    let needed = needed.into_iter().map(|(name, on)| (name.to_owned(), on));
    needed
        .chain(
            node.shared()
                .feature_gates
                .iter()
                .map(|(name, on)| (name.to_string(), *on)),
        )
        .collect()
}

/// With commas between, as flags take lists.
pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(",")
}
