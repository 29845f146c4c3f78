//! These tests use bases that are truncated or that change, and awkward file names.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use super::{BAKE, BASE_NEEDS, names, nodebake, sh, under, with_base};
use crate::support::{Project, Run};

/// This script adds enough data that the end of each kind of image holds some.
const FILLED: &str = "head -c 5M /dev/urandom | base64 >data";

const IMAGES: &str = "
qemu-img convert -O qcow2 base.raw plain.qcow2
qemu-img convert -O qcow2 -c base.raw compressed.qcow2
qemu-img convert -O vmdk base.raw sparse.vmdk
qemu-img convert -O vmdk -o subformat=streamOptimized base.raw stream.vmdk
qemu-img convert -O vhdx base.raw disk.vhdx
";
const NAMES: [&str; 5] = [
    "plain.qcow2",
    "compressed.qcow2",
    "sparse.vmdk",
    "stream.vmdk",
    "disk.vhdx",
];

/// Asserts exit status 2 with `words`, before an engine starts and before anything is made.
#[track_caller]
fn assert_refused_first(project: &Project, command: &mut Command, words: &str) {
    let before = names(project.root());
    let outcome = command.outcome();
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains(words),
        "{command:?}: {outcome}"
    );
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    assert_eq!(names(project.root()), before);
}

#[test(needs = [BASE_NEEDS, Tool("sfdisk")])]
fn a_base_that_is_cut_short_is_refused_by_either_engine_and_by_verify() {
    let project = with_base(FILLED);
    let table = "truncate -s 17M table.raw; echo start=1MiB | sfdisk -q table.raw
        dd if=base.raw of=table.raw bs=1M seek=1 conv=notrunc status=none";
    sh(&project, &format!("{IMAGES}{table}"));
    let most = |name| format!("head -c $(($(stat -c %s {name}) * 7 / 10)) {name} >cut");
    let mut cuts: Vec<_> = NAMES
        .into_iter()
        .chain(["base.raw", "table.raw"])
        .map(most)
        .collect();
    cuts.extend(["plain.qcow2", "sparse.vmdk"].map(|name| format!("head -c -4096 {name} >cut")));
    cuts.push(format!(
        "cp plain.qcow2 under; rm cut; qemu-img create -q -f qcow2 -b under -F qcow2 cut; {}",
        most("plain.qcow2").replace(">cut", ">under")
    ));
    let bake = "bake --skip-tags artifacts -n w1 -o out/w1.raw";
    for cut in cuts {
        println!("{cut}");
        sh(&project, &cut);
        for command in [
            &format!("{bake} --engine direct --base cut"),
            &format!("{bake} --engine direct --size 64M --base cut"),
            &format!("{bake} --engine guestfs --base cut"),
            "verify --no-spec cut",
        ] {
            let mut command = nodebake(&project, command);
            assert_refused_first(
                &project,
                command.arg("--allow-backing-file"),
                "is truncated",
            );
        }
    }
}

#[test(needs = [BASE_NEEDS])]
fn a_compressed_base_that_lacks_part_of_its_last_cluster_is_refused() {
    let project = with_base(FILLED);
    sh(
        &project,
        &format!("{IMAGES}head -c -4096 compressed.qcow2 >base.raw"),
    );
    let outcome = nodebake(&project, &format!("{BAKE} -n w1 -o out/w1.raw")).outcome();
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains("is truncated"),
        "{outcome}"
    );
}

