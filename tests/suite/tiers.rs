//! Every test is run by a make target, and one that cannot run never counts as passed.

use std::process::Command;
use std::{env, fs};

use clap::ValueEnum;
use walkdir::WalkDir;

use crate::cli::assert_has;
use crate::support::{Project, Run, Tier, repository, runner};
use crate::versions::judge;

#[test]
fn each_tier_has_tests_and_a_make_target() {
    let makefile = fs::read_to_string(repository("Makefile")).unwrap();
    for &tier in Tier::value_variants() {
        let (target, command) = match tier {
            Tier::Quick => ("test:".to_owned(), "cargo test --locked"),
            _ => (format!("test-{tier}:"), "$(SLOW)"),
        };
        let expected = format!("\tTIER={tier} {command}");
        let mut recipe = makefile
            .lines()
            .skip_while(|line| !line.starts_with(&target))
            .take_while(|line| !line.is_empty());
        assert!(
            recipe.any(|line| line == expected),
            "the Makefile has no `{target}` with the line {expected:?}"
        );
        let has_tests = runner::tests().iter().any(|test| test.tier == tier);
        assert!(has_tests, "no test is in the tier {tier}");
    }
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
