//! These tests follow docs/tutorial.md from top to bottom. docs/support.md lists what they
//! replace.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Instant;

use regex::Regex;
use serde_json::{Value, json};

use super::container::Container;
use super::roots;
use super::site::TestNetwork;
use super::terminal::Terminal;
use crate::support::{Project, Run, lab, rehearsal, repository};

const MINOR: &str = "1.34";
const SPEC: &str = "nodebake.yaml";
const BASE: &str = "base.qcow2";
const KVM: &str = "-accel kvm -cpu host";

/// What a code block of the page asks of the reader.
enum Instruction {
    /// A `yaml` block, after the words "Save this as".
    Save { name: String, text: String },
    /// An `sh` block. It prints what the `text` block after it shows, or else nothing.
    Run { script: String, shown: String },
}

fn instructions() -> Vec<Instruction> {
    let page = fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    let mut instructions = Vec::new();
    for pair in parts.chunks_exact(2) {
        let prose = pair[0];
        let (language, text) = pair[1].split_once('\n').unwrap();
        let text = text.to_owned();
        match (language, instructions.last_mut()) {
            ("yaml", _) => {
                let (_, rest) = prose.split_once("Save this as `").expect("a file's name");
                let (name, _) = rest.split_once('`').unwrap();
                let name = name.to_owned();
                instructions.push(Instruction::Save { name, text });
            }
            ("sh", _) => instructions.push(Instruction::Run {
                script: text,
                shown: String::new(),
            }),
            ("text", Some(Instruction::Run { shown, .. })) if shown.is_empty() => *shown = text,
            _ => panic!("a block that is no file, command or output:\n{text}"),
        }
    }
    instructions
}

/// Whether the output is as shown. Ages and spacing may differ.
/// `...` stands for any text within a line, and for any lines if it is alone on its line.
fn is_as_shown(output: &str, shown: &str) -> bool {
    let age = Regex::new(r"^(\d+m)?\d+[ms]$").unwrap();
    let evened = |line: &str| {
        let words = line.split_whitespace();
        let words: Vec<_> = words.map(|word| age.replace(word, "AGE")).collect();
        words.join(" ") + "\n"
    };
    let pattern: String = (shown.lines())
        .map(|line| match line {
            "..." => r"(.*\n)*".to_owned(),
            _ => regex::escape(&evened(line)).replace(r"\.\.\.", ".*"),
        })
        .collect();
    let output: String = output.lines().map(evened).collect();
    Regex::new(&format!("^{pattern}$"))
        .unwrap()
        .is_match(&output)
}

#[track_caller]
fn assert_as_shown(script: &str, output: &str, shown: &str) {
    assert!(
        is_as_shown(output, shown),
        "{script}printed:\n{output}\nbut the page shows:\n{shown}"
    );
}

/// The page's spec, with the lab's artifacts.
fn for_the_lab(spec: &str) -> Value {
    let mut spec: Value = serde_saphyr::from_str(spec).unwrap();
    assert_eq!(spec["kubernetes"]["version"], lab::version(MINOR));
    spec["artifacts"] = json!({"binaries": lab::binaries(MINOR), "images": [lab::images(MINOR)]});
    spec["cluster"]["etcd"]["version"] = json!(lab::etcd_version("1.34"));
    spec
}

/// The page's spec, with the lab's artifacts and the settings that a container needs.
fn for_containers(spec: &str) -> Value {
    let mut spec = for_the_lab(spec);
    for node in spec["nodes"].as_object_mut().unwrap().values_mut() {
        node["network"]["interface"] = json!("host0");
    }
    let defaults = &mut spec["defaults"];
    for (component, settings) in roots::container_settings().as_object().unwrap() {
        defaults[component]["config"] = settings["config"].clone();
    }
    spec
}

/// Boots a raw copy of each baked image, on the bridge that the page has made.
fn boot_in_containers<'a>(site: &'a TestNetwork, project: &Project) -> Vec<Container<'a>> {
    let spec: Value = serde_json::from_str(&project.read(SPEC)).unwrap();
    let boot = |node: &String| {
        let disk = project.path(&format!("{node}.raw"));
        Command::new("qemu-img")
            .args(["convert", "-O", "raw"])
            .args([&project.path(&format!("out/{node}.qcow2")), &disk])
            .succeeds();
        Container::boot(site, node, disk, None)
    };
    let nodes = spec["nodes"].as_object().unwrap();
    nodes.keys().map(boot).collect()
}

