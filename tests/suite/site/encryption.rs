//! These tests check which encryption keys each API server gets in each phase of a rotation.

use serde_json::Value;

use super::yaml;
use crate::cli::assert_has;
use crate::silent::{RENDER, project, render, rendered};
use crate::support::Project;

const CONFIG: &str = "out/cp1/etc/kubernetes/ssl/encryption.yaml";
const ROTATE: [&str; 2] = ["encryption", "rotate"];

/// Stands for the `identity` provider, or for no encryption file at all.
const UNENCRYPTED: &str = "plain";

/// Renders the cluster, and returns the names of its encryption keys. The API server writes with
/// the first key.
fn render_key_names(project: &Project) -> Vec<String> {
    project.ok(&RENDER);
    // A worker gets no keys.
    assert!(!project.path(&CONFIG.replace("cp1", "w1")).exists());
    if !project.path(CONFIG).exists() {
        return vec![UNENCRYPTED.into()];
    }
    let name = |provider: &Value| {
        provider["secretbox"]["keys"][0]["name"]
            .as_str()
            .unwrap_or(UNENCRYPTED)
            .to_owned()
    };
    yaml(project, CONFIG)["resources"][0]["providers"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

/// Rotates the key, and returns the keys of the last phase. Each phase must read what its neighbouring phases write.
fn rotate(project: &Project) -> Vec<String> {
    let mut before = render_key_names(project);
    for phase in 1..=3 {
        assert_has(
            &project.run(&ROTATE).stderr,
            &[&format!("phase {phase} of 3")],
        );
        if phase < 3 {
            // The next phase is refused until cp1 has been rendered for this one.
            assert_has(&project.refused(&ROTATE), &["has been made for cp1,"]);
            assert_has(
                &project.refused(&["certs", "rotate-ca"]),
                &["another rotation"],
            );
        }
        let after = render_key_names(project);
        assert!(
            after.contains(&before[0]) && before.contains(&after[0]),
            "{before:?} to {after:?}"
        );
        before = after;
    }
    before
}

/// Replaces the spec with the standard one plus `extra_yaml`, and keeps the state.
fn replace_spec(project: &Project, extra_yaml: &str) {
    let throwaway = self::project("v1.34.3", extra_yaml);
    project.write("nodebake.yaml", throwaway.read("nodebake.yaml"));
}

#[test]
fn a_new_cluster_has_a_key_which_is_replaced_retired_and_at_last_dropped() {
    let project = rendered("");
    let first = render_key_names(&project);
    let second = rotate(&project);
    assert!(first[0] != second[0] && first[1..] == [UNENCRYPTED] && second[1..] == [UNENCRYPTED]);
    replace_spec(&project, "cluster: {encryption: {readRetiredKeys: true}}");
    assert_eq!(
        render_key_names(&project),
        [&*second[0], &first[0], UNENCRYPTED]
    );
    replace_spec(
        &project,
        "defaults: {apiServer: {extraArgs: {encryption-provider-config: /own}}}",
    );
    assert_has(
        &project.refused(&RENDER),
        &["already encrypted could not be read"],
    );
    replace_spec(&project, "cluster: {encryption: {enabled: false}}");
    assert_has(
        &render(&project).stderr,
        &["stores its Secrets encrypted", "nodebake encryption rotate"],
    );
    assert_eq!(render_key_names(&project), second);
    assert_eq!(rotate(&project), [UNENCRYPTED]);
    assert_has(&project.refused(&ROTATE), &["there is no key to replace"]);
}

#[test]
fn a_state_without_keys_stays_unencrypted_until_it_is_rotated() {
    let project = rendered("");
    // Removing the cipher fields imitates a state file from a release without encryption.
    let mut state: Value = serde_json::from_str(&project.read(".nodebake/state.json")).unwrap();
    state
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.to_lowercase().contains("cipher"));
    project.write(".nodebake/state.json", state.to_string());
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    assert_eq!(render_key_names(&project), [UNENCRYPTED]);
    replace_spec(&project, "cluster: {encryption: {}}");
    assert_has(
        &render(&project).stderr,
        &["stores its Secrets unencrypted"],
    );
    assert_eq!(render_key_names(&project), [UNENCRYPTED]);
    assert_eq!(rotate(&project).len(), 2);
}
