//! These tests cover the script in examples/ci, and the two pipelines that call it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::harness::{DISK_TOOLS, Disk, in_project, path_with, tiny_base, tree};
use crate::support::{Project, Run, lab, repository};

const KEY: &str = "a passphrase for this test, 'with' $pecial characters";
const QUICK: &str = "--base base --engine direct --skip-tags artifacts";

fn example(name: &str) -> String {
    fs::read_to_string(repository("examples/ci").join(name)).unwrap()
}

/// Copies the example into a project of its own, and makes a state there.
fn checkout() -> Project {
    let project = Project::new(&example("nodebake.yaml"));
    fs::copy(
        repository("examples/ci/pipeline.sh"),
        project.path("pipeline.sh"),
    )
    .unwrap();
    fs::create_dir(project.path("tmp")).unwrap();
    tiny_base(&project.path("base"));
    shell(&project, "./pipeline.sh new").succeeds();
    project
}

fn shell(project: &Project, line: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_nodebake")).parent().unwrap();
    let mut command = in_project(project, "bash");
    command.args(["-c", line]).env("PATH", path_with(programs));
    command.env("NODEBAKE_STATE_KEY", KEY);
    command.env("TMPDIR", project.path("tmp"));
    command
}

#[test(needs = [Lab("actionlint"), Tool("shellcheck")])]
fn the_workflow_passes_actionlint() {
    let workflow = repository("examples/ci/github-actions.yml");
    let actionlint = lab::path("actionlint/actionlint");
    assert_eq!(Command::new(actionlint).arg(workflow).succeeds(), "");
}

#[test(needs = [DISK_TOOLS, Tool("gpg"), Tool("jq")])]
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

    let state = fs::read(project.path("state.tar.gpg")).unwrap();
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
            |image| published.contains(&format!("{image}.gpg")) && !published.contains(image);
        assert!(images.iter().all(is_sealed), "{published:?}");

        let decrypt = format!("./pipeline.sh decrypt out/{version}/cp1.qcow2.gpg >cp1.qcow2");
        shell(&project, &decrypt).succeeds();
        let disk = Disk::bare(project.path("cp1.qcow2"));
        let manifest = disk.text("/etc/kubernetes/manifests/kube-apiserver.manifest");
        assert!(
            manifest.contains(&format!("kube-apiserver:{version}")),
            "{manifest}"
        );
    }
    assert_eq!(fs::read(project.path("state.tar.gpg")).unwrap(), state);
    assert!(tree(&project.path("tmp")).is_empty());
    assert!(
        !tree(project.root())
            .iter()
            .any(|name| name.starts_with('.'))
    );
}

#[test(needs = [DISK_TOOLS, Tool("gpg"), Tool("jq")])]
fn the_state_changes_only_by_hand_and_keeps_its_ca() {
    let project = checkout();
    let refused = |line: &str, cause: &str| {
        let outcome = shell(&project, line).outcome();
        assert!(
            outcome.code == Some(2) && outcome.stderr.contains(cause),
            "{line}: {outcome}"
        );
    };
    let kubeconfig = shell(&project, "./pipeline.sh run kubeconfig").succeeds();
    refused("./pipeline.sh new", "another cluster's");
    refused(
        "NODEBAKE_STATE_KEY= ./pipeline.sh check",
        "set NODEBAKE_STATE_KEY",
    );
    refused("NODEBAKE_STATE_KEY+=x ./pipeline.sh check", "not its key");

    let grown = example("nodebake.yaml") + "  w4: {roles: [worker], address: 10.77.0.24}\n";
    project.write("nodebake.yaml", grown);
    refused("./pipeline.sh check", "would have to change");
    refused(
        &format!("./pipeline.sh bake v1.34.3 1/1 {QUICK}"),
        "would have to change",
    );
    shell(&project, "./pipeline.sh update && ./pipeline.sh check").succeeds();
    assert_eq!(
        shell(&project, "./pipeline.sh run kubeconfig").succeeds(),
        kubeconfig
    );

    refused(
        "rm state.tar.gpg; ./pipeline.sh bake v1.34.3 1/3",
        "no state.tar.gpg",
    );
    assert!(tree(&project.path("tmp")).is_empty() && !project.path("out").exists());
}

#[test(needs = [DISK_TOOLS, Tool("gpg"), Tool("jq")])]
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
        (&github["jobs"]["review"]["steps"][2]["run"], "summary"),
        (&gitlab["review"]["script"][0], "changes.md"),
    ] {
        let variables = [
            ("BEFORE", "HEAD"),
            ("CI_MERGE_REQUEST_DIFF_BASE_SHA", "HEAD"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ];
        shell(&project, line.as_str().unwrap())
            .env_remove("NODEBAKE_STATE_KEY")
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