/// Runs only the page's `doctor` and its bakes, on the page's specs. Each bake stops before its appliance.
fn rehearse() {
    let project = Project::empty();
    symlink(lab::base("qcow2"), project.path(BASE)).unwrap();
    let mut bakes = 0;
    for instruction in instructions() {
        match instruction {
            Instruction::Save { name, text } if name == SPEC => {
                project.write(SPEC, for_containers(&text).to_string());
            }
            Instruction::Save { name, text } if name.ends_with(SPEC) => {
                project.write(&name, for_the_lab(&text).to_string());
            }
            Instruction::Run { script, shown } if script.starts_with("nodebake doctor") => {
                assert_as_shown(&script, &project.ok(&["doctor"]), &shown);
            }
            Instruction::Run { script, .. } if script.starts_with("nodebake bake") => {
                let args: Vec<_> = script.split_whitespace().skip(1).collect();
                rehearsal::part(|| drop(project.ok(&args)));
                bakes += 1;
            }
            _ => {}
        }
    }
    assert_eq!(bakes, 2);
}

#[test(tier = Tutorial, needs = [
    roots::NEEDS, FullRun(&[Lab("cloud")]), Tool("qemu-img"), Tool("qemu-system-x86_64"),
])]
fn leads_to_a_pod_on_three_nodes() {
    if rehearsal::is_on() {
        rehearse();
    }
    let project = Project::empty();
    fs::create_dir(project.path("bin")).unwrap();
    symlink(
        lab::binaries(MINOR).join("kubectl"),
        project.path("bin/kubectl"),
    )
    .unwrap();
    symlink(env!("CARGO_BIN_EXE_nodebake"), project.path("bin/nodebake")).unwrap();
    let site = TestNetwork::without_bridge();
    let mut terminal = Terminal::open(&site, &project);
    terminal.run(r#"PATH=$PWD/bin:$PATH; sudo() { "$@"; }"#);

    let started = Instant::now();
    let mut nodes = Vec::new();
    for instruction in instructions() {
        match instruction {
            Instruction::Save { name, text } if name == SPEC => {
                project.write(SPEC, format!("{:#}", for_containers(&text)));
                fs::remove_file(project.path(BASE)).unwrap();
                symlink(lab::base("qcow2"), project.path(BASE)).unwrap();
            }
            Instruction::Save { name, text } if name.ends_with(SPEC) => {
                project.write(&name, format!("{:#}", for_the_lab(&text)));
                // The page's own commands have no route out.
                let mut fetch = project.command(&[
                    "fetch",
                    "-f",
                    &name,
                    "--base",
                    BASE,
                    "--cache",
                    ".cache/nodebake",
                ]);
                fetch.env_remove("NODEBAKE_OFFLINE").succeeds();
            }
            Instruction::Save { name, text } => {
                project.write(&name, text);
            }
            Instruction::Run { script, .. } if script.starts_with("curl ") => {
                assert!(script.contains(&format!("-o {BASE} ")), "{script}");
                symlink(lab::path("cloud/base.qcow2"), project.path(BASE)).unwrap();
            }
            Instruction::Run { script, shown } => {
                // Three emulated machines would take too long, so their qemus stay paused.
                let mut emulation = "-accel tcg,thread=multi";
                if script.contains(KVM) && project.path(SPEC).exists() {
                    nodes = boot_in_containers(&site, &project);
                    emulation = "-accel tcg -S";
                }
                let output = terminal.run(&script.replace(KVM, emulation));
                let seconds = started.elapsed().as_secs();
                println!("----- {seconds} s\n{script}{output}");
                assert_as_shown(&script, &output, &shown);
            }
        }
    }
    assert_eq!(nodes.len(), 3);
    for node in &nodes {
        assert_eq!(node.shell("systemctl --failed --no-legend").stdout, "");
    }
}

#[test]
fn the_spec_as_it_is_printed_gives_the_plan_that_is_shown() {
    let project = Project::empty();
    let mut plans = 0;
    for instruction in instructions() {
        match instruction {
            Instruction::Save { name, text } => {
                project.write(&name, text);
            }
            Instruction::Run { script, shown } if script.starts_with("nodebake plan") => {
                let args: Vec<_> = script.split_whitespace().skip(1).collect();
                let outcome = project.run(&args);
                assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
                assert_as_shown(&script, &outcome.stdout, &shown);
                plans += 1;
            }
            Instruction::Run { .. } => {}
        }
    }
    assert_eq!(plans, 1);
}

#[test]
fn output_may_differ_from_the_page_only_in_gaps_ages_and_spacing() {
    let shown = "first\n...\nw1  Ready  35s\n";
    assert!(is_as_shown("first\nw1 Ready 2m5s\n", shown));
    assert!(is_as_shown("first\na\nb\nw1 Ready 12m\n", shown));
    assert!(!is_as_shown("first\nw1 NotReady 35s\n", shown));
    assert!(!is_as_shown("warning\nfirst\nw1 Ready 35s\n", shown));
    assert!(!is_as_shown("first\nw1 Ready 35s\nmore\n", shown));
    assert!(is_as_shown("took 3 s\n", "took ... s\n"));
    assert!(!is_as_shown("took 3 s\nor 4 s\n", "took ... s\n"));
    assert!(!is_as_shown("anything\n", ""));
}
