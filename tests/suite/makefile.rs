//! An ignored test runs only if a make target names it, so each must have one.

use std::process::Command;
use std::{env, fs};

use walkdir::WalkDir;

use crate::support::{Run, repository};

/// The ignored tests that this binary would run with these filters.
fn ignored_tests(filters: &[&str]) -> Vec<String> {
    let mut suite = Command::new(env::current_exe().unwrap());
    let list = suite.args(["--list", "--ignored"]).args(filters).succeeds();
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    names.map(String::from).collect()
}

#[test]
fn every_ignored_test_belongs_to_a_target() {
    let makefile = fs::read_to_string(repository("Makefile")).unwrap();
    let filters: Vec<_> = (makefile.lines())
        .filter_map(|line| line.strip_prefix("\t$(SLOW) "))
        .flat_map(str::split_whitespace)
        .collect();
    assert!(!filters.is_empty(), "no recipe starts with $(SLOW)");
    for filter in &filters {
        let selected = ignored_tests(&[filter]);
        assert!(!selected.is_empty(), "`{filter}` selects no ignored test");
    }

    let selected = ignored_tests(&filters);
    let mut left_out = ignored_tests(&[]);
    left_out.retain(|name| !selected.contains(name));
    assert!(left_out.is_empty(), "no make target runs {left_out:?}");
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
