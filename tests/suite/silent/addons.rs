//! Add-ons are read at bake time as kubectl will read them.

use std::fs;

use serde_json::json;

use super::{RENDER, project, render};
use crate::cli::assert_has;
use crate::fetch::server::{Fault, Response, Server};
use crate::fetch::site::online;
use crate::support::{Project, Run, lab};

pub fn object(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

pub fn running(image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec: {{containers: [{{name: a, image: '{image}'}}]}}\n"
    )
}

/// An add-on's file, which the control plane applies at its first boot.
#[derive(Debug, PartialEq)]
pub struct AddonFile {
    /// The file's name, without the prefix that all add-ons share.
    pub name: String,
    pub text: String,
}

/// Returns the add-ons' files on the control plane, sorted by name.
pub fn applied(project: &Project) -> Vec<AddonFile> {
    let entries = walkdir::WalkDir::new(project.path("out/cp1/etc/kubernetes/first-boot"))
        .sort_by_file_name();
    let addon_file = |entry: walkdir::DirEntry| {
        let name = entry.file_name().to_str()?.strip_prefix("50-")?.to_owned();
        let text = fs::read_to_string(entry.path()).unwrap();
        Some(AddonFile { name, text })
    };
    entries
        .into_iter()
        .map(Result::unwrap)
        .filter_map(addon_file)
        .collect()
}

#[test]
fn what_is_no_manifest_is_refused_as_what_it_seems_to_be() {
    let project = project("v1.34.3", "cluster: {addons: [addons]}");
    let with_version = |version: &str, kind: &str| {
        format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}\n")
    };
    let rows = [
        ("404: Not Found".to_owned(), "a web server's page or error"),
        (
            "<!DOCTYPE html>\n<html></html>".into(),
            "a web server's page or error",
        ),
        ("resources: [a.yaml]".into(), "{kustomize: FOLDER}"),
        (
            with_version("kustomize.config.k8s.io/v1beta1", "Kustomization"),
            "{kustomize: FOLDER}",
        ),
        (
            "replicaCount: 1\nimage: {tag: a}".into(),
            "values for a Helm chart",
        ),
        (
            "apiVersion: v2\nname: a\nversion: 1.0.0".into(),
            "Chart.yaml",
        ),
        (
            "a: b\n{{- if .Values.a }}\nc: d".into(),
            "a template of a Helm chart",
        ),
        (
            object("a") + "---\napiVersion: v1\nkind: Pod\n",
            "5: this object has no `metadata.name`",
        ),
        (
            "apiVersion: v1\nkind: List\nitems: [{kind: Pod}]".into(),
            "needs both",
        ),
        (
            object("a, labels: {version: 1.0}"),
            "put the value of `version` in quotes",
        ),
        (
            object("a") + &format!("data: {{a: {}}}", "a".repeat(1600 << 10)),
            "etcd's limit",
        ),
    ];
    for (index, (text, _)) in rows.iter().enumerate() {
        project.write(&format!("addons/{index}.yaml"), text);
    }
    let refusal = project.refused(&RENDER);
    for (index, (_, words)) in rows.iter().enumerate() {
        let line = refusal
            .lines()
            .find(|line| line.contains(&format!("addons/{index}.yaml:")));
        assert_has(
            line.unwrap_or(&refusal),
            &["nodebake.yaml:6: cluster.addons[0]", words],
        );
    }
}

#[test]
fn a_version_that_the_release_does_not_serve_is_refused() {
    for (version, words) in [
        (
            "v1.20.3",
            Some("policy/v1 is not served before Kubernetes 1.21"),
        ),
        ("v1.24.3", None),
        (
            "v1.25.3",
            Some("policy/v1beta1 was removed in Kubernetes 1.25"),
        ),
    ] {
        let project = project(version, "cluster: {addons: [a.json]}");
        let items = ["policy/v1beta1", "policy/v1"].map(|api_version| json!({"apiVersion": api_version, "kind": "PodDisruptionBudget", "metadata": {"name": "a"}}));
        project.write(
            "a.json",
            json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        );
        let outcome = render(&project);
        assert_eq!(
            outcome.code,
            Some(if words.is_some() { 2 } else { 0 }),
            "{outcome}"
        );
        assert_has(&outcome.stderr, words.as_slice());
    }
}

