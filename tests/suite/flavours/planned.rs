//! These tests check what scripts and playbooks put in the plan, and what is refused with no appliance.

use serde_json::{Value, json};

use super::{spec, write_public};
use crate::bake::{sh, small};
use crate::cli::assert_has;
use crate::support::{Project, Run};

const PLAYBOOK: &str = "
- import_playbook: more/common.yml
- hosts: all
  roles: [web, linked] # notes.txt is no input
";

fn with_inputs(run: Value) -> Project {
    let project = Project::empty();
    write_public(
        &project,
        &[
            ("a/nodebake.yaml", &spec(json!({"run": run}))),
            ("a/vendor/tool", "1"),
            ("a/site.yml", PLAYBOOK),
            ("a/notes.txt", "1"),
            ("a/more/common.yml", "- {hosts: all, vars_files: [own.yml]}"),
            ("a/more/own.yml", "a: 1"),
            ("a/group_vars/all.yml", "password: '{{ vaulted }}'"),
            ("a/roles/web/tasks/main.yml", "[]"),
            ("a/roles/web/.git/HEAD", "1"),
            ("a/elsewhere/tasks/main.yml", "[]"),
        ],
    );
    sh(&project, "ln -s ../elsewhere a/roles/linked");
    project
}

fn both_kinds() -> Value {
    json!([
        {"content": "true", "with": "vendor", "network": false},
        {"ansible": {"playbook": "site.yml", "vars": {"port": 80}}},
    ])
}

const DIFF: [&str; 6] = [
    "diff",
    "--exit-code",
    "--file=a/nodebake.yaml",
    "--to-spec=b/nodebake.yaml",
    "--skip-tags",
    "artifacts",
];

#[test]
fn a_change_of_any_input_needs_a_new_image() {
    let project = with_inputs(both_kinds());
    sh(
        &project,
        "cp -a a b; cd b; echo 2 >notes.txt; echo 2 >roles/web/.git/HEAD",
    );
    project.ok(&DIFF);

    sh(
        &project,
        r#"cd b; chmod +x vendor/tool; sed -i 's/: 80/: 81/; s/"network": false/"network": true/' nodebake.yaml
        for file in vendor/tool more/own.yml group_vars/all.yml roles/web/tasks/main.yml elsewhere/tasks/main.yml; do
            echo >>$file
        done"#,
    );
    let changed = project.run(&DIFF);
    assert_eq!(changed.code, Some(1), "{changed}");
    assert_has(
        &changed.stdout,
        &[
            "new image",
            "the file vendor/tool given to script 1",
            "the executables given to script 1",
            "the network of script 1",
            "the vars of script 2",
            "the file more/own.yml read by script 2",
            "the file group_vars/all.yml read by script 2",
            "the file roles/web/tasks/main.yml read by script 2",
            "the file roles/linked@/tasks/main.yml read by script 2",
        ],
    );
}

#[test]
fn a_secret_among_the_inputs_is_not_shown() {
    let run =
        json!([{"ansible": {"roles": "web", "vars": {"db_password": "hunter2-a"}}, "with": "key"}]);
    let project = with_inputs(run);
    sh(
        &project,
        "(umask 077; echo hunter2-b >a/key); cp -a a b; sed -i s/hunter2/hunter2x/ b/key b/nodebake.yaml",
    );
    let changed = project.run(&DIFF);
    assert_has(&changed.stdout, &["the vars of script 1", "the file key"]);
    let plan = project.ok(&["plan", "--file=a/nodebake.yaml"]);
    assert_has(&plan, &["Ansible roles (web), with key"]);
    assert!(!format!("{changed}{plan}").contains("hunter2"), "{changed}");
}

#[test]
fn each_bad_entry_is_refused_at_its_place() {
    let project = with_inputs(json!([
        {"content": "true", "ansible": {"roles": "web"}},
        {"ansible": {}},
        {"ansible": {"playbook": "gone.yml"}},
        {"ansible": {"playbook": "roles"}},
        {"ansible": {"roles": "./gone"}},
        {"ansible": {"roles": "web", "rolesPath": "gone"}},
        {"content": "true", "with": "gone"},
        {"content": "true", "with": ["roles/web/tasks", "elsewhere/tasks"]},
        {"content": "true", "with": "."},
    ]));
    let said = project.refused(&["plan", "--file=a/nodebake.yaml"]);
    for (place, cause) in [
        ("run[0]:", "exactly one of `content`, `source` and"),
        ("run[1].ansible:", "exactly one of `playbook` and"),
        ("run[2].ansible.playbook:", "gone.yml"),
        ("run[3].ansible.playbook:", "is a folder"),
        ("run[4].ansible.roles:", "gone"),
        ("run[5].ansible.rolesPath:", "gone"),
        ("run[6].with:", "gone"),
        ("run[7].with:", "two entries are called tasks"),
        ("run[8].with:", "the state"),
    ] {
        let line = said.lines().find(|line| line.contains(place));
        assert_has(line.unwrap_or(&said), &["nodebake.yaml:", place, cause]);
    }
}

const BAKE: [&str; 5] = [
    "bake",
    "--engine=auto",
    "--base=base.raw",
    "--output=out.raw",
    "--skip-tags=artifacts",
];

fn on_small_base(run: Value) -> Project {
    let project = Project::new(&spec(json!({"run": run})));
    small::bare(&project);
    project
}

#[test(needs = [Tool("mke2fs")])]
fn an_offline_bake_refuses_a_script_with_the_network() {
    let project = on_small_base(json!([{"content": "true"}, {"content": "true", "network": true}]));
    let said = project.refused(&[&BAKE[..], &["--offline"]].concat());
    assert_has(&said, &["nodebake.yaml:", "run[1]", "nodebake is offline"]);
    assert!(!project.path("out.raw").exists());
    project.ok(&[&BAKE[..], &["--offline", "--skip-tags=run"]].concat());
}

#[test(needs = [Tool("mke2fs"), Tool("ansible-playbook")])]
fn a_playbook_needs_python_in_the_base_and_ansible_on_the_host() {
    let project = on_small_base(json!([{"ansible": {"roles": "web"}}]));
    let said = project.refused(&BAKE);
    let place = "nodes.pool.run[0]";
    assert_has(&said, &[place, "needs Python", "osPackages.install"]);

    let without = project.command(&BAKE).env("PATH", project.root()).outcome();
    assert_eq!(without.code, Some(1), "{without}");
    assert_has(&without.stderr, &[place, "install ansible-core"]);
    assert!(!project.path("out.raw").exists());
}

#[test]
fn too_little_memory_is_refused() {
    for amount in ["--appliance-memory=64M", "--appliance-memory=4096"] {
        let said = Project::empty().refused(&[&BAKE[..], &[amount]].concat());
        assert_has(&said, &["at least 256M"]);
    }
}

#[test]
fn the_paths_of_an_entry_are_relative_to_the_layer_that_has_it() {
    let project = with_inputs(both_kinds());
    project.write("site/nodebake.yaml", "extends: ../a/nodebake.yaml\n");
    project.ok(&["plan", "--strict", "-f", "site/nodebake.yaml"]);
}
