//! nodebake refuses input past a limit, names the limit, and uses less than 200 MiB to do so.
//!
//! Each case prints its processor time and memory. `NODEBAKE_MEASURE` names another build to run.

use std::io::{self, Read};
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::SPEC;
use crate::support::{Project, Run};

const START: &str = "apiVersion: nodebake/v1\nkubernetes: {version: v1.34.3, bootstrap: kubeadm}\n";

#[track_caller]
fn assert_refused(case: &str, project: &Project, arguments: &str, words: &str) {
    let program = std::env::var_os("NODEBAKE_MEASURE");
    let outcome = Command::new("time")
        .args(["--quiet", "--output=used", "--format=%U %S %M"])
        .arg(program.unwrap_or(env!("CARGO_BIN_EXE_nodebake").into()))
        .args(arguments.split(' '))
        .env("NODEBAKE_OFFLINE", "true")
        .env("NODEBAKE_CACHE", project.path(".cache"))
        .current_dir(project.root())
        .outcome();
    let used = project.read("used");
    let used: Vec<f64> = used
        .split_whitespace()
        .map(|number| number.parse().unwrap())
        .collect();
    let seconds = used[0] + used[1];
    let mib = used[2] / 1024.0;
    println!("{seconds:5.2} s {mib:4.0} MiB  {case}");
    let is_refused = outcome.code == Some(2) && outcome.stderr.contains(words);
    assert!(is_refused, "{case}: {:.600}", outcome.to_string());
    assert!(mib < 200.0, "{case}: {mib} MiB");
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

fn nodes(count: usize, settings: &str) -> String {
    format!(
        "nodes:\n{}",
        lines(count, |index| format!("  n{index}: {settings}"))
    )
}

#[test(needs = [Tool("time")])]
fn a_spec_past_a_limit_is_refused() {
    let long = "x".repeat(1 << 20);
    let file = format!("{{files: [{{path: /a, content: {long}}}]}}");
    assert_specs_refused([
        ("size", "# comment\n".repeat(1 << 20), "limit of 8 MiB"),
        (
            "brackets",
            format!("a: {}", "[".repeat(1 << 20)),
            "limit of 64 levels",
        ),
        (
            "nested lists",
            format!("a:\n{}x", "- ".repeat(1 << 20)),
            "limit of 64 levels",
        ),
        (
            "aliased text times nodes",
            format!("a: &a {file}\n{}", nodes(9000, "*a")),
            "limit of 16 MiB",
        ),
        (
            "defaults times nodes",
            format!("defaults: {file}\n{}", nodes(300, "{}")),
            "limit of 256 MiB",
        ),
        ("nodes", nodes(10_001, "{}"), "limit of 10000"),
        (
            "a long unknown word",
            format!("nodes: {{a: {{os: {long}}}}}"),
            "unknown value",
        ),
    ]);
}

#[test(needs = [Tool("time")])]
fn aliases_of_aliases_are_refused() {
    let laughs = lines(30, |level| {
        format!("a{0}: &a{0} [*a{level}, *a{level}]", level + 1)
    });
    assert_specs_refused([(
        "aliases of aliases",
        format!("a0: &a0 x\n{laughs}"),
        "limit of 250000",
    )]);
}

#[test(tier = Faults, needs = [Tool("time")])]
fn too_many_values_are_refused_however_they_are_made() {
    let merges = lines(30, |level| {
        format!("a{0}: &a{0} {{<<: [*a{level}, *a{level}]}}", level + 1)
    });
    let fleet = format!("a: &a [{}]\n{}", "[0],".repeat(1000), nodes(9000, "*a"));
    assert_specs_refused([
        (
            "values",
            format!("a: [{}]", "0,".repeat(4_000_000)),
            "limit of 250000",
        ),
        (
            "merges of merges",
            format!("a0: &a0 {{a: b}}\n{merges}"),
            "limit of 250000",
        ),
        ("aliased values times nodes", fleet, "limit of 250000"),
    ]);
}

#[track_caller]
fn assert_specs_refused<const N: usize>(cases: [(&str, String, &str); N]) {
    for (case, rest, words) in cases {
        assert_refused(
            case,
            &Project::new(&format!("{START}{rest}")),
            "plan",
            words,
        );
    }
}

#[test]
fn every_node_of_a_fleet_may_merge_one_anchor() {
    let rest = format!(
        "defaults: &worker {{roles: [worker]}}\n{}",
        nodes(500, "{<<: *worker}")
    );
    assert!(
        Project::new(&format!("{START}{rest}"))
            .ok(&["spec"])
            .contains("n499")
    );
}

/// Templates that would never end, or fill the memory, or the stack.
const GREEDY: [(&str, &str); 5] = [
    (
        "loops",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    ),
    ("a repeated text", "{{ 'x' * 99999999 }}"),
    (
        "a doubled text",
        "{% set n = namespace(s='x') %}{% for a in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
    ),
    ("a repeated list", "{{ ([1] * 99999999) | list | length }}"),
    (
        "a nested list",
        "{% set n = namespace(l=[]) %}{% for a in range(99999) %}{% set n.l = [n.l] %}{% endfor %}",
    ),
];

#[test(needs = [Tool("time")])]
fn a_template_past_a_limit_is_refused() {
    let long = "{{ a }}".repeat(1 << 20);
    let sum = format!("{{{{ {}a }}}}", "a+".repeat(8_000));
    let greedy = GREEDY.map(|(case, template)| (case, template, "steps"));
    let others = [
        ("size", &*long, "limit of 16 KiB"),
        ("a long sum", &sum, "kubelet.env.j2"),
        ("a range", "{{ range(10 ** 12) | list }}", "too many"),
        (
            "recursion",
            "{% include 'kubelet.env.j2' %}",
            "kubelet.env.j2",
        ),
    ];
    for (case, template, words) in greedy.into_iter().chain(others) {
        let project = Project::new(SPEC);
        project.write("own/kubelet.env.j2", template);
        assert_refused(
            &format!("template: {case}"),
            &project,
            "plan -n w1 --templates own",
            words,
        );
    }
}

#[test(needs = [Tool("time")])]
fn an_inventory_past_a_limit_is_refused() {
    let greedy = GREEDY.map(|(case, template)| {
        (
            case,
            format!("w[1:9000]\n[all:vars]\ncluster_name={template}"),
        )
    });
    let others = [
        ("a host range", "w[0:99999999999]".to_owned()),
        ("ranges multiplied", "w[0:999]x[0:999]y[0:999]".to_owned()),
        ("a range repeated", "w[1:9000]\n".repeat(100_000)),
    ];
    for (case, rest) in greedy.into_iter().chain(others) {
        let project = Project::new(START);
        project.write("hosts", format!("[kube_node]\n{rest}\n"));
        assert_refused(
            &format!("inventory: {case}"),
            &project,
            "plan -i hosts",
            "limit",
        );
    }
}

fn gzip(mut content: impl Read) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    io::copy(&mut content, &mut encoder).unwrap();
    encoder.finish().unwrap()
}

