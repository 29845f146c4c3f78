//! A real API server checks the add-ons.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::roots;
use super::site::TestNetwork;
use crate::day_two::fleet::{self, Etcd, Fleet};
use crate::silent::{self, RENDER};
use crate::support::Project;

const TEMPLATE: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {password: "{{ randAlphaNum 20 }}", version: "{{ .Chart.Version }}"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: check
  annotations: {helm.sh/hook: "post-install,post-upgrade"}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: check, image: "busybox:1.35.0", command: [sh, -c, "echo checked {{ .Chart.Version }}"]}]
"#;

fn write_chart(project: &Project, version: &str) {
    project.write(
        "app/Chart.yaml",
        format!("apiVersion: v2\nname: app\nversion: {version}\n"),
    );
    project.write("app/templates/all.yaml", TEMPLATE);
}

#[test(tier = Cluster, needs = [Fleet::NEEDS, Lab("addons")])]
fn a_chart_with_a_hook_job_goes_through_two_versions_and_keeps_its_password() {
    let project = fleet::project("1.34", Etcd::Current, &["cp1"]);
    write_chart(&project, "1.0.0");
    roots::amend(&project, |spec| {
        spec["nodes"]["cp1"]["roles"] = json!(["control-plane", "worker"]);
        spec["cluster"]["addons"] = json!([{"chart": "app", "namespace": "shop"}]);
    });
    let site = TestNetwork::create();
    let fleet = Fleet::found(&site, &project, &["cp1"]);
    let api = &fleet.api;
    let await_hook = |version: &str| {
        let expected = format!("checked {version}\n");
        api.wait(&expected, "logs job/check --namespace=shop", |log| {
            log == expected
        });
    };
    let field = |object: &str, path: &str| {
        let command = format!("get {object} --namespace=shop --output=jsonpath={{{path}}}");
        api.wait(path, &command, |text| !text.is_empty())
    };
    await_hook("1.0.0");
    let password = field("secret/database", ".data.password");
    let first_version = field("secret/database", ".data.version");

    write_chart(&project, "2.0.0");
    fleet.update_all();
    await_hook("2.0.0");
    assert_ne!(field("secret/database", ".data.version"), first_version);
    assert_eq!(field("secret/database", ".data.password"), password);

    // A node that applies the same objects again runs no hook.
    let job = field("job/check", ".metadata.uid");
    fleet.run("cp1", "rm /var/lib/nodebake/applied && nodebake-apply");
    assert_eq!(field("job/check", ".metadata.uid"), job);
}

/// Each pair has one change to the spec of a pod that meets the strictest level, and one change to
/// the security context of its container.
fn changes() -> Vec<(Value, Value)> {
    let of_pod = [
        json!({}),
        json!({"hostNetwork": true}),
        json!({"hostPID": true}),
        json!({"volumes": [{"name": "a", "hostPath": {"path": "/"}}]}),
        json!({"volumes": [{"name": "a", "nfs": {"server": "a", "path": "/"}}]}),
        json!({"volumes": [{"name": "a", "emptyDir": {}}]}),
        json!({"securityContext": {}}),
    ];
    let of_context = [
        json!({"privileged": true, "allowPrivilegeEscalation": true}),
        json!({"capabilities": {"add": ["NET_RAW"]}}),
        json!({"capabilities": {"drop": ["ALL"], "add": ["CHOWN"]}}),
        json!({"capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}}),
        json!({"appArmorProfile": {"type": "Unconfined"}}),
        json!({"seLinuxOptions": {"type": "spc_t"}}),
        json!({"seLinuxOptions": {"type": "container_t"}}),
        json!({"seccompProfile": {"type": "Unconfined"}}),
        json!({"runAsUser": 0}),
        json!({"runAsNonRoot": false}),
    ];
    let mut changes: Vec<_> = of_pod.map(|change| (change, json!({}))).into();
    changes.extend(of_context.map(|change| (json!({}), change)));
    for name in ["kernel.msgmax", "net.ipv4.tcp_syncookies"] {
        let mut context = safe_pod_context();
        context["sysctls"] = json!([{"name": name, "value": "1"}]);
        changes.push((json!({"securityContext": context}), json!({})));
    }
    changes
}

fn safe_pod_context() -> Value {
    json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
}

fn with_fields(mut object: Value, fields: &Value) -> Value {
    let own = object.as_object_mut().unwrap();
    own.extend(fields.as_object().unwrap().clone());
    object
}

fn pods(namespace: &str) -> Value {
    let pod = |(index, (of_pod, of_context)): (usize, &(Value, Value))| {
        let safe = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        let container =
            json!({"name": "a", "image": "a", "securityContext": with_fields(safe, of_context)});
        let spec = json!({"securityContext": safe_pod_context(), "containers": [container]});
        json!({
            "apiVersion": "v1", "kind": "Pod", "spec": with_fields(spec, of_pod),
            "metadata": {"name": format!("case-{index}"), "namespace": namespace},
        })
    };
    json!({"apiVersion": "v1", "kind": "List", "items": changes().iter().enumerate().map(pod).collect::<Vec<_>>()})
}

fn named_pods(text: &str) -> BTreeSet<String> {
    let name = regex::Regex::new(r"case-\d+").unwrap();
    name.find_iter(text)
        .map(|found| found.as_str().to_owned())
        .collect()
}

#[test(tier = Cluster, needs = [Fleet::NEEDS])]
fn nodebake_warns_of_the_pods_that_the_api_server_keeps_out() {
    let project = fleet::project("1.34", Etcd::Current, &["cp1"]);
    let site = TestNetwork::create();
    let fleet = Fleet::found(&site, &project, &["cp1"]);
    for level in ["baseline", "restricted"] {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": level, "labels": labels}});
        fleet.api.apply(level, &namespace);
        let account = format!("get serviceaccount default --namespace={level}");
        fleet
            .api
            .wait("the namespace takes pods", &account, |_| true);
        project.write("pods.json", pods(level).to_string());
        let refusals = fleet
            .api
            .kubectl("create --dry-run=server --filename=pods.json")
            .stderr;
        assert!(
            refusals
                .lines()
                .all(|line| line.contains("violates PodSecurity")),
            "{refusals}"
        );

        let offline = silent::project("v1.34.3", "cluster: {addons: [addons]}");
        offline.write("addons/namespace.json", namespace.to_string());
        offline.write("addons/pods.json", pods(level).to_string());
        let warnings = offline.run(&RENDER).stderr;
        assert!(named_pods(&refusals).len() > 5, "{refusals}");
        assert_eq!(named_pods(&warnings), named_pods(&refusals), "{warnings}");
    }
}