#[test(needs = [BASE_NEEDS, Tool("strace")])]
fn verify_reads_each_format_in_place() {
    let project = with_base(FILLED);
    nodebake(&project, &format!("{BAKE} -n w1 -o w1.raw")).succeeds();
    let thin = "qemu-img create -q -f qcow2 -b compressed.qcow2 -F qcow2 thin.qcow2";
    sh(&project, &format!("mv w1.raw base.raw{IMAGES}{thin}"));
    let verify = |image: &str| {
        let arguments = format!("verify --skip-tags artifacts -n w1 --allow-backing-file {image}");
        // No file of more than a mebibyte can be written, so no copy of the disk can be made.
        let limited = [
            "prlimit",
            "--fsize=1048576",
            "strace",
            "-f",
            "-o",
            "trace",
            "-e",
            "execve",
        ];
        let outcome = under(&limited, &nodebake(&project, &arguments)).outcome();
        assert!(!project.read("trace").contains("\"convert\""), "{image}");
        (outcome.code, outcome.stdout)
    };
    let expected = verify("base.raw");
    let (code, report) = &expected;
    assert!(
        matches!(code, Some(0 | 1)) && !report.is_empty(),
        "{expected:?}"
    );
    for image in NAMES.into_iter().chain(["thin.qcow2"]) {
        assert_eq!(verify(image), expected, "{image}");
    }
}

#[test(needs = [BASE_NEEDS])]
fn a_base_that_changes_during_the_bake_fails_it() {
    let project = with_base("true");
    project.ok(&["certs", "issue"]);
    for change in [
        "cp -p base.raw old; echo x | dd of=base.raw bs=1 seek=9 conv=notrunc status=none; touch -r old base.raw",
        "mv old base.raw",
    ] {
        // The bake copies the base. It then waits for the state's lock, because its node is new.
        let lock = std::fs::File::open(project.path(".nodebake/lock")).unwrap();
        lock.lock().unwrap();
        let node = format!("n{}", change.len());
        let arguments =
            format!("{BAKE} -n {node} -o out/n.raw --set nodes.{node}.address=10.77.0.9");
        let mut child = nodebake(&project, &arguments)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        while !said.contains("Reading the base") {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "{said}");
        }
        sh(&project, change);
        drop(lock);
        stderr.read_to_string(&mut said).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(1), "{said}");
        assert!(said.contains("base.raw changed while"), "{said}");
        assert!(!project.path("out").exists());
    }
}

#[test(needs = [BASE_NEEDS])]
fn a_disk_grows_whatever_the_temporary_folder_is_called() {
    let project = with_base("true");
    sh(
        &project,
        "mkdir 'what?'; qemu-img convert -O qcow2 base.raw base; mv base base.raw",
    );
    nodebake(&project, &format!("{BAKE} -n w1 --size 64M -o w1.raw"))
        .env("TMPDIR", project.path("what?"))
        .succeeds();
    sh(
        &project,
        "e2fsck -fn w1.raw; dumpe2fs -h w1.raw | grep 'Block count: *16384$'",
    );
}

#[test(needs = [BASE_NEEDS])]
fn sha256sum_checks_an_image_of_any_name() {
    let project = with_base("true");
    let longest = [&[b'n'; 237][..], b".raw"].concat();
    for name in [
        &b"a\nb.raw"[..],
        br"a\nb.qcow2",
        b"caf\xe9.qcow2",
        b"\\\xe9\n.raw",
        &longest,
    ] {
        let mut bake = nodebake(&project, &format!("{BAKE} -n w1 --json -o"));
        bake.arg(OsStr::from_bytes(&[b"out/", name].concat()))
            .succeeds();
        sh(
            &project,
            "(cd out; sha256sum --strict -c ./*.sha256); rm -r out",
        );
    }
}

#[test(needs = [BASE_NEEDS])]
fn a_name_that_leaves_no_room_for_the_records_is_refused_first() {
    let project = with_base("true");
    let name = format!("{}.qcow2", "n".repeat(243));
    for output in [&name, &format!("new/{name}")] {
        let mut bake = nodebake(&project, &format!("{BAKE} -n w1 -o {output}"));
        assert_refused_first(&project, &mut bake, "choose a shorter output");
    }
    nodebake(&project, &format!("{BAKE} -n w1 --no-provenance -o {name}")).succeeds();
    assert!(project.path(&name).exists());
}
