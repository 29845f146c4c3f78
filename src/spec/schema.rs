//! The JSON Schema, with the names that the components take, so that editors complete them.

use nodebake_core::document::{REFERENCES, merge_patch};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::release::{Component, FeatureGate, Table};

/// The type and key of each setting that also accepts a reference to a secret, such as `fromEnv`.
const SECRETS: [(&str, &str); 6] = [
    ("FileSpec", "content"),
    ("Login", "passwordHash"),
    ("Proxy", "http"),
    ("Proxy", "https"),
    ("OwnCa", "key"),
    ("ExternalEtcd", "key"),
];

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Settings)
}

/// Returns the schema with the flags, fields and feature gates of every release added. They carry
/// no types, as a value is read by its text.
pub fn schema_for_editors() -> Value {
    let mut schema = schema().to_value();
    let gates = names(FeatureGate::table());
    let mut node = json!({});
    for component in Component::ALL {
        let mut config = component.fields().map(fields);
        if let Some(config) = &mut config
            && component != Component::Scheduler
        {
            merge_patch(config, &json!({"properties": {"featureGates": gates}}));
        }
        let section =
            json!({"properties": {"extraArgs": names(component.flags()), "config": config}});
        merge_patch(&mut node, &json!({component.section(): section}));
    }
    let more = json!({"$defs": {
        "NodeSpec": {"properties": node},
        "ClusterSpec": {"properties": {"featureGates": gates}},
    }});
    merge_patch(&mut schema, &more);
    for (section, key) in SECRETS {
        if let Some(text) = schema.pointer_mut(&format!("/$defs/{section}/properties/{key}")) {
            let reference = json!({"type": "object", "propertyNames": {"enum": REFERENCES}});
            *text =
                json!({"description": text.get("description"), "anyOf": [text.clone(), reference]});
        }
    }
    // A file may be one layer, and only the merged spec must be complete.
    merge_patch(
        &mut schema,
        &json!({"required": null, "$defs": {"Kubernetes": {"required": null}, "Network": {"required": null}}}),
    );
    schema
}

fn described(state: &str, minors: &str) -> Value {
    let state = state
        .split('@')
        .next()
        .unwrap_or_default()
        .replace(',', ", ");
    json!({"description": format!("{state}. {minors}")})
}

fn names(table: &Table) -> Value {
    let all = table
        .of_any()
        .map(|(name, state, minors)| (name, described(state, &minors)));
    json!({"properties": Value::from_iter(all)})
}

fn fields(table: &Table) -> Value {
    let mut schema = json!({});
    for (path, state, minors) in table.of_any() {
        let nested = path
            .rsplit('.')
            .fold(described(state, &minors), |inner, key| match key {
                "*" => json!({"items": inner}),
                key => json!({"properties": {key: inner}}),
            });
        // The items of a map or list of plain values have no names to complete.
        if !path.ends_with('*') {
            merge_patch(&mut schema, &nested);
        }
    }
    schema
}