/// Returns the name and text of manifests whose size or form is unusual, but which kubectl accepts.
fn unusual_manifests() -> [(&'static str, String); 4] {
    let large = |index| {
        object(&format!("a{index}"))
            + "data:\n"
            + &(0..300)
                .map(|key| format!("  k{key}: {}\n", "v".repeat(1000)))
                .collect::<String>()
    };
    [
        (
            "a/b/large.yaml",
            (0..10).map(large).collect::<Vec<_>>().join("---\n"),
        ),
        (
            "many.yml",
            (0..1025)
                .map(|index| object(&format!("m{index}")))
                .collect::<Vec<_>>()
                .join("--- # next\n"),
        ),
        (
            "stream.json",
            ["a", "b"]
                .map(|name| {
                    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
                        .to_string()
                })
                .join("\n"),
        ),
        (
            "twice.YAML",
            format!(
                "---\n# nothing\n---\n{}data: {{9000: a, b: 5e31234x}}\n",
                object("t, labels: {a: b, a: c}")
            ),
        ),
    ]
}

#[test(needs = [Lab("kubernetes/1.34")])]
fn what_kubectl_takes_is_taken() {
    let project = project("v1.34.3", "cluster: {addons: [addons]}");
    let files = unusual_manifests();
    for (name, text) in &files {
        project.write(&format!("addons/{name}"), text);
    }
    project.write("addons/empty.yaml", "# nothing\n");
    project.write("addons/README.md", "a: b");
    project.write("addons/.git/a.yaml", "a: b");
    project.ok(&[&RENDER[..], &["--strict"]].concat());
    let (names, texts): (Vec<_>, Vec<_>) = applied(&project)
        .into_iter()
        .map(|file| (file.name, file.text))
        .unzip();
    assert_eq!(
        names,
        [
            "000-large.yaml",
            "001-many.yaml",
            "002-stream.yaml",
            "003-twice.yaml"
        ]
    );
    assert!(texts.iter().eq(files.iter().map(|(_, text)| text)));
    let mut kubectl = crate::support::offline(lab::binaries("1.34").join("kubectl"));
    kubectl.args([
        "label",
        "--local",
        "--output=name",
        "seen=yes",
        "--filename",
    ]);
    let listed = kubectl
        .arg(project.path("out/cp1/etc/kubernetes/first-boot"))
        .succeeds();
    assert!(
        listed
            .lines()
            .filter(|line| line.starts_with("configmap/"))
            .count()
            > 1035
    );
}

#[test]
fn a_namespace_that_nothing_makes_is_warned_of() {
    let project = project("v1.34.3", "cluster: {addons: [a.yaml]}");
    project.write("a.yaml", object("a, namespace: web"));
    assert_has(
        &render(&project).stderr,
        &["warning: ", "a.yaml:1: no add-on creates the namespace web"],
    );
}

#[test]
fn a_url_is_downloaded_once_locked_and_bundled() {
    let server = Server::start(|_| Response::ok(object("remote")));
    let project = project(
        "v1.34.3",
        &format!(
            "cluster: {{addons: ['{}/cni.yaml?sig=s3cret']}}",
            server.url()
        ),
    );
    assert_has(
        &project.ok(&["plan", "--skip-tags=artifacts"]),
        &["needs the add-on http://"],
    );
    online(&project, &RENDER).succeeds();
    assert_eq!(
        applied(&project),
        [AddonFile {
            name: "000-cni.yaml".into(),
            text: object("remote")
        }]
    );
    let lock = project.read("nodebake.lock");
    assert!(
        lock.contains("/cni.yaml\" = \"sha256:") && !lock.contains("s3cret"),
        "{lock}"
    );

    project.ok(&["fetch", "--skip-tags=artifacts", "-o", "bundle.tar"]);
    fs::remove_dir_all(project.path(".cache")).unwrap();
    server.fail("s3cret", Fault::Answer(Response::ok(object("changed"))));
    assert_has(
        &online(&project, &RENDER).outcome().stderr,
        &["differs from what nodebake.lock records"],
    );
    project.ok(&[&RENDER[..], &["--bundle", "bundle.tar", "--locked"]].concat());
    assert_eq!(server.requests("s3cret").len(), 2);
}

#[test(needs = [Lab("images/1.34")])]
fn the_images_that_an_air_gapped_node_would_lack_are_listed() {
    let artifacts = json!({"images": lab::images("1.34")});
    let project = project(
        "v1.34.3",
        &format!("cluster: {{addons: [a.yaml]}}\nartifacts: {artifacts}"),
    );
    let for_windows = running("a.example/win:1").replace(
        "spec: {",
        "spec: {nodeSelector: {kubernetes.io/os: windows}, ",
    );
    project.write(
        "a.yaml",
        [running("a.example/cni:1"), running("busybox"), for_windows].join("---\n"),
    );
    let said = project.run(&["plan", "--tags=images"]).stderr;
    let listed =
        "cluster.addons: no archive holds a.example/cni:1, docker.io/library/busybox:latest, so";
    assert_has(&said, &[listed, "add `addons` to artifacts.download"]);
}
