//! `nodebake spec`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::document::{display_keys, keys_of, to_yaml};
use nodebake_core::error::{Faults, bad_input, did_you_mean};
use nodebake_core::report::Reporter;
use serde_json::{Value, json};

use super::printing::{Printing, print_json};
use crate::node::Cluster;
use crate::spec;
use crate::spec::load::{Layers, Secrets};

#[derive(clap::Args)]
pub struct Spec {
    /// Print the spec's JSON Schema instead
    #[arg(long)]
    schema: bool,

    /// Print each value at or below this path, such as nodes.w1.network, with the file and line that it comes from
    #[arg(long, value_name = "PATH", conflicts_with = "schema")]
    explain: Option<String>,

    /// Print the passwords, tokens and private keys that the spec holds, which are otherwise masked
    #[arg(long)]
    show_secrets: bool,

    #[command(flatten)]
    printing: Printing,

    #[command(flatten)]
    layers: Layers,
}

/// One line of `--explain`.
struct Row {
    path: String,
    value: Value,
    /// The file and line that set the value, or `None` for a default.
    origin: Option<String>,
}

impl Spec {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        if self.schema {
            return Ok(writeln!(out, "{:#}", spec::schema_for_editors())?);
        }
        let mut faults = Faults::default();
        let spec = Cluster::new(
            self.layers
                .load_in_part(Secrets::Named, &mut faults, report)?,
            &mut faults,
        )?
        .spec;
        faults.check()?;
        let mut effective = spec.effective()?;
        if spec.hide_secrets(&mut effective, self.show_secrets) {
            report.notice("secrets are masked; --show-secrets prints them");
        }

        if self.printing.json {
            report.warnings().check()?;
        }
        match (&self.explain, self.printing.json) {
            (None, true) => Ok(writeln!(out, "{effective:#}")?),
            (None, false) => Ok(write!(out, "{}", to_yaml(&effective)?)?),
            (Some(path), is_json) => {
                let mut keys = Vec::new();
                let mut rows = Vec::new();
                let value = find(&effective, path, &mut keys)?;
                explain(&spec, value, &mut keys, &mut rows);
                if is_json {
                    let rows = rows.iter().map(
                        |Row {
                             path,
                             value,
                             origin,
                         }| {
                            json!({"path": path, "value": value, "origin": origin})
                        },
                    );
                    return print_json(out, "values", rows.collect::<Vec<_>>(), report);
                }
                for Row {
                    path,
                    value,
                    origin,
                } in &rows
                {
                    let origin = origin.as_deref().unwrap_or("default");
                    writeln!(out, "{path}: {value}  # {origin}")?;
                }
                Ok(())
            }
        }
    }
}

/// Returns the value at `path`, and adds the path's keys to `keys`. The path `.` is the entire
/// spec.
fn find<'a>(mut value: &'a Value, path: &str, keys: &mut Vec<String>) -> Result<&'a Value> {
    let wanted = if path == "." {
        Some(Vec::new())
    } else {
        keys_of(path)
    };
    for key in wanted
        .ok_or_else(|| bad_input!("--explain {path}: expected a path, such as nodes.w1.network"))?
    {
        let below = value
            .get(&key)
            .or_else(|| value.get(key.parse::<usize>().ok()?));
        value = below
            .filter(|_| !keys.is_empty() || key != "groups")
            .ok_or_else(|| {
                let remedy = if ["defaults", "groups"].contains(&&*key) {
                    "; its settings are part of each node, so ask for nodes.NAME".into()
                } else {
                    let known = value.as_object().into_iter().flat_map(|map| map.keys());
                    did_you_mean(&key, known.map(String::as_str))
                };
                bad_input!("--explain {path}: the merged spec has no `{key}` there{remedy}")
            })?;
        keys.push(key);
    }
    Ok(value)
}

/// Adds a row for each leaf at or below `value`. A list of scalars is one row, and so is a value
/// that the user wrote as one scalar.
fn explain(spec: &spec::Spec, value: &Value, keys: &mut Vec<String>, rows: &mut Vec<Row>) {
    let written = spec.written(&keys.iter().map(String::as_str).collect::<Vec<_>>());
    let below: Vec<(String, &Value)> = match value {
        _ if written.is_some_and(|written| written.text().is_some()) => Vec::new(),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), item)).collect(),
        Value::Array(items) if items.iter().any(Value::is_object) => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        _ => Vec::new(),
    };
    if below.is_empty() {
        rows.push(Row {
            path: display_keys(&*keys),
            value: value.clone(),
            origin: written.map(|written| written.origin.to_string()),
        });
    }
    for (key, value) in below {
        keys.push(key);
        explain(spec, value, keys, rows);
        keys.pop();
    }
}
