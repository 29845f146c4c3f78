//! These tests kill, stop or refuse space to a render, a bake and a state write, at any point.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::sweep::{Density, Fault};
use super::{
    BAKE, BASE_NEEDS, RENDER, SPEC, assert_no_leftovers, digest, names, nodebake, outputs,
    with_base,
};
use crate::support::{Project, Run, rehearsal};

/// These files describe an image. Each may be absent, but must never describe another image.
const RECORDS: [&str; 5] = [
    ".sha256",
    ".manifest.json",
    ".cdx.json",
    ".spdx.json",
    ".intoto.json",
];

/// The digest of each output, by its name.
type Outputs = BTreeMap<String, String>;

/// Asserts that each output is whole, and that all are of one run unless a killed run left its note.
/// The note is removed from `found`.
fn assert_old_or_new(fault: &Fault, found: &mut Outputs, old: &Outputs, new: &Outputs) {
    let is_record = |name: &&String| RECORDS.iter().any(|suffix| name.ends_with(suffix));
    if !(fault.is_fatal() && found.remove("UNFINISHED.txt").is_some()) {
        let are_all_of = |run: &&Outputs| {
            let mut names = old.keys().filter(|name| !is_record(name));
            names.all(|name| run.get(name) == found.get(name))
        };
        let is_one_run = [old, new].iter().any(are_all_of);
        assert!(is_one_run, "{fault} left old and new outputs, and no note");
    }
    for name in old.keys().filter(|name| !is_record(name)) {
        let whole = [old, new]
            .into_iter()
            .find(|run| run.get(name) == found.get(name));
        let whole = whole.unwrap_or_else(|| panic!("{fault}: {name} is neither old nor new"));
        for record in RECORDS.map(|suffix| format!("{name}{suffix}")) {
            let fits = found
                .get(&record)
                .is_none_or(|digest| Some(digest) == whole.get(&record));
            assert!(fits, "{fault}: {record} is another image's");
        }
    }
    assert!(
        found.keys().all(|name| old.contains_key(name)),
        "{fault}: {found:?}"
    );
}

/// Replaces the outputs in `out/` with newer ones, once under each fault.
fn replace(project: &Project, arguments: &str, density: Density) {
    let out = project.path("out");
    let version = |label| {
        let setting = format!("--force --set defaults.labels.version={label}");
        nodebake(project, &format!("{arguments} {setting}"))
    };
    version("old").succeeds();
    let old = outputs(&out);
    let inputs = || {
        ["base.raw", ".nodebake"]
            .map(|name| project.path(name))
            .map(|path| path.exists().then(|| digest(&path)))
    };
    let before = inputs();
    let faults = Fault::all(project, &version("new"), density);
    let new = outputs(&out);
    assert_ne!(old, new);
    version("old").succeeds();
    let mut struck = 0;
    for fault in &faults {
        let outcome = fault.strike(project, &version("new"));
        let mut found = outputs(&out);
        assert_old_or_new(fault, &mut found, &old, &new);
        if outcome
            .as_ref()
            .is_none_or(|outcome| outcome.code == Some(0))
        {
            assert_eq!(found, new, "{fault} passed for a success");
        }
        if !fault.is_fatal() {
            assert_no_leftovers(&out, &fault.to_string());
        }
        version("old").succeeds();
        assert_eq!(outputs(&out), old, "the run after {fault}");
        assert_no_leftovers(&out, &format!("the run after {fault}"));
        struck += usize::from(outcome.is_some());
    }
    assert_eq!(inputs(), before);
    report(arguments, struck, faults.len());
    fs::remove_dir_all(out).unwrap();
}

/// Makes a new output, once under each fault. The leftovers of a run must not hinder the next run.
fn create(project: &Project, arguments: &str, output: &str, density: Density) {
    let out = project.path("out");
    let command = || nodebake(project, &format!("{arguments} -o out/{output}"));
    command().succeeds();
    fs::remove_dir_all(&out).unwrap();
    let faults = Fault::all(project, &command(), density);
    let whole = outputs(&out);
    let mut struck = 0;
    for fault in &faults {
        fs::remove_dir_all(&out).unwrap();
        struck += usize::from(fault.strike(project, &command()).is_some());
        let found = outputs(&out);
        assert!(
            found
                .iter()
                .all(|(name, digest)| whole.get(name) == Some(digest)),
            "{fault}"
        );
        command()
            .args(found.contains_key(output).then_some("--force"))
            .succeeds();
        assert_eq!(outputs(&out), whole, "the run after {fault}");
        assert_no_leftovers(&out, &format!("the run after {fault}"));
    }
    report(&format!("{arguments} -o {output}"), struck, faults.len());
    fs::remove_dir_all(out).unwrap();
}

