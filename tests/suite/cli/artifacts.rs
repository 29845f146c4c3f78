//! These tests give nodebake local binaries and image archives.

use serde_json::json;

use super::{CLUSTER, assert_has, with_settings};
use crate::support::Project;

const PAUSE: &str = "registry.k8s.io/pause:3.10.1";

fn elf(machine: u8) -> Vec<u8> {
    let mut header = b"\x7fELF".to_vec();
    header.resize(64, 0);
    header[18] = machine;
    header
}

pub fn docker_archive(name: &str, arch: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, text) in [
        (
            "manifest.json",
            json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}])
                .to_string(),
        ),
        (
            "config.json",
            json!({"os": "linux", "architecture": arch}).to_string(),
        ),
        ("layer.tar", "\0".repeat(4096)),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive
            .append_data(&mut header, path, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap()
}

fn project() -> Project {
    let project = Project::new(&format!(
        "{CLUSTER}artifacts:\n  binaries: bin\n  images: [images]\n"
    ));
    project.write("bin/kubelet", elf(62));
    project.write("images/pause.tar", docker_archive(PAUSE, "amd64"));
    project
}

fn render<'a>(settings: &[&'a str]) -> Vec<&'a str> {
    with_settings(
        &["render", "-n", "w1", "--offline", "--force", "-o", "out"],
        settings,
    )
}

#[test]
fn a_missing_or_foreign_artifact_is_refused_at_its_line() {
    for (path, bytes, parts) in [
        (
            "bin/kubelet",
            Some(elf(183)),
            &[
                "nodebake.yaml:9",
                "built for linux/arm64",
                "the node is linux/amd64",
            ][..],
        ),
        (
            "bin/kubelet",
            Some(b"<html>404".to_vec()),
            &["nodebake.yaml:9", "not a program"],
        ),
        (
            "images/pause.tar",
            None,
            &["nodebake.yaml:10", "the pause image"],
        ),
        ("bin/kubelet", None, &["nodebake.yaml:9", "no `kubelet`"]),
        (
            "images/pause.tar",
            Some(docker_archive(PAUSE, "arm64")),
            &["nodebake.yaml:10", "linux/arm64"],
        ),
        (
            "images/pause.tar",
            Some(docker_archive("registry.k8s.io/pause:3.9", "amd64")),
            &["nodebake.yaml:10", PAUSE],
        ),
        (
            "images/pause.tar",
            Some(docker_archive(PAUSE, "amd64")[..3000].to_vec()),
            &["nodebake.yaml:10", "truncated"],
        ),
        (
            "images/pause.tar",
            Some(vec![0; 1024]),
            &["nodebake.yaml:10", "neither a docker-archive"],
        ),
    ] {
        let project = project();
        match bytes {
            Some(bytes) => drop(project.write(path, bytes)),
            None => std::fs::remove_file(project.path(path)).unwrap(),
        }
        assert_has(&project.refused(&render(&[])), parts);
        assert!(!project.path("out").exists() && !project.path(".nodebake").exists());
    }
}

#[test]
fn an_image_that_no_archive_holds_is_a_warning() {
    let outcome = project().run(&render(&[]));
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(
        &outcome.stderr,
        &["no archive holds registry.k8s.io/kube-proxy:v1.34.3"],
    );
    assert!(!outcome.stderr.contains(PAUSE));
}

#[test]
fn a_private_registry_needs_its_own_pause_image_or_a_retag() {
    let project = project();
    let registry = "kubernetes.imageRepository=mirror.example/k8s";
    assert_has(
        &project.refused(&render(&[registry])),
        &["mirror.example/k8s/pause:3.10.1"],
    );
    project.ok(&render(&[
        registry,
        r#"artifacts.retag["registry.k8s.io"]=mirror.example/k8s"#,
    ]));
    assert_has(
        &project.read("out/etc/nodebake/settings/nodebake-images"),
        &["mirror.example/k8s/pause:3.10.1"],
    );
}

#[test]
fn artifacts_may_be_keyed_by_platform_and_version() {
    let project = project();
    project.write("arm/v1.34.3/kubelet", elf(183));
    project.write("arm/pause.tar", docker_archive(PAUSE, "arm64"));
    project.ok(&render(&[
        "nodes.w1.arch=arm64",
        r#"artifacts.linux/arm64={binaries: "arm/{version}", images: arm}"#,
    ]));
    assert_eq!(
        std::fs::read(project.path("out/usr/local/bin/kubelet")).unwrap(),
        elf(183)
    );
}

#[test]
fn calicos_binaries_go_where_asked() {
    let project = project();
    project.write("bin/calico", elf(62));
    let legacy = "out/usr/libexec/kubernetes/kubelet-plugins/net/exec/calico/calico";
    project.ok(&render(&["cluster.networkPlugin=calico"]));
    assert!(project.path("out/opt/cni/bin/calico-ipam").exists() && !project.path(legacy).exists());
    project.ok(&render(&[
        "cluster.networkPlugin=calico",
        "cluster.calico.execPlugin=true",
    ]));
    assert!(project.path(legacy).exists());
}

#[test]
fn crio_pins_what_is_preloaded() {
    let project = project();
    project.ok(&render(&["defaults.runtime=crio"]));
    let drop_in = project.read("out/etc/crio/crio.conf.d/80-nodebake-pinned.conf");
    let config: serde_json::Value = toml::from_str(&drop_in).unwrap();
    assert_eq!(config["crio"]["image"]["pinned_images"], json!([PAUSE]));
}
