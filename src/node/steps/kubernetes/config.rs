//! What the configuration files of several components share.

use anyhow::Result;
use nodebake_core::document::merge_patch;
use serde_json::Value;

use crate::spec::Config;

/// nodebake's configuration, without its nulls, with the user's merged in.
pub fn merged(ours: Value, theirs: &Config) -> Result<Value> {
    let mut config = Value::Null;
    merge_patch(&mut config, &ours);
    merge_patch(&mut config, &serde_json::to_value(theirs)?);
    Ok(config)
}

pub fn any_address(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "::" } else { "0.0.0.0" }
}
