//! These tests cover `fromEnv` and `fromFile`, and the commands that work without the secrets.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{nodebake, refused};
use crate::bake::sh;
use crate::cli::{CLUSTER, assert_has};
use crate::stock::Stock;
use crate::support::{Project, Run};

const REFERENCES: &str = "\
defaults:
  files: [{path: /etc/site.token, content: {fromFile: token}}]
  users: {ops: {passwordHash: {fromEnv: HASH}}}
  proxy: {https: {fromEnv: PROXY}}
  kubelet: {config: {providerID: {fromEnv: WORD}}}
  containerd: {config: {plugins: {io.containerd.grpc.v1.cri: {containerd: {runtimes: {runc: {options: {Credential: {fromEnv: WORD}}}}}}}}}
  osPackages: {required: false}
";
const VARIABLES: [(&str, &str); 3] = [
    ("HASH", "$6$salt$hunter2"),
    ("PROXY", "http://me:hunter2@proxy.example.org:3128\n"),
    ("WORD", "hunter2 \"quoted\""),
];

/// Each file of `cp1.raw` that holds the secret is private, and the record marks it as a secret.
fn assert_only_private_files_hold_the_secret(stock: &Stock) {
    let project = &stock.0;
    let holders = stock.sh(
        "mkdir out; debugfs -R 'rdump / out' cp1.raw; grep -rl hunter2 out cp1.raw.* .nodebake",
    );
    assert_has(
        &holders,
        &[
            "site.token",
            "users/ops",
            "proxy.env",
            "kubelet-config.yaml",
            "config.toml",
        ],
    );
    let record: Value =
        serde_json::from_str(&project.read("out/etc/nodebake/record.json")).unwrap();
    for path in holders.lines() {
        assert_eq!(
            project.path(path).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path}"
        );
        assert_eq!(
            record["files"][&path["out".len()..]],
            json!({"kind": "secret"}),
            "{path}"
        );
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_secret_reaches_only_private_files_and_is_needed_only_to_write_them() {
    let stock = Stock::new("");
    let project = &stock.0;
    project.write("nodebake.yaml", project.read("nodebake.yaml") + REFERENCES);
    project.write("token", "hunter2\n");
    let baked = nodebake(
        project,
        "bake --engine direct --base base.raw -n cp1 -o cp1.raw --json",
    )
    .envs(VARIABLES)
    .outcome();
    assert!(
        baked.code == Some(0) && !baked.to_string().contains("hunter2"),
        "{baked}"
    );
    assert_only_private_files_hold_the_secret(&stock);

    stock.sh("rm token");
    for _with_and_without_state in 0..2 {
        for words in [
            "plan",
            "diff --to defaults.labels.a=b",
            "verify -n cp1 cp1.raw --skip vital-needs",
        ] {
            nodebake(project, words).succeeds();
        }
        stock.sh("rm -rf .nodebake nodebake-ca.txt");
    }
    assert_has(
        &project.ok(&["spec", "--show-secrets"]),
        &["fromEnv: HASH", "fromFile: token"],
    );
    refused(
        project,
        "render -n w1 -o w1",
        &[
            "nodebake.yaml:11: defaults.users.ops.passwordHash: the variable HASH is not set",
            "nodebake.yaml:10",
            "token: cannot read it",
        ],
    );
    assert!(!project.path(".nodebake").exists());
}

#[test]
fn other_runtimes_keep_a_secret_private_too_and_a_node_needs_only_its_own() {
    let project = Project::new(CLUSTER);
    for runtime in ["crio", "docker"] {
        let words = format!(
            "render -n w1 --skip-tags artifacts -o {runtime} --set nodes.w1={{runtime:\t{runtime},{runtime}:\t{{config:\t{{a:\t{{fromEnv:\tWORD}}}}}}}} --set nodes.cp1.proxy.http.fromEnv=UNSET"
        );
        nodebake(&project, &words).envs(VARIABLES).succeeds();
        assert_eq!(
            sh(
                &project,
                &format!("grep -rl hunter2 {runtime} | xargs stat -c %a")
            ),
            "600\n"
        );
    }
    refused(
        &project,
        "plan --set defaults.kubelet.extraArgs.v.fromEnv=WORD",
        &["would not be kept secret", "files.*.content"],
    );
}

#[test]
fn a_variable_in_a_password_is_refused_unless_it_is_meant() {
    let login = |password: &str| {
        Project::new(&format!(
            "{CLUSTER}defaults:\n  containerd: {{config: {{plugins: {{io.containerd.grpc.v1.cri: {{registry: {{configs: {{a.org: {{auth: {{password: {password}}}}}}}}}}}}}}}}}\n"
        ))
    };
    refused(
        &login("'${HARBOR_PASSWORD}'"),
        "plan",
        &["nodebake.yaml:9", "fromEnv", "literal"],
    );
    let project = login("{literal: '${HARBOR_PASSWORD}'}");
    nodebake(&project, "render -n w1 --skip-tags artifacts -o out").succeeds();
    assert_has(
        &project.read("out/etc/containerd/config.toml"),
        &["${HARBOR_PASSWORD}"],
    );

    let project = Project::new(CLUSTER);
    refused(
        &project,
        "plan --set defaults.proxy.http=http://me:${WORD}@proxy",
        &["fromEnv"],
    );
    refused(
        &project,
        "plan --set defaults.files=[{path:\t/a,content:\t'${WORD}'}]",
        &["fromEnv"],
    );
    let script = nodebake(
        &project,
        "plan --set defaults.files=[{path:\t/a,content:\t\"#!/bin/sh\\ntoken=${WORD}\"}]",
    )
    .outcome();
    assert!(
        script.code == Some(0) && !script.stderr.contains("fromEnv"),
        "{script}"
    );
}

#[test(needs = [Tool("openssl")])]
fn a_review_does_without_a_secret_source_and_the_key_of_the_ca() {
    let project = Project::new(&format!(
        "{CLUSTER}pki: {{ca: {{cert: ca.pem, key: ca.key}}}}\ndefaults: {{files: [{{path: /etc/a, source: secret, mode: '0600'}}]}}\n"
    ));
    sh(
        &project,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -days 999 -keyout key -out ca.pem",
    );
    for words in ["plan --strict", "diff --strict --to defaults.labels.a=b"] {
        nodebake(&project, words).succeeds();
    }
    refused(
        &project,
        "render -n w1 --skip-tags artifacts -o out",
        &["secret", "ca.key"],
    );

    project.write("secret", "x");
    let render = |node: &str, more: &str| {
        let words = format!(
            "render -n {node} --skip-tags artifacts -o {node} --force --set pki.ca.key={{fromEnv:\tKEY}}{more}"
        );
        nodebake(&project, &words)
            .env("KEY", project.read("key"))
            .outcome()
    };
    assert_eq!(render("cp1", "").code, Some(0));
    assert_eq!(
        project.read("cp1/etc/kubernetes/ssl/ca.pem"),
        project.read("ca.pem")
    );
    assert_has(
        &render(
            "w1",
            " --set defaults.files=[{path:\t/k,content:\t{fromEnv:\tKEY}}]",
        )
        .stderr,
        &["only the control plane may hold"],
    );
}
