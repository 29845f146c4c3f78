//! These tests render kustomizations and Helm charts with the real tools.

use std::fs;
use std::process::Command;

use super::addons::{AddonFile, applied, object};
use super::{RENDER, project};
use crate::cli::assert_has;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::support::{Project, Run, lab};

pub fn with_tools(project: &Project, args: &[&str]) -> Command {
    let mut command = online(project, args);
    command.env("HOME", project.path("home"));
    command
}

/// Writes a chart with a CRD and hooks for installing, deleting and testing. The value `random` adds a random password.
pub fn write_chart(project: &Project, folder: &str) {
    let hook = |event: &str| object(&format!("{event}, annotations: {{helm.sh/hook: {event}}}"));
    for (name, text) in [
        (
            "Chart.yaml",
            "apiVersion: v2\nname: net\nversion: 1.2.3\n".to_owned(),
        ),
        ("values.yaml", "mtu: 1500\nmode: native\n".into()),
        (
            "templates/settings.yaml",
            object("'{{ .Release.Name }}'")
                + "data: {mtu: '{{ .Values.mtu }}', mode: {{ .Values.mode }}, for: {{ .Capabilities.KubeVersion.Version }}, apis: '{{ join \" \" .Capabilities.APIVersions }}'}\n"
                + "{{ if .Values.random }}binaryData: {key: {{ randAlphaNum 24 }}}{{ end }}\n",
        ),
        (
            "templates/hooks.yaml",
            [hook("post-install"), hook("pre-delete"), hook("test")].join("---\n"),
        ),
        ("crds/crd.yaml", crd("routes", 1)),
    ] {
        project.write(&format!("{folder}/{name}"), text);
    }
}

/// Returns a CRD's manifest. Each of its `fields` adds about a kibibyte.
pub fn crd(plural: &str, fields: usize) -> String {
    let field = |index| {
        (
            format!("f{index}"),
            serde_json::json!({"type": "string", "description": "d".repeat(1000)}),
        )
    };
    let properties: serde_json::Map<_, _> = (0..fields).map(field).collect();
    let schema = serde_json::json!({"type": "object", "properties": properties});
    format!(
        "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: {plural}.example.org}}
spec:
  group: example.org
  scope: Cluster
  names: {{plural: {plural}, kind: Kind{plural}}}
  versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {schema}}}}}]
"
    )
}

#[test(needs = [Lab("addons")])]
fn a_chart_from_a_repository_is_rendered_with_its_values_and_locked() {
    let home = Project::empty();
    write_chart(&home, "net");
    let server = serve_chart(&home, "net");
    let url = server.url();
    let project = project(
        "v1.34.3",
        &format!(
            "cluster: {{addons: [{{chart: net, repository: '{url}', version: 1.2.3, namespace: cni, valuesFiles: values.yaml, values: {{mtu: 9000}}}}]}}"
        ),
    );
    project.write("values.yaml", "mtu: 1400\r\nmode: tunnel\r\n");
    with_tools(&project, &[&RENDER[..], &["--strict"]].concat()).succeeds();
    let [AddonFile { name, text }] = &applied(&project)[..] else {
        panic!()
    };
    assert_eq!(name, "000-net.yaml");
    assert!(
        text.starts_with("# namespace: cni\n")
            && !text.contains("pre-delete")
            && !text.contains("hook: test"),
        "{text}"
    );
    assert_has(
        text,
        &[
            "kind: Namespace",
            "routes.example.org",
            "mtu: '9000', mode: tunnel, for: v1.34.3",
            "post-install",
        ],
    );
    assert_has(
        &project.read("nodebake.lock"),
        &[&format!("\"{url}/net?version=1.2.3\" = \"sha256:")],
    );

    drop(server);
    with_tools(
        &project,
        &[&RENDER[..], &["--offline", "--locked"]].concat(),
    )
    .succeeds();
    assert_eq!(&applied(&project)[0].text, text);
    let without = project.command(&RENDER).env("PATH", "/nowhere").outcome();
    assert_has(
        &without.stderr,
        &["helm is not installed", "cluster.addons[0] needs it"],
    );
}