/// A gzipped tar of about a MiB with one member of a GiB.
fn bomb(kind: tar::EntryType) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path("member").unwrap();
    header.set_entry_type(kind);
    header.set_size(1 << 30);
    header.set_cksum();
    let mib = gzip(io::repeat(b'x').take(1 << 20));
    [gzip(&header.as_bytes()[..]), mib.repeat(1 << 10)].concat()
}

fn tar_of<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, content.as_bytes())
            .unwrap();
    }
    tar.into_inner().unwrap()
}

#[test(needs = [Tool("time")])]
fn an_image_archive_past_a_limit_is_refused() {
    let config = json!({"os": "x".repeat(3 << 20)}).to_string();
    let docker = |images| {
        tar_of([
            ("manifest.json", json!(images).to_string()),
            ("c", config.clone()),
        ])
    };
    let named = |digest| json!({"digest": digest, "annotations": {"io.containerd.image.name": "a.test/b:1"}});
    let index = |padding: usize| {
        json!({"manifests": [named("sha256:a")], "x": "x".repeat(padding)}).to_string()
    };
    for (case, archive, words) in [
        ("a huge member", bomb(tar::EntryType::Regular), "200 times"),
        ("a huge name", bomb(tar::EntryType::GNULongName), "limit"),
        (
            "a huge extended header",
            bomb(tar::EntryType::XHeader),
            "limit",
        ),
        (
            "members",
            tar_of((0..20_001).map(|_| ("a", String::new()))),
            "limit of 20000",
        ),
        (
            "metadata",
            tar_of((0..12).map(|_| ("a", config.clone()))),
            "limit of 32 MiB",
        ),
        (
            "names of one image",
            docker(vec![json!({"Config": "c", "RepoTags": vec!["a"; 500]})]),
            "limit",
        ),
        (
            "images with no name",
            docker(vec![json!({"Config": "c"}); 100_000]),
            "limit",
        ),
        (
            "an index in itself",
            tar_of([("index.json", index(0)), ("blobs/sha256/a", index(3 << 20))]),
            "limit",
        ),
    ] {
        let project = Project::new(&format!("{SPEC}artifacts: {{images: [image.tar]}}"));
        project.write("image.tar", archive);
        assert_refused(&format!("archive: {case}"), &project, "plan -n w1", words);
    }
}
