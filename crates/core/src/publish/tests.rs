use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::*;
use crate::error::exit_status;
use crate::report::Recorder;

fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn make_directory(path: &Path, file: &str, force: bool) -> Result<()> {
    check_directory(path, force)?;
    let drafts = Drafts::beside(path, force)?;
    fs::create_dir(drafts.path(path))?;
    fs::write(drafts.path(path).join(file), file)?;
    drafts.publish(&[Draft::new(path, false)], &[], &Recorder::default())
}

#[track_caller]
fn assert_refused(result: Result<()>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "{error:#}");
    assert_eq!(exit_status(&error), 2);
}

#[test]
fn a_file_is_replaced_only_by_force_and_a_link_is_not_followed() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("new/file");
    let link = dir.path().join("link");
    write_file(&file, b"one", 0o664, false).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o664);
    assert_refused(write_file(&file, b"two", 0o600, false), "pass --force");
    symlink(&file, &link).unwrap();
    write_file(&link, b"three", 0o600, true).unwrap();
    assert_eq!(fs::read(&file).unwrap(), b"one");
    assert_eq!(fs::read(&link).unwrap(), b"three");
    assert_eq!(names(dir.path()), ["link", "new"]);
    assert_refused(check_file(dir.path(), true), "is a directory");
    assert_refused(check_file(&file.join("below"), true), "is not a directory");
    let socket = dir.path().join("socket");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert_refused(check_file(&socket, true), "not a regular file");
}

#[test]
fn force_replaces_only_a_directory_that_nodebake_made() {
    let dir = TempDir::new().unwrap();
    let [ours, theirs, copy, link] =
        ["ours", "theirs", "copy", "link/"].map(|name| dir.path().join(name));
    fs::create_dir(&ours).unwrap();
    make_directory(&ours, "one", false).unwrap();
    assert_refused(make_directory(&ours, "two", false), "pass --force");
    make_directory(&ours, "two", true).unwrap();
    assert_eq!(names(&ours), ["two"]);

    fs::create_dir_all(theirs.join("thesis")).unwrap();
    let copied = std::process::Command::new("cp")
        .arg("-a")
        .args([&ours, &copy])
        .status();
    assert!(copied.unwrap().success());
    symlink(&ours, dir.path().join("link")).unwrap();
    assert_refused(make_directory(&theirs, "x", true), "did not make");
    assert_refused(make_directory(&copy, "x", true), "did not make");
    assert_refused(make_directory(&link, "x", true), "not a directory");
    assert_refused(
        make_directory(&ours.join(".."), "x", true),
        "cannot be an output",
    );
    assert_eq!(names(&theirs), ["thesis"]);
}

#[test]
fn of_racing_writers_one_wins_whole() {
    for force in [false, true] {
        let dir = TempDir::new().unwrap();
        let file = &dir.path().join("file");
        let tree = &dir.path().join("tree");
        let wins = std::thread::scope(|scope| {
            let racers = ["a", "b", "c", "d", "e", "f"].map(|name| {
                scope.spawn(move || {
                    let results = [
                        write_file(file, name.as_bytes(), 0o644, force),
                        make_directory(tree, name, force),
                    ];
                    results.iter().flatten().count()
                })
            });
            racers.map(|racer| racer.join().unwrap())
        });
        assert_eq!(wins.iter().sum::<usize>(), if force { 12 } else { 2 });
        assert_eq!(names(tree).len(), 1);
        assert!(!names(dir.path()).iter().any(|name| name.contains("-tmp-")));
    }
}

#[test]
fn leftovers_are_cleared_but_not_the_work_of_a_living_run() {
    let dir = TempDir::new().unwrap();
    for name in [".nodebake-tmp-dead/sub", ".nodebake-tmp-live", ".other"] {
        fs::create_dir_all(dir.path().join(name)).unwrap();
    }
    let live = fs::File::open(dir.path().join(".nodebake-tmp-live")).unwrap();
    live.lock().unwrap();
    drop(Scratch::within(dir.path()).unwrap());
    drop(Scratch::within(&dir.path().join("made/for/nothing")).unwrap());
    assert_eq!(names(dir.path()), [".nodebake-tmp-live", ".other"]);
}
