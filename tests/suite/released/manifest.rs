//! Only users' scripts read a manifest, so it may gain fields and entries but must lose none.

use regex::Regex;
use serde_json::{Value, json};

use super::{RELEASES, project, run, stored};
use crate::bake::small;

/// The forms of text that a script would parse: a digest, a time, a mode and a path.
const FORMS: [&str; 4] = [
    "^sha256:[0-9a-f]{64}$",
    r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$",
    "^[0-7]{4}$",
    "^/",
];

/// Whether a script that reads `old` can read `new`. The items of a list may move.
fn keeps_shape(old: &Value, new: &Value, forms: &[Regex]) -> bool {
    let keeps = |old, new| keeps_shape(old, new, forms);
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            (old.iter()).all(|(key, old)| new.get(key).is_some_and(|new| keeps(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => old.iter().all(|old| {
            new.iter()
                .any(|new| is_counterpart(old, new) && keeps(old, new))
        }),
        (Value::String(old), Value::String(new)) => forms
            .iter()
            .all(|form| !form.is_match(old) || form.is_match(new)),
        _ => std::mem::discriminant(old) == std::mem::discriminant(new),
    }
}

/// Scripts find an entry by its path and its kind.
fn is_counterpart(old: &Value, new: &Value) -> bool {
    ["path", "kind"]
        .iter()
        .all(|key| old[key].is_null() || old[key] == new[key])
}

#[test(needs = [Tool("mke2fs"), Tool("qemu-img")])]
fn the_manifest_of_the_same_bake_keeps_every_field() {
    RELEASES.into_iter().for_each(assert_keeps_every_field);
}

fn assert_keeps_every_field(release: &str) {
    let project = project(release);
    small::bare(&project);
    run(
        &project,
        "bake --engine direct -n w1 --base base.raw -o w1.raw --bundle bundle.tar --locked",
    );
    let name = "w1.raw.manifest.json";
    let old: Value = serde_json::from_str(&stored(release, name)).unwrap();
    let new: Value = serde_json::from_str(&project.read(name)).unwrap();
    let forms = FORMS.map(|form| Regex::new(form).unwrap());
    assert_eq!(old["version"], new["version"]);
    for entry in old["entries"].as_array().unwrap() {
        assert!(
            keeps_shape(&json!([entry]), &new["entries"], &forms),
            "nothing is like {entry}"
        );
    }
    for (key, old) in old.as_object().unwrap() {
        assert!(
            keeps_shape(old, &new[key], &forms),
            "{key}: {old} became {}",
            new[key]
        );
    }
}

#[test]
fn a_shape_may_grow_but_not_shrink_or_change() {
    let forms = FORMS.map(|form| Regex::new(form).unwrap());
    let old = json!([{"path": "/a", "mode": "0644"}]);
    for (new, is_kept) in [
        (
            json!([{"path": "/b"}, {"path": "/a", "mode": "0600", "more": 1}]),
            true,
        ),
        (
            json!([{"path": "/a"}, {"path": "/b", "mode": "0644"}]),
            false,
        ),
        (json!([{"path": "/a", "mode": 420}]), false),
        (json!([{"path": "/a", "mode": "rw-r--r--"}]), false),
    ] {
        assert_eq!(keeps_shape(&old, &new, &forms), is_kept, "{new}");
    }
}