#[test(needs = [Lab("addons")])]
fn a_chart_that_makes_keys_keeps_them_when_its_values_change() {
    let project = project(
        "v1.34.3",
        "cluster: {addons: [{chart: charts/net, values: {random: true}}]}",
    );
    write_chart(&project, "charts/net");
    with_tools(&project, &["certs", "issue"]).succeeds();
    let text = |more: &[&str]| {
        with_tools(&project, &[&RENDER[..], more].concat()).succeeds();
        applied(&project).remove(0).text
    };
    let first = text(&["--read-only-state"]);
    assert_eq!(text(&[]), first);
    let (_, key) = first.split_once("  key: ").unwrap();
    let changed = text(&["--set", "cluster.addons[0].values.mtu=1"]);
    assert!(
        changed.contains(&key[..24]) && !changed.contains("1500"),
        "{changed}"
    );
    assert_eq!(text(&[]), first);
    assert_eq!(
        project
            .read(".nodebake/state.json")
            .matches("kube-system/net/")
            .count(),
        1
    );

    project.write(
        "charts/net/templates/bad.yaml",
        "{{ fail \"set the region\" }}",
    );
    let outcome = with_tools(&project, &RENDER).outcome();
    assert_eq!(outcome.code, Some(2), "{outcome}");
    assert_has(
        &outcome.stderr,
        &[
            "nodebake.yaml:6: cluster.addons[0]: helm says",
            "set the region",
        ],
    );
}

#[test(needs = [Lab("addons"), Tool("git")])]
fn a_kustomization_is_built_and_what_is_remote_in_it_is_locked() {
    let home = Project::empty();
    home.write("remote.yaml", object("served"));
    home.write("repo/base/kustomization.yaml", "resources: [a.yaml]");
    home.write("repo/base/a.yaml", object("cloned"));
    let commit = "git init -q -b main && git add . && git -c user.name=a -c user.email=a@a.example commit -qm a && git tag v1";
    Command::new("sh")
        .args(["-c", commit])
        .current_dir(home.path("repo"))
        .succeeds();
    let server = Server::of_folder(home.root().into());

    let project = project("v1.34.3", "cluster: {addons: [{kustomize: site/prod}]}");
    project.write("site/base/kustomization.yaml", "resources: [own.yaml]");
    project.write("site/base/own.yaml", object("own"));
    project.write(
        "site/prod/kustomization.yaml",
        "namePrefix: prod-\nresources: [../base]",
    );
    with_tools(&project, &RENDER).succeeds();
    assert_has(&applied(&project)[0].text, &["name: prod-own"]);
    assert!(!project.path("nodebake.lock").exists());

    let repo = format!("file://{}//base?ref=v1", home.path("repo").display());
    project.write(
        "site/base/kustomization.yaml",
        format!(
            "resources: [own.yaml, '{}/remote.yaml', '{repo}']",
            server.url()
        ),
    );
    with_tools(&project, &RENDER).succeeds();
    assert_has(
        &project.read("nodebake.lock"),
        &["/remote.yaml\" = ", "//base?ref=v1\" = "],
    );
    drop(server);
    fs::remove_dir_all(home.path("repo")).unwrap();
    with_tools(
        &project,
        &[&RENDER[..], &["--offline", "--locked"]].concat(),
    )
    .succeeds();
    assert_has(
        &applied(&project)[0].text,
        &["name: prod-own", "name: prod-served", "name: prod-cloned"],
    );
}

/// Packages the chart in this folder of `home`, and serves `home` as a Helm repository.
pub fn serve_chart(home: &Project, folder: &str) -> Server {
    for args in [&["package", folder][..], &["repo", "index", "."]] {
        let mut helm = Command::new(lab::path("addons/helm"));
        helm.args(args)
            .current_dir(home.root())
            .env("HOME", home.root())
            .succeeds();
    }
    Server::of_folder(home.root().into())
}
