//! Every test is run by a make target, and one that cannot run never counts as passed.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::{env, fs};

use clap::ValueEnum;
use walkdir::WalkDir;

use crate::cli::assert_has;
use crate::support::{Need, Project, Run, Tier, repository, runner};
use crate::versions::judge;

fn target_of(tier: Tier) -> String {
    match tier {
        Tier::Quick => "test".to_owned(),
        _ => format!("test-{tier}"),
    }
}

/// The commands that make runs for a target.
fn commands_of(target: &str) -> String {
    let mut make = Command::new("make");
    make.args(["--dry-run", target]).current_dir(repository(""));
    make.env_remove("MAKEFLAGS").succeeds()
}

#[test(needs = [Tool("make")])]
fn each_tier_has_tests_and_a_make_target() {
    for &tier in Tier::value_variants() {
        let command = match tier {
            Tier::Quick => "cargo test --locked",
            _ => "cargo test --locked --test suite -- --test-threads=1",
        };
        let expected = format!("TIER={tier} {command}");
        let target = target_of(tier);
        assert!(
            commands_of(&target).lines().any(|line| line == expected),
            "`make {target}` does not run {expected:?}"
        );
        let has_tests = runner::tests().iter().any(|test| test.tier == tier);
        assert!(has_tests, "no test is in the tier {tier}");
    }
}

/// The script of each part of the lab, by the part's name.
fn lab_parts() -> BTreeMap<String, String> {
    let mut parts = BTreeMap::new();
    for entry in fs::read_dir(repository("tests/lab/parts")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        parts.insert(name, fs::read_to_string(&path).unwrap());
    }
    parts
}

/// The parts that a target sets up, with those that they need in turn.
fn parts_of(target: &str, parts: &BTreeMap<String, String>) -> BTreeSet<String> {
    let commands = commands_of(target);
    let mut pending: Vec<&str> = Vec::new();
    for line in commands.lines() {
        match line.strip_prefix("tests/lab/setup.sh") {
            Some("") => {
                let by_default = parts
                    .iter()
                    .filter(|(_, script)| !script.contains("# On request."));
                pending.extend(by_default.map(|(name, _)| name.as_str()));
            }
            Some(names) => pending.extend(names.split_whitespace()),
            None => {}
        }
    }
    let mut set_up = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if set_up.insert(name.to_owned()) {
            let lines = parts[name].lines();
            let needed = lines.filter_map(|line| line.strip_prefix("need "));
            pending.extend(needed.flat_map(str::split_whitespace));
        }
    }
    set_up
}

/// A lab that other targets have filled would hide a part that this one forgets.
#[test(needs = [Tool("make")])]
fn each_target_sets_up_the_lab_entries_that_its_tests_need() {
    let parts = lab_parts();
    let mut forgotten = BTreeSet::new();
    for &tier in Tier::value_variants() {
        let target = target_of(tier);
        let set_up = parts_of(&target, &parts);
        let tests = runner::tests().into_iter().filter(|test| test.tier == tier);
        for entry in tests.flat_map(|test| Need::All(test.needs).lab_entries()) {
            let makes_entry = format!("entry {entry} ");
            for (name, script) in &parts {
                if script.contains(&makes_entry) && !set_up.contains(name) {
                    forgotten.insert(format!("`make {target}` lacks the part {name}"));
                }
            }
        }
    }
    assert!(forgotten.is_empty(), "{forgotten:#?}");
}

/// The targets run only this binary, so an ignored unit test would never run.
#[test]
fn no_unit_test_is_ignored() {
    for entry in WalkDir::new(repository("src")) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") {
            let ignores = fs::read_to_string(&path).unwrap().contains("#[ignore");
            assert!(!ignores, "{}: move the test to tests/suite", path.display());
        }
    }
}

/// Returns a command that runs this test binary with an empty lab, and with none of the present run's settings.
fn suite(empty_lab: &Project) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    for name in ["CI", "TIER", "REHEARSAL"] {
        command.env_remove(name);
    }
    command.env("NODEBAKE_LAB", empty_lab.root());
    command
}

#[test]
fn a_test_whose_need_is_missing_is_skipped_and_fails_in_ci() {
    const NAME: &str = "versions::accepted_by_1_34";
    let lab = Project::empty();
    let skipped = suite(&lab).arg(NAME).outcome();
    assert_eq!(skipped.code, Some(0), "{skipped}");
    assert_has(&skipped.stdout, &["0 passed; 0 failed; 1 ignored"]);
    assert_has(&skipped.stderr, &[&format!("SKIPPED {NAME}: "), "setup.sh"]);

    let failed = suite(&lab).arg(NAME).env("CI", "true").outcome();
    assert_eq!(failed.code, Some(101), "{failed}");
    assert_has(&failed.stdout, &["0 passed; 1 failed", "setup.sh"]);
}

#[test]
fn a_slow_test_runs_only_in_its_tier() {
    const NAME: &str = "boot::tutorial::leads_to_a_pod_on_three_nodes";
    let lab = Project::empty();
    assert!(!suite(&lab).arg("--list").succeeds().contains(NAME));
    assert_has(
        &suite(&lab).arg(NAME).succeeds(),
        &["TIER=tutorial runs it", "0 passed"],
    );
    let listed = suite(&lab).arg("--list").env("TIER", "tutorial").succeeds();
    assert_eq!(listed, format!("{NAME}: test\n"));

    let misspelt = suite(&lab).env("TIER", "tutoral").outcome();
    assert_eq!(misspelt.code, Some(2), "{misspelt}");
}

#[test(needs = [judge::NEEDS])]
fn a_rehearsal_needs_less_of_the_lab_and_never_counts_as_passed() {
    const NAME: &str = "versions::differential::of_every_minor_the_components_agree_with_nodebake";
    let lab = Project::empty();
    let rehearsed = suite(&lab).arg(NAME).env("REHEARSAL", "true").succeeds();
    assert_has(&rehearsed, &["REHEARSED", "0 passed; 0 failed; 1 ignored"]);
    let skipped = suite(&lab).arg(NAME).env("TIER", "matrix").succeeds();
    assert_has(&skipped, &["SKIPPED"]);
}
