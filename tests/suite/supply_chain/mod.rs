//! SBOMs, provenance statements and newer releases.

mod advisories;
mod bases;
mod go;
mod patch_day;
mod sbom;
mod scanners;
mod shipped;
mod statement;

use serde_json::Value;

use crate::support::Project;

const BAKE: &str = "bake --engine direct --base base.raw";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn json(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}

/// Returns the one item of a JSON list whose `key` has this value.
#[track_caller]
fn item<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let items = list.as_array().unwrap().iter();
    let found: Vec<_> = items.filter(|item| item[key] == value).collect();
    assert_eq!(found.len(), 1, "{key} is {value} in {list:#}");
    found[0]
}