/// With `is_first`, each run starts with no state.
fn write_state(arguments: &str, is_first: bool, density: Density) {
    let project = Project::new(SPEC);
    let dir = project.path(".nodebake");
    let authorities = || {
        let state: Value = serde_json::from_slice(&fs::read(dir.join("state.json")).ok()?).unwrap();
        Some(state["authorities"].clone())
    };
    let command = || nodebake(&project, arguments);
    if !is_first {
        project.ok(&["certs", "issue"]);
    }
    let faults = Fault::all(&project, &command(), density);
    let original = authorities();
    let mut struck = 0;
    for fault in &faults {
        if is_first {
            fs::remove_dir_all(&dir).unwrap();
            project.forget_fingerprints();
        }
        struck += usize::from(fault.strike(&project, &command()).is_some());
        let has_draft = dir.join("state.json.new").exists();
        assert!(fault.is_fatal() || !has_draft, "{fault} left keys behind");
        let stored = authorities();
        assert!(is_first || stored == original, "{fault}");
        command().succeeds();
        assert!(
            stored.is_none() || stored == authorities(),
            "{fault}: a second CA"
        );
        assert_eq!(names(&dir), [".gitignore", "lock", "state.json"], "{fault}");
        assert_eq!(project.read(".nodebake/.gitignore"), "*\n", "{fault}");
        let modes = [&dir, &dir.join("state.json")]
            .map(|path| fs::metadata(path).unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o700, 0o600], "{fault}");
    }
    report(arguments, struck, faults.len());
}

fn report(arguments: &str, struck: usize, tried: usize) {
    println!("{struck} faults struck: nodebake {arguments}");
    assert!(
        struck >= 3 && struck * 2 > tried,
        "only {struck} of {tried} faults struck"
    );
}

#[test(needs = [Tool("strace")])]
fn a_killed_render_leaves_the_old_directory_or_the_new() {
    replace(
        &Project::new(SPEC),
        &format!("{RENDER} -n w1 -o out/w1"),
        Density::Ends,
    );
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn a_killed_bake_leaves_the_old_image_or_the_new() {
    let project = with_base("true");
    replace(
        &project,
        &format!("{BAKE} -n w1 -o out/w1.raw"),
        Density::Ends,
    );
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn a_rename_that_fails_leaves_all_that_was_there_and_nothing_else() {
    let project = with_base("true");
    let out = project.path("out");
    for command in [RENDER, &format!("{BAKE} --format raw")] {
        // After this run the state does not change, so each later rename is that of an output.
        nodebake(&project, &format!("{command} --all --force -o first")).succeeds();
        let version = |label| {
            let setting = format!("--force --set defaults.labels.version={label}");
            nodebake(&project, &format!("{command} --all -o out {setting}"))
        };
        // One node is replaced, and the other is new.
        version("old").args(["--limit", "cp1"]).succeeds();
        let old = outputs(&out);
        let faults = Fault::all(&project, &version("new"), Density::Renames);
        fs::remove_dir_all(&out).unwrap();
        version("old").args(["--limit", "cp1"]).succeeds();
        assert!(faults.len() >= 3);
        for fault in &faults {
            let outcome = fault.strike(&project, &version("new")).unwrap();
            assert_eq!(outcome.code, Some(1), "{fault}: {outcome}");
            assert_eq!(outputs(&out), old, "{fault}");
            assert_no_leftovers(&out, &fault.to_string());
        }
        fs::remove_dir_all(&out).unwrap();
    }
}

#[test(needs = [Tool("strace")])]
fn a_killed_first_run_leaves_no_state_or_a_whole_one() {
    write_state("certs issue", true, Density::Throughout);
}

#[test(needs = [Tool("strace")])]
fn a_renewal_that_is_told_to_stop_leaves_no_second_copy_of_the_keys() {
    write_state("certs renew", false, Density::Throughout);
}

#[test(tier = Faults, needs = [Tool("strace")])]
fn a_render_is_struck_throughout() {
    let project = Project::new(SPEC);
    for output in [
        "--all -o out",
        "-n cp1 -o out/cp1.tar.gz",
        "-n w1 -o out/w1.zip",
    ] {
        let arguments = format!("{RENDER} {output}");
        rehearsal::part(|| replace(&project, &arguments, Density::Throughout));
    }
    create(
        &project,
        &format!("{RENDER} -n w1"),
        "w1.tar",
        Density::Throughout,
    );
}

#[test(tier = Faults, needs = [BASE_NEEDS, Tool("strace")])]
fn a_bake_is_struck_throughout() {
    let project = with_base("true");
    let arguments = format!("{BAKE} -n w1");
    rehearsal::part(|| create(&project, &arguments, "w1.raw", Density::Throughout));
    replace(
        &project,
        &format!("{BAKE} --all -o out"),
        Density::Throughout,
    );
}

#[test(tier = Faults, needs = [Tool("strace")])]
fn a_change_of_the_state_is_struck_throughout() {
    write_state("token rotate", false, Density::Throughout);
}
