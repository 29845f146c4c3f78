//! These tests cover a state that is encrypted with age. `faults::sealed` covers runs that are killed or that race.

use super::{COMMIT, nodebake, refused};
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::{Project, Run};

fn assert_misuse_of_an_encrypted_state_is_refused(project: &Project) {
    refused(
        project,
        "render -n w1 -o w1",
        &[".nodebake/state.age", "--identity"],
    );
    refused(
        project,
        "plan --identity wrong",
        &[
            ".nodebake/state.age",
            "the key in wrong does not decrypt it",
        ],
    );
    refused(
        project,
        "certs --identity nodebake.yaml",
        &["not an age key"],
    );
    refused(
        project,
        "certs renew --identity ours --set state.recipients=[]",
        &["has no `state.recipients`"],
    );
    refused(
        project,
        "render -n w1 --identity ours --force -o .nodebake/state.age",
        &["state"],
    );
}

#[test(needs = [Stock::NEEDS, Tool("age"), Tool("git")])]
fn an_encrypted_state_opens_with_age_and_bakes_the_same_bytes() {
    let stock = Stock::new("");
    let project = &stock.0;
    let plain = project.read("nodebake.yaml");
    let bake = |output: &str| {
        let mut command = nodebake(
            project,
            &format!("bake --engine direct --base base.raw -n cp1 -o {output}"),
        );
        command.env("SOURCE_DATE_EPOCH", "1700000000");
        command
    };
    bake("plain.raw").succeeds();
    let encrypt_to = |keys: &str| {
        let recipients = stock.sh(&format!("for key in {keys}; do [ -e $key ] || age-keygen -o $key; age-keygen -y $key; done | paste -sd,"));
        project.write(
            "nodebake.yaml",
            format!("{plain}state: {{recipients: [{}]}}\n", recipients.trim()),
        );
    };
    encrypt_to("ours theirs");
    stock.sh("age-keygen -o wrong; sed 's/$/\\r/' ours >ours.txt");
    // Encrypting to keys that nobody here holds would lose the cluster.
    refused(
        project,
        "certs issue --identity wrong",
        &["does not decrypt it"],
    );
    assert!(project.path(".nodebake/state.json").exists());
    nodebake(project, "certs issue --identity ours.txt").succeeds();
    assert_has(
        &stock.sh("age --decrypt -i theirs .nodebake/state.age"),
        &["PRIVATE KEY"],
    );
    assert_eq!(
        stock.sh(&format!("{COMMIT}; git ls-files .nodebake; ls .nodebake")),
        ".nodebake/.gitignore\n.nodebake/state.age\nlock\nstate.age\n"
    );

    bake("sealed.raw")
        .env("NODEBAKE_AGE_KEY", project.read("theirs"))
        .succeeds();
    stock.sh("cmp plain.raw sealed.raw");
    for words in [
        "plan",
        "diff --to defaults.labels.a=b",
        "verify -n cp1 sealed.raw",
    ] {
        nodebake(project, words).succeeds();
    }
    assert_misuse_of_an_encrypted_state_is_refused(project);

    encrypt_to("ours");
    nodebake(project, "certs issue --identity ours").succeeds();
    refused(project, "certs --identity theirs", &["does not decrypt it"]);
    stock.sh("sed -i 9d .nodebake/state.age");
    refused(project, "certs --identity ours", &["damaged"]);
}

#[test]
fn a_pipelines_check_fails_first_on_a_token_that_has_expired() {
    let project = Project::new(crate::cli::CLUSTER);
    project.ok(&["certs", "issue"]);
    let mut state: serde_json::Value =
        serde_json::from_str(&project.read(".nodebake/state.json")).unwrap();
    state["token"]["expires"] = "2020-01-01T00:00:00Z".into();
    project.write(".nodebake/state.json", state.to_string());
    refused(
        &project,
        "certs issue --read-only-state",
        &["token expired", "token rotate"],
    );
}
