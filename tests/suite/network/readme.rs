//! This module reads the spec that the README calls a whole cluster.

use serde_json::Value;

use crate::support::repository;

pub fn spec() -> Value {
    let page = std::fs::read_to_string(repository("README.md")).unwrap();
    let (_, rest) = page.split_once("```yaml\n").unwrap();
    let (text, _) = rest.split_once("```").unwrap();
    serde_saphyr::from_str(text).unwrap()
}
