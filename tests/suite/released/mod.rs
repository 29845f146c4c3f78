//! What earlier releases wrote must still open. The files in `0.1.0/` are never written again.
//!
//! The program of commit e433997 made them from the spec beside them, and from a mirror on loopback
//! whose programs and layers are a few bytes each:
//!
//! | File | Made by |
//! |---|---|
//! | `test-only-state/` | `render --all`. Its empty lock and its `.gitignore` are left out |
//! | `nodebake.lock`, `bundle.tar` | `fetch -o bundle.tar`, for the nodes `w1` and `win` |
//! | `rendered.sha256` | `sha256sum` of the programs and image archives that those two were given |
//! | `w1.raw.manifest.json` | `bake --engine direct` of `w1` |

mod manifest;

use std::fs;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::{Project, repository};

const STATE: &str = "test-only-state/state.json";
const LOCK: &str = "nodebake.lock";

fn stored(name: &str) -> Vec<u8> {
    fs::read(repository("tests/suite/released/0.1.0").join(name)).unwrap()
}

/// An offline project with an empty cache, and with copies of the stored files.
fn project() -> Project {
    let project = Project::empty();
    for name in ["nodebake.yaml", "bundle.tar", LOCK, STATE] {
        project.write(name, stored(name));
    }
    project
}

/// Runs these words with the stored state, which must need no change.
#[track_caller]
fn run(project: &Project, words: &str) -> String {
    let words = format!("{words} --state test-only-state --read-only-state");
    project.ok(&Vec::from_iter(words.split(' ')))
}

#[test]
fn the_state_gives_the_same_certificates_and_needs_no_new_one() {
    let project = project();
    run(&project, "render --all --skip-tags artifacts -o out");
    assert!(project.read(STATE).as_bytes() == stored(STATE));
    let state: Value = serde_json::from_slice(&stored(STATE)).unwrap();
    let file =
        |node: &str, name: &str| project.read(&format!("out/{node}/etc/kubernetes/ssl/{name}.pem"));
    let leaves = state["leaves"].as_object().unwrap().iter();
    let leaves = leaves.map(|(name, pair)| (name.split_once('/').unwrap(), pair));
    let authorities = state["authorities"].as_object().unwrap().iter();
    for ((node, name), pair) in leaves {
        assert_eq!(pair["cert"], file(node, name), "{node}/{name}");
        assert_eq!(
            pair["key"],
            file(node, &format!("{name}-key")),
            "{node}/{name}"
        );
    }
    for (name, pair) in authorities {
        assert_eq!(pair["cert"], file("cp1", name), "{name}");
    }
    assert_eq!(
        state["serviceAccountKey"],
        file("cp1", "service-account-key")
    );
    assert!(run(&project, "token show").contains(state["token"]["secret"].as_str().unwrap()));
}

#[test]
fn the_lock_file_holds_and_the_bundle_renders_the_same_bytes_offline() {
    for has_lock in [true, false] {
        let project = project();
        let mut render = "render --all --limit w1,win --bundle bundle.tar -o out".to_owned();
        match has_lock {
            true => render += " --locked",
            false => fs::remove_file(project.path(LOCK)).unwrap(),
        }
        run(&project, &render);
        assert_eq!(project.read(LOCK).as_bytes(), stored(LOCK));
        for line in String::from_utf8(stored("rendered.sha256"))
            .unwrap()
            .lines()
        {
            let (digest, path) = line.split_once("  ").unwrap();
            let bytes = fs::read(project.path("out").join(path)).expect(path);
            assert_eq!(hex::encode(Sha256::digest(bytes)), digest, "{path}");
        }
    }
}

#[test]
fn the_same_downloads_give_the_same_bundle() {
    let project = project();
    let fetch = "fetch --locked --bundle bundle.tar -o again.tar --set nodes.cp1=null --set nodes.pool=null";
    project.ok(&Vec::from_iter(fetch.split(' ')));
    assert!(fs::read(project.path("again.tar")).unwrap() == stored("bundle.tar"));
}

#[test]
fn the_state_becomes_version_2_with_all_that_it_held() {
    let project = project();
    let render = "render --all --skip-tags artifacts -o out --state test-only-state";
    project.ok(&Vec::from_iter(render.split(' ')));
    let before: Value = serde_json::from_slice(&stored(STATE)).unwrap();
    let after: Value = serde_json::from_str(&project.read(STATE)).unwrap();
    for (key, value) in before.as_object().unwrap() {
        assert!(key == "version" || after[key] == *value, "{key}");
    }
    assert_eq!(
        (&before["version"], &after["version"]),
        (&1.into(), &2.into())
    );
    assert_eq!(after["cluster"]["members"]["cp1"], "10.77.0.11");
}
