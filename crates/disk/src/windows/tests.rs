use std::fs;

use nodebake_core::plan::OnChange;
use nodebake_core::plan::{Access, Action, Content, Entry, FileKind, ImagePath, Plan};
use nodebake_core::platform::Os;
use nodebake_core::rootfs::Directory;

use super::{Caseless, tree_differences};

fn tree() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("K/Sub")).unwrap();
    fs::write(root.path().join("K/Sub/Änderung.TXT"), "one").unwrap();
    root
}

#[test]
fn files_are_found_in_any_letter_case() {
    let root = tree();
    let directory = Directory::new(root.path());
    let files = Caseless::new(&directory);
    let text = |path| files.view().text(path).unwrap();
    assert_eq!(text("/k/SUB/änderung.txt").as_deref(), Some("one"));
    assert_eq!(text("/k/sub/änderung.txt/below"), None);
    let (real, stat) = files.locate("/k/sub/New/file".as_ref()).unwrap();
    assert_eq!((real.to_str(), stat), (Some("/K/Sub/New/file"), None));
}

#[test]
fn a_tree_is_judged_by_its_files_alone() {
    let root = tree();
    let file = |path, text: &str| Action::File {
        path: ImagePath::new(path).unwrap(),
        access: Access::root(0o600),
        content: Content::Bytes(text.into()),
        kind: FileKind::Configuration,
    };
    let differences = |action: Action| {
        let mut plan = Plan::new(Os::Windows);
        plan.entries.push(Entry {
            on_change: OnChange::NOTHING,
            step: "",
            action,
        });
        let found = tree_differences(&Directory::new(root.path()), &plan).unwrap();
        let lines = found
            .iter()
            .map(|finding| format!("{} {}", finding.subject, finding.problem));
        lines.collect::<Vec<_>>().join("\n")
    };
    assert_eq!(differences(file("/k/sub/änderung.txt", "one")), "");
    assert_eq!(
        differences(file("/k/sub/änderung.txt", "two")),
        "/k/sub/änderung.txt has other content"
    );
    assert_eq!(differences(file("/k/new", "")), "/k/new is missing");
    assert_eq!(
        differences(file("/k/sub", "")),
        "/k/sub is a directory, not a file"
    );
}
