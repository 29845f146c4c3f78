//! A chart behaves as it does under Helm.

use serde_json::Value;

use super::addons::applied;
use super::charts::{crd, serve_chart, with_tools, write_chart};
use super::{RENDER, project, render};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::support::{Project, Run, repository};

/// A cluster whose last add-on is a chart of this one template.
fn with_template(addons: &str, template: &str) -> Project {
    let project = project("v1.34.3", &format!("cluster: {{addons: [{addons}]}}"));
    project.write(
        "app/Chart.yaml",
        "apiVersion: v2\nname: app\nversion: 1.0.0\n",
    );
    project.write("app/templates/all.yaml", template);
    project
}

fn rendered_chart(project: &Project) -> String {
    with_tools(project, &RENDER).succeeds();
    applied(project).pop().unwrap().text
}

const SETTINGS: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n";

#[test(needs = [Lab("addons")])]
fn a_chart_is_told_the_releases_apis_and_the_other_add_ons_crds() {
    let answers = [
        ("policy/v1/PodDisruptionBudget", true),
        ("storage.k8s.io/v1/VolumeAttributesClass", true),
        ("policy/v1beta1/PodDisruptionBudget", false),
        ("example.org/v1/Kindgates", true),
        ("example.org/v1/Kindroutes", true),
        ("stated.example/v1", true),
    ];
    let mut template = SETTINGS.to_owned();
    for (index, (api, _)) in answers.iter().enumerate() {
        template += &format!("  has{index}: '{{{{ .Capabilities.APIVersions.Has \"{api}\" }}}}'\n");
    }
    let addons = "gates.yaml, {chart: app, apiVersions: [stated.example/v1]}, {chart: net}";
    let project = with_template(addons, &template);
    project.write("gates.yaml", crd("gates", 1));
    write_chart(&project, "net");
    with_tools(&project, &RENDER).succeeds();
    for (index, (_, is_served)) in answers.iter().enumerate() {
        assert_has(
            &applied(&project)[1].text,
            &[&format!("has{index}: '{is_served}'")],
        );
    }
}

#[test(needs = [Lab("addons")])]
fn a_namespace_of_another_add_on_is_not_made_again() {
    let project = with_template("namespace.yaml, {chart: app, namespace: shop}", SETTINGS);
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop, labels: {team: a}}\n";
    project.write("namespace.yaml", namespace);
    let chart = rendered_chart(&project);
    assert!(
        chart.starts_with("# namespace: shop") && !chart.contains("kind: Namespace"),
        "{chart}"
    );
}

#[test(needs = [Lab("addons")])]
fn a_number_with_a_leading_zero_means_what_it_does_in_a_file_of_values() {
    let template =
        format!("{SETTINGS}  modes: '{{{{ .Values.inline }}}} {{{{ .Values.filed }}}}'\n");
    let project = with_template(
        "{chart: app, valuesFiles: values.yaml, values: {inline: 0400}}",
        &template,
    );
    project.write("values.yaml", "filed: 0400\n");
    assert_has(&rendered_chart(&project), &["modes: '256 256'"]);
}

#[test(needs = [Lab("addons")])]
fn a_generated_certificate_is_listed_and_renewed_and_the_password_beside_it_stays() {
    let template = r#"{{- $pair := genSelfSignedCert "relay.example" nil nil 400 }}
apiVersion: v1
kind: Secret
metadata: {name: relay}
data:
  password: {{ randAlphaNum 20 | b64enc }}
  tls.crt: {{ $pair.Cert | b64enc }}
  tls.key: {{ $pair.Key | b64enc }}
"#;
    let project = with_template("{chart: app}", template);
    let data = || {
        let text = rendered_chart(&project);
        let object: Value = serde_saphyr::from_str(text.rsplit("---\n").next().unwrap()).unwrap();
        object["data"].clone()
    };
    let first = data();
    project.write(
        "app/Chart.yaml",
        "apiVersion: v2\nname: app\nversion: 2.0.0\n",
    );
    assert_eq!(data(), first);
    assert_has(&project.ok(&["certs"]), &["kube-system/app/relay", "chart"]);

    with_tools(&project, &["certs", "renew"]).succeeds();
    let renewed = data();
    assert_eq!(renewed["password"], first["password"]);
    assert_ne!(renewed["tls.crt"], first["tls.crt"]);
    assert_ne!(renewed["tls.key"], first["tls.key"]);
    assert_eq!(data(), renewed);
}

