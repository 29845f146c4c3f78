use serde_json::Value;

use super::{assert_section_is_current, table};

#[test]
fn the_keys_are_listed() {
    let schema = crate::spec::schema().to_value();
    let top = schema["properties"].as_object().unwrap().iter();
    let top = top.map(|(key, property)| {
        [
            format!("`{key}`"),
            property["description"].as_str().unwrap().into(),
        ]
    });
    let mut text = table(["Key", "Meaning"], top) + "\n";
    for (key, property) in schema["properties"].as_object().unwrap() {
        let heading = match key.as_str() {
            "apiVersion" | "engine" | "extends" | "groups" | "nodes" => continue,
            "defaults" => "`nodes.NAME` and `defaults`".to_owned(),
            key => format!("`{key}`"),
        };
        let mut rows = Vec::new();
        walk(&schema, resolve(&schema, property), "", &mut rows);
        text += &format!(
            "### {heading}\n\n{}\n",
            table(["Key", "Type", "Default", "Meaning"], rows)
        );
    }
    assert_section_is_current("spec.md", "keys", &text);
}

/// Returns the schema of `property`, following `$ref` and unwrapping an optional value.
fn resolve<'a>(schema: &'a Value, property: &'a Value) -> &'a Value {
    match (
        property["$ref"].as_str(),
        property["anyOf"].as_array().map(Vec::as_slice),
    ) {
        (Some(reference), _) => resolve(schema, schema.pointer(&reference[1..]).unwrap()),
        (_, Some([inner, null])) if null["type"] == "null" => resolve(schema, inner),
        _ => property,
    }
}

/// Adds a row for each key of `section`, and for the keys nested below it.
fn walk(schema: &Value, section: &Value, prefix: &str, rows: &mut Vec<[String; 4]>) {
    for (key, property) in section["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        let shape = resolve(schema, property);
        let is_section = shape.get("properties").is_some();
        let is_required = section["required"]
            .as_array()
            .is_some_and(|keys| keys.contains(&Value::from(key.as_str())));
        let default = match &property["default"] {
            _ if is_required => "required".to_owned(),
            Value::String(text) => format!("`{text}`"),
            value @ (Value::Bool(_) | Value::Number(_)) => format!("`{value}`"),
            Value::Array(items) if !items.is_empty() => format!(
                "`{}`",
                Value::from(items.clone()).to_string().replace('"', "")
            ),
            _ => String::new(),
        };
        let meaning = property["description"]
            .as_str()
            .unwrap_or_else(|| panic!("{path} has no doc comment"));
        rows.push([
            format!("`{path}`"),
            if is_section {
                String::new()
            } else {
                type_of(schema, shape)
            },
            default,
            meaning.into(),
        ]);
        walk(schema, shape, &format!("{path}."), rows);
        walk(
            schema,
            resolve(schema, &shape["items"]),
            &format!("{path}[]."),
            rows,
        );
        walk(
            schema,
            resolve(schema, &shape["additionalProperties"]),
            &format!("{path}.NAME."),
            rows,
        );
    }
}

fn type_of(schema: &Value, shape: &Value) -> String {
    if let Some(words) = shape["enum"].as_array() {
        return words
            .iter()
            .filter_map(Value::as_str)
            .map(|word| format!("`{word}`"))
            .collect::<Vec<_>>()
            .join(", ");
    }
    if let Some(choices) = shape["anyOf"].as_array() {
        return format!(
            "{}, or a list",
            type_of(schema, resolve(schema, &choices[0]))
        );
    }
    match shape["type"].as_str().or(shape["type"][0].as_str()) {
        Some("array") if resolve(schema, &shape["items"]).get("enum").is_some() => {
            return format!(
                "list of {}",
                type_of(schema, resolve(schema, &shape["items"]))
            );
        }
        Some("array") => "list",
        Some("object") => "map",
        Some("integer") => "number",
        Some("boolean") => "boolean",
        _ => "text",
    }
    .to_string()
}
