//! Keys stay where they are meant to be.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use super::{RENDER, project, rendered, spec};
use crate::cli::assert_has;
use crate::support::Project;

const STATE: &str = ".nodebake/state.json";

fn mode(project: &Project, path: &str) -> u32 {
    fs::metadata(project.path(path))
        .unwrap()
        .permissions()
        .mode()
        & 0o777
}

fn worker_with(files: &str) -> [&str; 9] {
    [
        "render",
        "-n",
        "w1",
        "--skip-tags=artifacts",
        "--force",
        "-o",
        "w1.tar",
        "--set",
        files,
    ]
}

#[test]
fn no_input_copies_a_state() {
    let here = "nodes.w1.files=[{path: /opt/site, source: .}]";
    let project = project("v1.34.3", "");
    assert_has(
        &project.refused(&worker_with(here)),
        &["would bring the state", "name only what"],
    );

    project.ok(&RENDER);
    project.write("other/.nodebake/state.json", rendered("").read(STATE));
    project.write("copied/backup", project.read(STATE));
    symlink(".nodebake", project.path("link")).unwrap();
    for source in [".", ".nodebake", STATE, "link", "other", "copied"] {
        let files = format!("nodes.w1.files=[{{path: /opt/site, source: {source}}}]");
        assert_has(
            &project.refused(&worker_with(&files)),
            &["would bring the state"],
        );
    }
    let script = format!("nodes.w1.run=[{{source: {STATE}}}]");
    assert_has(
        &project.refused(&worker_with(&script)),
        &["is a cluster's state"],
    );
    assert!(!project.path("w1.tar").exists());
}

#[test]
fn a_folder_brings_no_earlier_output_and_no_ca_key_to_a_worker() {
    let project = rendered("");
    let from = |folder: &str| {
        project.refused(&worker_with(&format!(
            "nodes.w1.files=[{{path: /a, source: {folder}}}]"
        )))
    };
    assert_has(
        &from("out"),
        &["out/cp1, an output of nodebake with private keys"],
    );
    project.ok(&["kubeconfig", "-o", "admin/admin.yaml"]);
    assert_has(&from("admin"), &["admin.yaml, an output of nodebake"]);

    let own = Project::new(&spec(
        "v1.34.3",
        "pki: {ca: {cert: certs/ca.pem, key: certs/ca-key.pem}}",
    ));
    for name in ["ca.pem", "ca-key.pem"] {
        own.write(
            &format!("certs/{name}"),
            project.read(&format!("out/cp1/etc/kubernetes/ssl/{name}")),
        );
    }
    let refusal = own.refused(&worker_with("nodes.w1.files=[{path: /a, source: certs}]"));
    assert_has(&refusal, &["is the key in pki.ca.key"]);
}

#[test]
fn no_output_replaces_a_state() {
    let project = rendered("");
    let state = project.read(STATE);
    project.write("out/w1/kept/state.json", &state);
    for args in [
        &["kubeconfig", "--force", "-o", STATE][..],
        &["init", "--force", "-f", STATE],
        &["fetch", "--skip-tags=artifacts", "--force", "-o", STATE],
        &["verify", "--no-spec", "--junit", STATE, "out/cp1"],
        &RENDER,
    ] {
        assert_has(&project.refused(args), &["is a cluster's state"]);
    }
    project.refused(&[
        "render",
        "-n",
        "w1",
        "--skip-tags=artifacts",
        "--force",
        "-o",
        ".nodebake",
    ]);
    let authorities =
        |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap()["authorities"].take();
    assert_eq!(authorities(&project.read(STATE)), authorities(&state));
    assert!(project.read("out/w1/kept/state.json") == state);
}

#[test]
fn a_private_source_and_a_private_key_stay_private() {
    let key = rendered("").read("out/w1/etc/kubernetes/ssl/kube-proxy-key.pem");
    let project = project("v1.34.3", "");
    for (name, text, mode) in [
        ("site/token", "a", 0o600),
        ("site/from-git.pem", &key, 0o644),
        ("site/tool", "a", 0o700),
        ("site/motd", "a", 0o644),
    ] {
        fs::set_permissions(project.write(name, text), Permissions::from_mode(mode)).unwrap();
    }
    let render = |files: &str, output| {
        let files = format!("nodes.w1.files={files}");
        let result = project.ok(&[
            "render",
            "-n",
            "w1",
            "--tags=files",
            "--json",
            "--set",
            &files,
            "-o",
            output,
        ]);
        serde_json::from_str::<Value>(&result).unwrap()["outputs"][0]["holdsSecrets"] == true
    };
    assert!(render("[{path: /a, source: site}]", "out"));
    let modes = ["token", "from-git.pem", "tool", "motd"]
        .map(|name| mode(&project, &format!("out/a/{name}")));
    assert_eq!(modes, [0o600, 0o600, 0o700, 0o644]);
    assert!(render(
        "[{path: /a, source: site/from-git.pem, mode: '0644'}]",
        "open.tar"
    ));
    assert_eq!(mode(&project, "open.tar"), 0o600);
    assert!(render(
        &format!("[{{path: /a, content: {key:?}}}]"),
        "inline"
    ));
    assert_eq!(mode(&project, "inline/a"), 0o600);
    assert!(!render("[{path: /a, source: site/motd}]", "plain.tar"));
}

#[test]
fn spec_masks_secrets_unless_asked_and_a_mask_is_never_baked() {
    let project = project(
        "v1.34.3",
        "defaults:
  containerd: {config: {plugins: {io.containerd.grpc.v1.cri: {registry: {configs: {a.example: {auth: {username: me, password: hunter1}}}}}}}}
  docker: {config: {proxies: {http-proxy: 'http://me:hunter2@proxy:3128'}}}
  files:
    - {path: /a, content: hunter3, mode: '0600'}
    - {path: /b, content: 'API_TOKEN=hunter4'}
    - {path: /c, content: welcome}",
    );
    for args in [&["spec"][..], &["spec", "--json"]] {
        let shown = project.ok(args);
        assert!(!shown.contains("hunter"), "{shown}");
        assert_has(&shown, &["<secret>", "welcome", "tokenLifetime"]);
    }
    assert_has(
        &project.ok(&["spec", "--show-secrets"]),
        &["hunter1", "hunter2", "hunter3", "hunter4"],
    );
    project.write("printed.yaml", project.ok(&["spec"]));
    assert_has(
        &project.refused(&["plan", "-f", "printed.yaml"]),
        &["printed.yaml:", "--show-secrets"],
    );
}
