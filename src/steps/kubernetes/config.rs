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
    node: &'a Node,
    needed: impl IntoIterator<Item = (&'a str, bool)>,
) -> BTreeMap<String, bool> {
    let stated = node
        .shared()
        .feature_gates
        .iter()
        .map(|(name, on)| (&**name, *on));
    let all = needed.into_iter().chain(stated);
    all.map(|(name, on)| (name.to_owned(), on)).collect()
}

/// With commas between, as flags take lists.
pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

pub fn any_address(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "::" } else { "0.0.0.0" }
}
