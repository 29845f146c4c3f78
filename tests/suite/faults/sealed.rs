//! These tests kill and race the writers of an encrypted state. The real `age` opens the state.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::sweep::{Density, Fault};
use super::{RENDER, SPEC, names, nodebake, sh};
use crate::support::{Project, Run};

fn sealed() -> Project {
    let project = Project::new(SPEC);
    sh(
        &project,
        r#"age-keygen -o key; echo "state: {recipients: $(age-keygen -y key)}" >>nodebake.yaml"#,
    );
    project
}

fn with_key(project: &Project, arguments: &str) -> Command {
    nodebake(project, &format!("{arguments} --identity key"))
}

fn opened(project: &Project) -> Option<Value> {
    let exists = project.path(".nodebake/state.age").exists();
    exists.then(|| {
        serde_json::from_str(&sh(project, "age --decrypt -i key .nodebake/state.age")).unwrap()
    })
}

#[test(needs = [Tool("age"), Tool("strace")])]
fn a_killed_write_leaves_a_whole_state_and_no_plain_text() {
    for (arguments, is_first) in [("certs issue", true), ("certs renew", false)] {
        let project = sealed();
        with_key(&project, "certs issue").succeeds();
        let start_again = || {
            if is_first {
                fs::remove_dir_all(project.path(".nodebake")).unwrap();
                project.forget_fingerprints();
            }
        };
        let authorities = || opened(&project).map(|state| state["authorities"].clone());
        start_again();
        let faults = Fault::all(&project, &with_key(&project, arguments), Density::Ends);
        let original = authorities();
        let mut struck = 0;
        for fault in &faults {
            start_again();
            struck += usize::from(
                fault
                    .strike(&project, &with_key(&project, arguments))
                    .is_some(),
            );
            assert_eq!(
                sh(&project, "grep -rls 'PRIVATE KEY' . || true"),
                "",
                "{fault}"
            );
            let stored = authorities();
            with_key(&project, arguments).succeeds();
            assert!(
                if is_first {
                    stored.is_none() || stored == authorities()
                } else {
                    authorities() == original
                },
                "{fault}"
            );
            assert_eq!(
                names(&project.path(".nodebake")),
                [".gitignore", "lock", "state.age"],
                "{fault}"
            );
        }
        assert!(struck >= 3, "{struck} of {}", faults.len());
    }
}

#[test(needs = [Tool("age"), Tool("strace")])]
fn a_plain_state_keeps_its_ca_wherever_its_encryption_is_killed() {
    let project = sealed();
    nodebake(&project, "certs issue --set state.recipients=[]").succeeds();
    let plain: Value = serde_json::from_str(&project.read(".nodebake/state.json")).unwrap();
    sh(&project, "cp -a .nodebake plain");
    for fault in Fault::all(&project, &with_key(&project, "certs issue"), Density::Ends) {
        sh(&project, "rm -r .nodebake; cp -a plain .nodebake");
        fault.strike(&project, &with_key(&project, "certs issue"));
        with_key(&project, "certs issue").succeeds();
        assert_eq!(
            opened(&project).unwrap()["authorities"],
            plain["authorities"],
            "{fault}"
        );
        assert_eq!(
            names(&project.path(".nodebake")),
            [".gitignore", "lock", "state.age"],
            "{fault}"
        );
    }
}

#[test(needs = [Tool("age"), Tool("strace")])]
fn racing_changes_are_all_kept() {
    let project = sealed();
    let start = |number: usize| {
        let address = format!("nodes.new{number}.address=10.77.1.{number}");
        let arguments = format!("{RENDER} -n new{number} -o out{number} --set {address}");
        let mut command = with_key(&project, &arguments);
        std::thread::spawn(move || command.succeeds())
    };
    let racers: Vec<_> = (1..7).map(start).collect();
    for racer in racers {
        racer.join().unwrap();
    }
    let state = opened(&project).unwrap();
    for number in 1..7 {
        assert!(
            state["leaves"]
                .as_object()
                .unwrap()
                .keys()
                .any(|leaf| leaf.starts_with(&format!("new{number}/")))
        );
        assert_eq!(
            state["authorities"]["ca"]["cert"],
            project.read(&format!("out{number}/etc/kubernetes/ssl/ca.pem"))
        );
    }
}