#[test(needs = [Lab("addons")])]
fn a_kustomizations_charts_are_built_and_locked() {
    let home = Project::empty();
    write_chart(&home, "net");
    let server = serve_chart(&home, "net");
    let url = server.url();
    let project = project("v1.34.3", "cluster: {addons: [{kustomize: site}]}");
    let chart = format!(
        "{{name: net, repo: '{url}', version: 1.2.3, releaseName: a, valuesInline: {{mtu: 9000}}}}"
    );
    project.write(
        "site/kustomization.yaml",
        format!("namePrefix: site-\nhelmCharts: [{chart}]\n"),
    );
    let built = rendered_chart(&project);
    assert_has(&built, &["name: site-a", "9000", "for: v1.34.3"]);
    assert_has(
        &project.read("nodebake.lock"),
        &["/net?version=1.2.3\" = \"sha256:"],
    );
    assert!(!project.path("site/charts").exists());

    drop(server);
    with_tools(
        &project,
        &[&RENDER[..], &["--offline", "--locked"]].concat(),
    )
    .succeeds();
    assert_eq!(applied(&project).pop().unwrap().text, built);
}

#[test]
fn a_missing_add_on_is_named() {
    let outcome = render(&project("v1.34.3", "cluster: {addons: [metrics-server]}"));
    assert_eq!(outcome.code, Some(2));
    assert_has(
        &outcome.stderr,
        &["cluster.addons[0]", "metrics-server", "No such file"],
    );
}

#[test]
fn a_pod_that_breaks_the_specs_own_pod_security_is_reported_by_rule() {
    let pod = |namespace: &str| {
        format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: speaker, namespace: {namespace}}}
spec: {{hostNetwork: true, containers: [{{name: a, image: a, securityContext: {{capabilities: {{add: [NET_RAW]}}}}}}]}}"
        )
    };
    let project = project(
        "v1.34.3",
        "cluster: {podSecurity: {enforce: baseline}, addons: [pod.yaml]}",
    );
    project.write("pod.yaml", pod("default"));
    let words = [
        "Pod speaker",
        "`baseline`: host namespaces, non-default capabilities",
        "exemptNamespaces",
    ];
    assert_has(&render(&project).stderr, &words);
    project.write("pod.yaml", pod("kube-system"));
    project.ok(&[&RENDER[..], &["--strict"]].concat());
}

/// The example uses upstream charts, so small local charts of the same names stand in for them.
#[test(needs = [Lab("addons")])]
fn the_example_with_add_ons_passes_strictly() {
    let project = Project::empty();
    sh(
        &project,
        &format!("cp -r {}/. .", repository("examples/addons").display()),
    );
    let mut spec: Value = serde_saphyr::from_str(&project.read("nodebake.yaml")).unwrap();
    project.ok(&["plan", "--strict"]);
    for addon in spec["cluster"]["addons"].as_array_mut().unwrap() {
        if let Some(fields) = addon.as_object_mut() {
            let folder = fields
                .get("chart")
                .and_then(Value::as_str)
                .unwrap_or("storage")
                .to_owned();
            write_chart(&project, &folder);
            fields.retain(|key, _| !["repository", "version", "url"].contains(&key.as_str()));
            fields.insert("chart".into(), folder.into());
        }
    }
    project.write("nodebake.yaml", spec.to_string());
    with_tools(&project, &[&RENDER[..], &["--strict"]].concat()).succeeds();
    assert_has(
        &applied(&project).pop().unwrap().text,
        &["kind: IPAddressPool"],
    );
}
