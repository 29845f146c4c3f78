//! These tests cover the script in examples/ci, and the two pipelines that call it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::harness::{DISK_TOOLS, Disk, in_project, path_with, tiny_base, tree};
use crate::support::{Project, Run, lab, repository};

const QUICK: &str = "--base base --engine direct --skip-tags artifacts";

fn example(name: &str) -> String {
    fs::read_to_string(repository("examples/ci").join(name)).unwrap()
}

/// Copies the example into a project of its own, and makes a key and a state there, as docs/ci.md says to.
fn checkout() -> Project {
    let project = Project::empty();
    let keygen = |args: &[&str]| in_project(&project, "age-keygen").args(args).succeeds();
    keygen(&["-o", "key"]);
    let recipient = keygen(&["-y", "key"]);
    let placeholder = regex::Regex::new(r"age1\w+").unwrap();
    let spec = example("nodebake.yaml");
    let spec = placeholder.replace(&spec, recipient.trim());
    project.write("nodebake.yaml", spec.as_bytes());
    let script = repository("examples/ci/bake-shard.sh");
    fs::copy(script, project.path("bake-shard.sh")).unwrap();
    fs::create_dir(project.path("tmp")).unwrap();
    tiny_base(&project.path("base"));
    shell(&project, "nodebake certs issue").succeeds();
    project
}

fn shell(project: &Project, line: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_nodebake")).parent().unwrap();
    let mut command = in_project(project, "bash");
    command.args(["-c", line]).env("PATH", path_with(programs));
    command.env("NODEBAKE_AGE_KEY", project.read("key"));
    command.env("TMPDIR", project.path("tmp"));
    command
}

#[test(needs = [Lab("actionlint"), Tool("shellcheck")])]
fn the_workflow_passes_actionlint() {
    let workflow = repository("examples/ci/github-actions.yml");
    let actionlint = lab::path("actionlint/actionlint");
    assert_eq!(Command::new(actionlint).arg(workflow).succeeds(), "");
}

#[test(needs = [DISK_TOOLS, Tool("age"), Tool("jq")])]
fn the_pipelines_commands_bake_the_fleet_and_expose_no_key() {
    let project = checkout();
    let [github, gitlab] = ["github-actions.yml", "gitlab-ci.yml"]
        .map(|name| serde_saphyr::from_str::<Value>(&example(name)).unwrap());
    let [check, bake] = ["check", "bake"].map(|job| {
        let line = &gitlab[job]["script"][0];
        let steps = github["jobs"][job]["steps"].as_array().unwrap();
        assert!(steps.iter().any(|step| step["run"] == *line), "{job}");
        line.as_str().unwrap()
    });
    let matrix = &gitlab["bake"]["parallel"]["matrix"][0];
    let same = &github["jobs"]["bake"]["strategy"]["matrix"];
    assert_eq!(same["kubernetes"], matrix["KUBERNETES"]);
    assert_eq!(
        same["shard"].to_string(),
        matrix["SHARD"].to_string().replace('"', "")
    );

    let state = fs::read(project.path(".nodebake/state.age")).unwrap();
    shell(&project, check).succeeds();
    // The pipeline's disk size is lowered, so that the images stay small.
    let bake = format!("{} {QUICK}", bake.replace("20G", "80M"));
    let texts = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    for version in texts(&matrix["KUBERNETES"]) {
        let mut images = Vec::new();
        for shard in texts(&matrix["SHARD"]) {
            let variables = [("KUBERNETES", &version), ("SHARD", &shard)];
            shell(&project, &bake).envs(variables).succeeds();
            let result = project.read(&format!("out/{version}/shard-{shard}.json"));
            let result: Value = serde_json::from_str(&result).unwrap();
            let outputs = result["outputs"].as_array().unwrap().iter();
            images.extend(outputs.map(|output| output["path"].as_str().unwrap().to_owned()));
        }
        images.sort();
        assert_eq!(images, ["cp1.qcow2", "w1.qcow2", "w2.qcow2", "w3.qcow2"]);
        let published = tree(&project.path(&format!("out/{version}")));
        let is_sealed =
            |image| published.contains(&format!("{image}.age")) && !published.contains(image);
        assert!(images.iter().all(is_sealed), "{published:?}");

        let decrypt = format!("age --decrypt -i key out/{version}/cp1.qcow2.age >cp1.qcow2");
        shell(&project, &decrypt).succeeds();
        let disk = Disk::bare(project.path("cp1.qcow2"));
        let manifest = disk.text("/etc/kubernetes/manifests/kube-apiserver.manifest");
        assert!(
            manifest.contains(&format!("kube-apiserver:{version}")),
            "{manifest}"
        );
    }
    assert_eq!(
        fs::read(project.path(".nodebake/state.age")).unwrap(),
        state
    );
    assert!(tree(&project.path("tmp")).is_empty());
    assert!(
        !tree(project.root())
            .iter()
            .any(|name| name.starts_with(".baking"))
    );
}

#[test(needs = [DISK_TOOLS, Tool("age"), Tool("jq")])]
fn the_state_changes_only_by_hand_and_keeps_its_ca() {
    const CHECK: &str = "nodebake certs issue --read-only-state";
    let project = checkout();
    let refused = |line: &str, cause: &str| {
        let outcome = shell(&project, line).outcome();
        assert!(
            outcome.code == Some(2) && outcome.stderr.contains(cause),
            "{line}: {outcome}"
        );
    };
    let bake = format!("./bake-shard.sh v1.34.3 1/1 {QUICK}");
    let fingerprints = project.read("nodebake-ca.txt");
    refused(&format!("unset NODEBAKE_AGE_KEY; {bake}"), "--identity");

    let grown = project.read("nodebake.yaml") + "  w4: {roles: [worker], address: 10.77.0.24}\n";
    project.write("nodebake.yaml", grown);
    refused(CHECK, "would have to change");
    refused(&bake, "would have to change");
    shell(&project, &format!("nodebake certs issue && {CHECK}")).succeeds();
    assert_eq!(project.read("nodebake-ca.txt"), fingerprints);

    refused(&format!("rm -r .nodebake; {bake}"), "state");
    assert!(tree(&project.path("tmp")).is_empty() && !project.path("out").exists());
}

#[test(needs = [DISK_TOOLS, Tool("age"), Tool("jq")])]
fn a_pull_requests_summary_needs_no_key() {
    let project = checkout();
    let [github, gitlab] = ["github-actions.yml", "gitlab-ci.yml"]
        .map(|name| serde_saphyr::from_str::<Value>(&example(name)).unwrap());
    shell(
        &project,
        &format!(
            "{}; sed -i s/bookworm/trixie/ nodebake.yaml",
            crate::sites::COMMIT
        ),
    )
    .succeeds();
    for (line, file) in [
        (&github["jobs"]["review"]["steps"][1]["run"], "summary"),
        (&gitlab["review"]["script"][0], "changes.md"),
    ] {
        let variables = [
            ("BEFORE", "HEAD"),
            ("CI_MERGE_REQUEST_DIFF_BASE_SHA", "HEAD"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ];
        shell(&project, line.as_str().unwrap())
            .env_remove("NODEBAKE_AGE_KEY")
            .envs(variables)
            .succeeds();
        crate::cli::assert_has(
            &project.read(file),
            &[
                "| a new image | all 4 nodes |",
                "```diff",
                "\n+ https://cloud.debian.org/images/cloud/trixie/",
            ],
        );
    }
}
