//! These tests map image-builder's custom roles to `run`.

use serde_json::{Value, json};

use super::spec;
use crate::support::Project;

#[test]
fn custom_roles_surround_the_scripts_of_the_spec() {
    let project = Project::new(&spec(json!({"run": [{"content": "own"}]})));
    project.write("ansible/roles/cis/tasks/main.yml", "[]");
    let variables = json!({
        "node_custom_roles_pre": "cis",
        "node_custom_roles_post": "acme.base.motd mine/agent",
        "site": "a b",
        "ansible_common_vars": "level=1 site=\"{{user `site`}}\"",
        "ansible_user_vars": "level=2",
    });
    project.write("vars.json", variables.to_string());
    let outcome = project.run(&["spec", "--json", "--var-file", "vars.json"]);
    assert!(!outcome.stderr.contains("warning"), "{outcome}");
    let effective: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let run = &effective["nodes"]["pool"]["run"];
    let root = project.root().canonicalize().unwrap();
    let [before, after] = [0, 2].map(|index| &run[index]["ansible"]);
    assert_eq!(before["roles"], "cis", "{run}");
    assert_eq!(run[1]["content"], "own");
    assert_eq!(
        after["roles"],
        json!(["acme.base.motd", root.join("mine/agent")])
    );
    assert_eq!(after["rolesPath"], json!(root.join("ansible/roles")));
    assert_eq!(after["vars"], json!({"level": "2", "site": "a b"}));
}
