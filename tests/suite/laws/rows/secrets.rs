//! A secret reaches no message and no file that should not hold it.

use serde_json::json;

use crate::bake::sh;
use crate::cli::assert_has;
use crate::laws::images::Images;
use crate::silent::{RENDER, assert_refused, project, rendered};
use crate::support::Run;

#[test]
fn diff_names_the_objects_and_fields_of_an_addon_and_no_value() {
    let project = project("v1.34.3", "cluster: {addons: [old/a.yaml]}");
    let addon = |value: &str, name: &str| {
        let container =
            json!({"name": "app", "env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": value}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app", "namespace": "default"}, "spec": {"containers": [container]}});
        let secrets = json!({"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": name}}]});
        format!("{pod}\n{secrets}\n")
    };
    project.write("old/a.yaml", addon("first-value", "one"));
    project.write("new/a.yaml", addon("second-value", "two"));
    let text = project.ok(&["diff", "--node=cp1", "--to=cluster.addons=[new/a.yaml]"]);
    let changed = "# Pod default/app: spec.containers[0].env[0].value changes\n# - Secret one\n# + Secret two\n";
    assert!(
        text.ends_with(changed) && !text.contains("-value"),
        "{text}"
    );
}

#[test]
fn a_withheld_secret_is_listed_as_not_compared() {
    let project = project(
        "v1.34.3",
        "defaults: {files: [{path: /etc/token, content: {fromEnv: TOKEN}}]}",
    );
    let outcome = project.run(&[
        "diff",
        "--node=w1",
        "--exit-code",
        "--to=cluster.name=kubernetes",
    ]);
    assert_has(
        &outcome.stdout,
        &[
            "# not compared: /etc/token, as that needs a secret",
            "the variable TOKEN",
        ],
    );

    project
        .command(&RENDER)
        .env("TOKEN", "first-value")
        .succeeds();
    let verify = ["verify", "--skip-tags=artifacts", "--node=w1", "out/w1"];
    assert_has(&project.ok(&verify), &["/etc/token", "the variable TOKEN"]);
    let outcome = project.run(&[&verify[..], &["--set=defaults.files[0].content=plain"]].concat());
    assert!(
        outcome.code == Some(1) && !outcome.stdout.contains("first-value"),
        "{outcome}"
    );
}

#[test(needs = [Tool("age-keygen")])]
fn the_key_of_the_state_reaches_no_node_and_no_message() {
    let project = project("v1.34.3", "");
    let recipient = sh(
        &project,
        "mkdir site; age-keygen -o site/key.txt; age-keygen -o other.txt; age-keygen -y site/key.txt",
    );
    let key = sh(&project, "grep AGE-SECRET site/key.txt");
    let recipients = format!("--set=state.recipients=[{}]", recipient.trim());
    let render = |more: &[&str]| project.run(&[&RENDER[..], &[&recipients], more].concat());
    let identity = "--identity=site/key.txt";
    let inline = format!(
        "--set=defaults.files=[{{path: /opt/key, content: {}}}]",
        key.trim()
    );
    assert_eq!(
        render(&[
            identity,
            "--set=defaults.files=[{path: /opt/key, source: other.txt}]"
        ])
        .code,
        Some(0)
    );
    for (options, cause) in [
        (
            &[
                identity,
                "--set=defaults.files=[{path: /opt/site, source: site}]",
            ][..],
            "the age key that decrypts the state",
        ),
        (&[identity, &inline], "the age key that decrypts the state"),
        (&["--identity", key.trim()], "was given the key itself"),
    ] {
        let outcome = render(options);
        assert!(
            outcome.code == Some(2) && !outcome.stderr.contains(key.trim()),
            "{outcome}"
        );
        assert_has(&outcome.stderr, &[cause]);
    }
}

#[test]
fn content_that_is_a_secret_is_private_unless_it_has_a_mode() {
    let project = rendered(
        "defaults: {files: [{path: /a, content: 'password = hunter2'}, {path: /b, content: 'password = hunter2', mode: '0644'}, {path: /c, content: hunter2}]}",
    );
    assert_eq!(
        sh(&project, "cd out/w1; stat -c %a a b c"),
        "600\n644\n644\n"
    );
}

#[test]
fn a_sites_output_does_not_depend_on_its_neighbours() {
    let project = project("v1.34.3", "");
    for (site, content) in [("north", "{fromEnv: TOKEN}"), ("south", "the-same-text")] {
        let settings = format!(
            "cluster: {{name: {site}}}\ndefaults: {{files: [{{path: /a, content: {content}}}]}}\n"
        );
        project.write(
            &format!("{site}/nodebake.yaml"),
            project.read("nodebake.yaml") + &settings,
        );
    }
    let each = [
        "render",
        "--skip-tags=artifacts",
        "-o",
        "out",
        "--each",
        "north/nodebake.yaml",
        "south/nodebake.yaml",
    ];
    project
        .command(&each)
        .env("TOKEN", "the-same-text")
        .succeeds();
    assert_eq!(
        sh(&project, "stat -c %a out/north/w1/a out/south/w1/a"),
        "600\n644\n"
    );
}

#[test]
fn a_reference_that_is_nearly_right_is_refused() {
    assert_refused(&[
        (
            "v1.34.3",
            "defaults: {containerd: {config: {root: {fromenv: X}}}}",
            "did you mean `fromEnv`?",
        ),
        (
            "v1.34.3",
            "defaults: {docker: {config: {a: {from_file: x}}}}",
            "did you mean `fromFile`?",
        ),
        (
            "v1.34.3",
            "defaults: {containerd: {config: {root: {fromEnv: X, default: y}}}}",
            "remove the other keys",
        ),
    ]);
}

#[test]
fn a_file_from_a_reference_keeps_its_bytes() {
    let project = project(
        "v1.34.3",
        "defaults: {files: [{path: /a, content: {fromFile: secret}}]}",
    );
    for bytes in [
        &b"\xef\xbb\xbfone\r\ntwo\r\n"[..],
        b"\xff\xfea\0\r\0\n\0",
        b"\0\x80\xff",
    ] {
        project.write("secret", bytes);
        project.ok(&RENDER);
        assert_eq!(std::fs::read(project.path("out/w1/a")).unwrap(), bytes);
    }
}

#[test(needs = [Images::NEEDS])]
fn a_bundle_that_has_succeeded_holds_no_secret_and_can_run_again() {
    let images = Images::new();
    images.bake(&json!({}), "node.raw");
    images.bundle(
        &json!({"files": [{"path": "/etc/token", "content": "the-secret", "mode": "0600"}]}),
        &[],
    );
    let secrets = || {
        sh(
            &images.0,
            "{ grep -rlE 'the-secret|PRIVATE KEY' outside/nodebake-update || true; } | wc -l",
        )
    };
    assert_eq!(images.apply("node.raw", "--dry-run").code, Some(0));
    assert_eq!(secrets(), "3\n");
    for _ in 0..2 {
        assert_has(&images.apply("node.raw", "").stdout, &["w1 is up to date"]);
        assert_eq!(secrets(), "0\n");
    }
}
