//! These tests fill up real disks: the host's, which is a small tmpfs here, and the image's.

use super::{BAKE, BASE_NEEDS, RENDER, digest, nodebake, sh, under, with_base};
use crate::support::{Project, Run};

/// This script gives the command more and more room in `disk/`, starting with none, until it
/// succeeds. For each failure it prints the status, the message and the files that were left.
const GROW: &str = r#"
mkdir -p disk
mount -t tmpfs -o size=32M tmpfs disk
free=0
while :; do
    rm -f disk/filler
    fallocate -l $(($(df --output=avail disk | tail -n 1) - free))K disk/filler
    status=0
    "$@" >/dev/null 2>said || status=$?
    [ $status != 0 ] || break
    echo "$status|$(tail -n 1 said)|$(cd disk; find . -mindepth 1 ! -name filler ! -path './state*' -printf '%P ')"
    free=$((free * 3 / 8 * 4 + 4))
done
rm -rf whole
cp -a disk whole
"#;

/// Returns how often the disk was too small.
fn grow(project: &Project, arguments: &str) -> usize {
    let outer = ["unshare", "--mount", "sh", "-ec", GROW, "sh"];
    let failures = under(&outer, &nodebake(project, arguments)).succeeds();
    for failure in failures.lines() {
        let is_clean = failure.starts_with("1|") && failure.ends_with('|');
        assert!(
            is_clean && failure.contains("No space left"),
            "{arguments}: {failure}"
        );
    }
    println!(
        "{} full disks: nodebake {arguments}",
        failures.lines().count()
    );
    failures.lines().count()
}

#[test(needs = [BASE_NEEDS, Root])]
fn an_output_on_a_full_disk_is_absent_until_it_fits_whole() {
    let project = with_base("true");
    let base = digest(&project.path("base.raw"));
    for (command, output) in [
        (RENDER, "w1"),
        (RENDER, "w1.tar"),
        (RENDER, "w1.zip"),
        (BAKE, "w1.raw"),
    ] {
        let command = match command {
            BAKE => format!("{BAKE} --no-provenance -n w1"),
            _ => format!("{command} -n w1"),
        };
        nodebake(&project, &format!("{command} -o {output}")).succeeds();
        assert!(grow(&project, &format!("{command} -o disk/{output}")) > 1);
        let copy = project.path("whole").join(output);
        assert_eq!(digest(&copy), digest(&project.path(output)), "{output}");
    }
    assert_eq!(digest(&project.path("base.raw")), base);
}

#[test(needs = [Root, Tool("unshare")])]
fn a_state_on_a_full_disk_is_made_once_there_is_room() {
    let project = Project::new(super::SPEC);
    assert!(grow(&project, "certs issue --state disk/state") > 1);
    project.ok(&[
        "certs",
        "issue",
        "--state",
        "whole/state",
        "--read-only-state",
    ]);
    assert_eq!(
        super::names(&project.path("whole/state")),
        [".gitignore", "lock", "state.json"]
    );
    assert_eq!(project.read("whole/state/.gitignore"), "*\n");
}

#[test(needs = [BASE_NEEDS])]
fn an_image_that_is_short_of_inodes_is_refused() {
    let project = with_base("true");
    sh(
        &project,
        "mke2fs -Fq -t ext4 -b 4096 -N 48 -d tree base.raw 16M",
    );
    let outcome = nodebake(&project, &format!("{BAKE} -n cp1 -o out/cp1.raw")).outcome();
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains("more files"),
        "{outcome}"
    );
    assert!(!project.path("out").exists());
}

#[test(needs = [BASE_NEEDS, Root])]
fn images_that_cannot_fit_are_refused_before_any_is_written() {
    let project = with_base("head -c 6M /dev/urandom >usr/bin/large");
    let small = r#"mkdir disk; mount -t tmpfs -o size=8M tmpfs disk; exec "$@""#;
    let bake = nodebake(&project, &format!("{BAKE} --all -o disk/images"));
    let outcome = under(&["unshare", "--mount", "sh", "-ec", small, "sh"], &bake).outcome();
    assert!(
        outcome.code == Some(1) && !outcome.stderr.contains("Writing"),
        "{outcome}"
    );
    crate::cli::assert_has(&outcome.stderr, &["No space left", "the images need about"]);
}
