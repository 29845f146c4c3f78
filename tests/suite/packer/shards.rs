//! A pipeline relies on these parts of the CLI: shards, limits, a read-only state and the JSON result.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::harness::{DISK_TOOLS, Disk, SPEC, in_project, tiny_base, tree};
use crate::support::{Project, Run};

fn fleet() -> Project {
    let worker = |n| format!("  w{n}: {{roles: [worker], address: 10.77.0.2{n}}}\n");
    let workers: String = (2..=5).map(worker).collect();
    Project::new(&format!("{SPEC}{workers}  pool: {{roles: [worker]}}\n"))
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn result(project: &Project, line: &str) -> Value {
    let mut command = project.command(&words(line));
    command.args(["--all", "--json", "--skip-tags", "artifacts"]);
    serde_json::from_str(&command.succeeds()).unwrap()
}

/// Returns each node's name with the digest of its output.
fn digests(result: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let outputs = result["outputs"].as_array().unwrap().iter();
    (outputs.map(|output| (text(&output["node"]), text(&output["digest"])))).collect()
}

/// Runs the command into `whole`, and in three shards into `parts`. Returns the digests of each.
fn whole_and_sharded(project: &Project, command: &str) -> [Vec<(String, String)>; 2] {
    project.ok(&["certs", "issue"]);
    let state = project.read(".nodebake/state.json");
    let whole = format!("{command} -o whole --read-only-state");
    let whole = digests(&result(project, &whole));
    let shard = |index| format!("{command} -o parts --read-only-state --shard {index}/3");
    let shards = [3, 1, 2].map(|index| digests(&result(project, &shard(index))));
    assert_eq!(shards.each_ref().map(Vec::len), [2, 3, 2]);
    assert_eq!(tree(&project.path("parts")), tree(&project.path("whole")));
    assert_eq!(project.read(".nodebake/state.json"), state);
    let mut together = shards.concat();
    together.sort();
    [whole, together]
}

#[test]
fn three_shards_render_exactly_the_outputs_of_one_run() {
    let project = fleet();
    let [whole, together] = whole_and_sharded(&project, "render");
    assert_eq!(together, whole);
    let mut diff = in_project(&project, "diff");
    diff.args(["--recursive", "--no-dereference", "whole", "parts"])
        .succeeds();
}

#[test(needs = [DISK_TOOLS])]
fn three_shards_bake_exactly_the_files_of_one_run() {
    let project = fleet();
    tiny_base(&project.path("base"));
    let [whole, _] = whole_and_sharded(&project, "bake --base base --engine direct");
    // Where a file lies on the disk depends on which other nodes share it.
    for (node, _) in whole {
        let [whole, part] = ["whole", "parts"]
            .map(|folder| Disk::bare(project.path(&format!("{folder}/{node}.qcow2"))).listing());
        assert!(whole.contains("kubelet.service"), "{whole}");
        assert_eq!(part, whole, "{node}");
    }
}

#[test]
fn a_limit_comes_before_the_shard_and_a_shard_may_be_empty() {
    let project = fleet();
    for (options, expected) in [
        ("--limit w*,!w3", "w1 w2 w4 w5"),
        ("--limit !w* --limit !pool", "cp1"),
        ("--limit w* --shard 2/2", "w2 w4"),
        ("--shard 9/9", ""),
    ] {
        let made = digests(&result(
            &project,
            &format!("render -o out --force {options}"),
        ));
        let nodes: Vec<_> = made.into_iter().map(|(node, _)| node).collect();
        assert_eq!(nodes.join(" "), expected, "{options}");
    }
    for (options, expected) in [
        ("--all --limit x*", "matches no node"),
        ("--all --limit w[", "--limit"),
        ("--all --shard 0/3", "from 1 to N"),
        ("--all --shard 4/3", "from 1 to N"),
        ("--shard 1/3", "--all"),
        ("--node w1 --shard 2/3", "--shard"),
        ("--node w1 --limit w2", "--limit"),
    ] {
        let line = format!("render -o new --skip-tags artifacts {options}");
        assert!(
            project.refused(&words(&line)).contains(expected),
            "{options}"
        );
    }
}

#[test]
fn a_pipeline_never_makes_a_second_ca() {
    let project = fleet();
    let render = "render --all -o out --skip-tags artifacts";
    for command in [render, "certs issue"] {
        for guard in ["--require-state", "--read-only-state"] {
            let said = project.refused(&words(&format!("{command} {guard}")));
            assert!(said.contains("there is no state"), "{said}");
            assert!(!project.path(".nodebake").exists() && !project.path("out").exists());
        }
    }
    project.ok(&["certs", "issue"]);
    let state = project.read(".nodebake/state.json");
    let new_node = "--set nodes.w9.roles=[worker] --set nodes.w9.address=10.77.0.29";
    let said = project.refused(&words(&format!("{render} {new_node} --read-only-state")));
    assert!(said.contains("certs issue"), "{said}");
    assert_eq!(project.read(".nodebake/state.json"), state);
    project.ok(&words(&format!("{render} {new_node} --require-state")));
    assert!(project.read(".nodebake/state.json").contains("w9/"));
}

#[test]
fn one_state_serves_a_matrix_of_versions() {
    let project = fleet();
    project.ok(&["certs", "issue"]);
    let control_plane = |version| {
        let options = format!("--read-only-state --set kubernetes.version={version}");
        let made = result(&project, &format!("render -o {version} {options}"));
        let (_, digest) = digests(&made).remove(0);
        (digest, version)
    };
    let distinct = BTreeMap::from(["v1.22.4", "v1.29.4", "v1.34.3"].map(control_plane));
    assert_eq!(distinct.len(), 3);
}

#[test]
fn the_result_describes_the_output_and_the_log_is_plain() {
    let project = fleet();
    let line = "render --node w1 -o w1.tar --skip-tags artifacts --json";
    let outcome = project.command(&words(line)).env("NO_COLOR", "1").outcome();
    assert!(outcome.stderr.contains("note:") && !outcome.stderr.contains('\x1b'));
    let result: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let output = &result["outputs"][0];
    let sum = in_project(&project, "sha256sum").arg("w1.tar").succeeds();
    assert_eq!(output["digest"], format!("sha256:{}", &sum[..64]));
    assert_eq!(
        output["size"],
        fs::metadata(project.path("w1.tar")).unwrap().len()
    );
    assert!(output["path"] == "w1.tar" && output["holdsSecrets"] == true);
    assert!(output["steps"].as_array().unwrap().len() > 3);
    assert!(result["version"] == 1 && result["seconds"]["total"].is_f64());
}

#[test(needs = [Tool("script")])]
fn no_color_is_honoured_on_a_terminal() {
    let project = Project::empty();
    let is_coloured = |no_color: &str| {
        let mut script = in_project(&project, "script");
        script.args(["--quiet", "--command", "\"$NODEBAKE\" spec", "/dev/null"]);
        script.env("NODEBAKE", env!("CARGO_BIN_EXE_nodebake"));
        script.env("TERM", "xterm").env_remove("NO_COLOR");
        script.envs((!no_color.is_empty()).then_some(("NO_COLOR", no_color)));
        let shown = script.succeeds();
        assert!(shown.contains("error:"), "{shown}");
        shown.contains("\x1b[31m")
    };
    assert!(is_coloured("") && !is_coloured("1"));
}
