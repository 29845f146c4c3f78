//! docs/tutorial.md, followed from top to bottom. Its last section lists what is replaced here.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Instant;

use regex::Regex;
use serde_json::{Value, json};

use super::container::Container;
use super::roots;
use super::site::Site;
use super::terminal::Terminal;
use crate::support::{Project, Run, has_tools, lab, repository};

const MINOR: &str = "1.34";
const SPEC: &str = "nodebake.yaml";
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
        let (prose, (language, text)) = (pair[0], pair[1].split_once('\n').unwrap());
        let text = text.to_owned();
        match (language, instructions.last_mut()) {
            ("yaml", _) => {
                let (_, rest) = prose.split_once("Save this as `").expect("a file's name");
                let name = rest.split_once('`').unwrap().0.to_owned();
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

/// Fills `bin` with what the bake would download. Debian 12 has no crictl, and the nodes never run it.
fn gather_programs(project: &Project) {
    project.write("bin/crictl", "#!/bin/sh\nexit 1\n");
    for name in ["kubelet", "kubectl"] {
        let link = project.path(&format!("bin/{name}"));
        symlink(lab::binaries(MINOR).join(name), link).unwrap();
    }
    Command::new("tar")
        .args(["--extract", "--strip-components=3", "--file"])
        .arg(lab::base("tar"))
        .args(["./usr/bin/containerd", "./usr/bin/containerd-shim-runc-v2"])
        .args(["./usr/bin/ctr", "./usr/sbin/runc", "./usr/lib/cni"])
        .current_dir(project.path("bin"))
        .succeeds();
}

/// The page's spec, with the lab's artifacts and the settings that a container calls for.
fn for_the_lab(spec: &str) -> Value {
    let mut spec: Value = serde_saphyr::from_str(spec).unwrap();
    assert_eq!(spec["kubernetes"]["version"], lab::version(MINOR));
    spec["artifacts"] = json!({"binaries": "bin", "images": [lab::images(MINOR)]});
    spec["cluster"]["etcd"]["version"] = json!(roots::ETCD_VERSION);
    for node in spec["nodes"].as_object_mut().unwrap().values_mut() {
        node["network"]["interface"] = json!("host0");
    }
    let defaults = &mut spec["defaults"];
    defaults["containerd"]["version"] = json!("1.6.20");
    for (component, settings) in roots::container_settings().as_object().unwrap() {
        defaults[component]["config"] = settings["config"].clone();
    }
    spec
}

/// Boots a raw copy of each baked image, on the bridge that the page has made.
fn boot_in_containers<'a>(site: &'a Site, project: &Project) -> Vec<Container<'a>> {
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

#[test]
#[ignore = "make test-tutorial"]
fn leads_to_a_pod_on_three_nodes() {
    if !roots::can_boot(MINOR) || !has_tools(&["qemu-img", "qemu-system-x86_64"]) {
        return;
    }
    let project = Project::empty();
    gather_programs(&project);
    symlink(env!("CARGO_BIN_EXE_nodebake"), project.path("bin/nodebake")).unwrap();
    let site = Site::without_bridge();
    let mut terminal = Terminal::open(&site, &project);
    terminal.run(r#"PATH=$PWD/bin:$PATH; sudo() { "$@"; }"#);

    let started = Instant::now();
    let mut nodes = Vec::new();
    for instruction in instructions() {
        match instruction {
            Instruction::Save { name, text } if name == SPEC => {
                project.write(SPEC, format!("{:#}", for_the_lab(&text)));
            }
            Instruction::Save { name, text } => {
                project.write(&name, text);
            }
            Instruction::Run { script, .. } if script.starts_with("curl ") => {
                let mut words = script.split_whitespace().skip_while(|word| *word != "-o");
                symlink(lab::base("qcow2"), project.path(words.nth(1).unwrap())).unwrap();
            }
            Instruction::Run { script, shown } => {
                if script.contains(KVM) {
                    nodes = boot_in_containers(&site, &project);
                }
                // Three emulated machines would take too long, so qemu stays paused.
                let output = terminal.run(&script.replace(KVM, "-accel tcg -S"));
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
