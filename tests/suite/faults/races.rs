//! These tests run several processes on one state and one output.

use std::thread;

use super::{BAKE, BASE_NEEDS, RENDER, SPEC, assert_no_leftovers, nodebake, outputs, with_base};
use crate::support::{Outcome, Project, Run};

const RACERS: usize = 6;

fn race(project: &Project, arguments: impl Fn(usize) -> String) -> Vec<Outcome> {
    thread::scope(|scope| {
        let commands = (0..RACERS).map(|racer| nodebake(project, &arguments(racer)));
        let running: Vec<_> = commands
            .map(|mut command| scope.spawn(move || command.outcome()))
            .collect();
        running
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

/// Each racer writes something else, and they all start with no state. With no `output`, each
/// writes every node.
fn assert_one_wins_whole(project: &Project, command: &str, output: &str, force: bool) {
    let nodes = if output.is_empty() { "--all" } else { "-n w1" };
    let arguments = |racer, dir| {
        let force = if force { "--force" } else { "" };
        format!("{command} {nodes} -o {dir}/{output} {force} --set defaults.labels.racer=r{racer}")
    };
    let outcomes = race(project, |racer| arguments(racer, "out"));
    let winners: Vec<_> = (0..RACERS)
        .filter(|racer| outcomes[*racer].code == Some(0))
        .collect();
    assert_eq!(
        winners.len(),
        if force { RACERS } else { 1 },
        "{outcomes:#?}"
    );
    for loser in outcomes.iter().filter(|outcome| outcome.code != Some(0)) {
        assert!(
            loser.code == Some(2) && loser.stderr.contains("--force"),
            "{loser}"
        );
    }
    assert_no_leftovers(&project.path("out"), "a race");
    let found = outputs(&project.path("out"));
    let is_whole = winners.iter().any(|racer| {
        nodebake(project, &arguments(*racer, "alone")).succeeds();
        outputs(&project.path("alone")) == found
    });
    assert!(is_whole, "{output} is not what any racer makes alone");
}

#[test]
fn of_racing_renders_one_wins_whole() {
    for (output, force) in [
        ("w1", false),
        ("w1", true),
        ("w1.tar", false),
        ("w1.tar", true),
    ] {
        assert_one_wins_whole(&Project::new(SPEC), RENDER, output, force);
    }
}

#[test(needs = [BASE_NEEDS])]
fn of_racing_bakes_one_wins_with_its_own_records() {
    for force in [false, true] {
        let project = with_base("true");
        assert_one_wins_whole(&project, BAKE, "w1.raw", force);
    }
}

#[test(needs = [BASE_NEEDS])]
fn of_racing_fleets_one_wins_whole() {
    let more: String = (2..9)
        .map(|n| format!("  w{n}: {{address: 10.77.0.2{n}}}\n"))
        .collect();
    for force in [false, false, false, true] {
        assert_one_wins_whole(&Project::new(&format!("{SPEC}{more}")), RENDER, "", force);
    }
    for force in [false, true] {
        let project = with_base("true");
        assert_one_wins_whole(&project, &format!("{BAKE} --format raw"), "", force);
    }
}

#[test]
fn racing_changes_of_the_state_are_all_kept() {
    let project = Project::new(SPEC);
    let outcomes = race(&project, |racer| {
        format!(
            "{RENDER} -n new{racer} -o out{racer} --set nodes.new{racer}.address=10.77.1.{}",
            racer + 1
        )
    });
    assert!(
        outcomes.iter().all(|outcome| outcome.code == Some(0)),
        "{outcomes:#?}"
    );
    let state = project.read(".nodebake/state.json");
    for racer in 0..RACERS {
        assert!(
            state.contains(&format!("\"new{racer}/")),
            "the keys of new{racer} are lost"
        );
        let ca = |racer| project.read(&format!("out{racer}/etc/kubernetes/ssl/ca.pem"));
        assert_eq!(ca(racer), ca(0));
    }
}
