//! Items of `files` that would not give the node what the user meant.

use crate::cli::{CLUSTER, assert_has, render, with_settings};
use crate::support::Project;
use crate::verify::program;
use crate::windows;

fn warnings(project: &Project, settings: &[&str]) -> String {
    let outcome = project.run(&with_settings(
        &["plan", "-n", "w1", "--skip-tags", "artifacts"],
        settings,
    ));
    assert_eq!(outcome.code, Some(0), "{outcome}");
    outcome.stderr
}

#[test]
fn a_program_for_another_platform_is_reported() {
    let project = Project::new(CLUSTER);
    let mut large = program("large");
    large.resize(2 << 20, 0);
    project.write("tools/large", large);
    project.write("tools/runsc", program("runsc"));
    let mut firmware = program("firmware");
    firmware[18] = 247;
    project.write("tools/filter.o", firmware);
    project.write("tools/boot.efi", windows::site::program("boot"));

    let folder = "nodes.w1.files=[{path: /opt/tools, source: tools}]";
    assert!(!warnings(&project, &[folder]).contains("built for"));
    assert_has(
        &warnings(&project, &[folder, "nodes.w1.arch=arm64"]),
        &[
            "/opt/tools/large is built for linux/amd64",
            "linux/arm64",
            "1 more file",
        ],
    );
    let file = "nodes.w1.files=[{path: /k/runsc, source: tools/runsc}]";
    assert_has(
        &warnings(&project, &[file, "nodes.w1.os=windows"]),
        &["/k/runsc is built for linux/amd64", "windows/amd64"],
    );
}

#[test]
fn only_a_folder_goes_to_a_path_that_ends_in_a_slash() {
    let project = Project::new(CLUSTER);
    project.write("notes/a.txt", "text");
    for (item, example) in [
        ("source: notes/a.txt", "/opt/notes/a.txt"),
        ("content: text", "/opt/notes/NAME"),
    ] {
        let setting = format!("defaults.files=[{{path: /opt/notes/, {item}}}]");
        assert_has(
            &project.refused(&["plan", "--set", &setting]),
            &["names a folder", example],
        );
    }
    render(
        &project,
        &["defaults.files=[{path: /opt/notes/, source: notes}]"],
    );
    assert_eq!(project.read("out/w1/opt/notes/a.txt"), "text");
}
