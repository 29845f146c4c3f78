//! These tests cover `verify`, `diff` and the records beside an image.

mod against_spec;
mod checks;
mod diff;
mod foreign;
mod provenance;
mod record;
mod windows;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::cli::artifacts::docker_archive;
use crate::cli::{CLUSTER, with_settings};
use crate::support::Project;

/// A small x86-64 program that carries its version as Kubernetes' own do.
pub fn program(version: &str) -> Vec<u8> {
    let mut bytes = b"\x7fELF".to_vec();
    bytes.resize(64, 0);
    bytes[18] = 62;
    [bytes, format!("{version}\0\0{version}\0").into_bytes()].concat()
}

/// The cluster with stand-ins for all its binaries and images.
pub fn project() -> Project {
    let project = Project::new(&format!(
        "{CLUSTER}artifacts: {{binaries: bin, images: images}}\n"
    ));
    for name in ["kubelet", "kubectl"] {
        project.write(&format!("bin/{name}"), program("v1.34.3"));
    }
    let kubernetes = ["proxy", "apiserver", "scheduler", "controller-manager"]
        .map(|name| format!("registry.k8s.io/kube-{name}:v1.34.3"));
    let others = [
        "registry.k8s.io/pause:3.10.1",
        "registry.k8s.io/etcd:3.6.5-0",
        "registry.k8s.io/coredns/coredns:v1.12.1",
        "nginx:1.30.1-alpine",
    ];
    for (index, name) in kubernetes
        .iter()
        .map(String::as_str)
        .chain(others)
        .enumerate()
    {
        project.write(
            &format!("images/{index}.tar"),
            docker_archive(name, "amd64"),
        );
    }
    project
}

/// Renders `node` into `image`.
fn good(node: &str, settings: &[&str]) -> Project {
    let project = project();
    project.ok(&with_settings(
        &["render", "-n", node, "-o", "image"],
        settings,
    ));
    project
}

/// Returns the findings of each check that did not pass, as lines, and asserts that the exit status agrees.
#[track_caller]
pub fn findings(project: &Project, args: &[&str]) -> BTreeMap<String, String> {
    let outcome = project.run(&[&["verify", "--json", "--strict"], args].concat());
    let report: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
    let checks = report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["status"] == "failed" || check["status"] == "broken");
    let lines = |check: &Value| {
        let line = |finding: &Value| {
            format!(
                "{}: {}\n",
                finding["subject"].as_str().unwrap(),
                finding["problem"].as_str().unwrap()
            )
        };
        check["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect::<String>()
            + check["reason"].as_str().unwrap_or_default()
    };
    let found: BTreeMap<_, _> = checks
        .map(|check| (check["name"].as_str().unwrap().to_owned(), lines(check)))
        .collect();
    assert_eq!(
        outcome.code,
        Some(i32::from(!found.is_empty())),
        "{outcome}"
    );
    found
}

/// Runs a shell script in the project, to plant a fault.
#[track_caller]
fn plant(project: &Project, script: &str) {
    use crate::support::Run;
    let script = format!("k=image/etc/kubernetes; {script}");
    std::process::Command::new("sh")
        .args(["-ec", &script])
        .current_dir(project.root())
        .succeeds();
}
