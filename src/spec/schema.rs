//! The JSON Schema, with the names that the components take, so that editors complete them.

use nodebake_core::document::{REFERENCES, merge_patch};
use serde_json::{Value, json};

use super::settings::Settings;
use crate::release::{Component, FeatureGate, Table};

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

/// The names are those of every release. They carry no types, as a value is read by its text.
pub fn schema_for_editors() -> Value {
    let mut schema = schema().to_value();
    let gates = names(FeatureGate::table());
    let mut node = json!({});
    for component in Component::ALL {
        let mut config = component.fields().map(fields);
        if let Some(config) = config
            .as_mut()
            .filter(|_| component != Component::Scheduler)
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
        // What a map or a list of plain values holds has no names.
        if !path.ends_with('*') {
            merge_patch(&mut schema, &nested);
        }
    }
    schema
}
