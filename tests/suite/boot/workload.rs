//! These pods show that a cluster works.

use serde_json::{Value, json};

use super::api::Api;

const GREETING: &str = "hello from the web pod";

/// A pod that the scheduler may place only on `node`, tainted or not.
fn pod(name: &str, node: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [
                {"key": "node-role.kubernetes.io/master", "operator": "Exists"},
                {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"},
            ],
            "containers": [{"name": "main", "image": "busybox:1.35.0", "command": ["sh", "-c", script]}],
        },
    })
}

#[track_caller]
pub fn run(api: &Api, name: &str, node: &str, script: &str) {
    api.apply(name, &pod(name, node, script));
    let args = format!("get pod {name} --output=jsonpath={{.status.phase}}");
    api.wait(&format!("{name} Running on {node}"), &args, |phase| {
        phase == "Running"
    });
}

/// Starts a web server on `node`, behind the Service `web`.
#[track_caller]
pub fn serve(api: &Api, node: &str) {
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
    });
    api.apply("service", &service);
    let script = format!("echo {GREETING} >/tmp/index.html && exec httpd -f -p 8080 -h /tmp");
    run(api, "web", node, &script);
}

/// From a new pod on `node`, fetches the page by the Service's address and then by its name.
/// The results are read from the pod's log, through the API server and the kubelet.
#[track_caller]
pub fn visit(api: &Api, name: &str, node: &str) {
    let service = "get service web --output=jsonpath={.spec.clusterIP}";
    let address = api.wait("web has an address", service, |ip| !ip.is_empty());
    let address = if address.contains(':') {
        format!("[{address}]")
    } else {
        address
    };
    let script = format!(
        r#"for host in '{address}' web; do
            until page=$(timeout 8 wget -q -O - "http://$host/"); do sleep 1; done
            echo "$host: $page"
        done
        exec sleep 3600"#
    );
    run(api, name, node, &script);
    for (milestone, host) in [("Service answers", &*address), ("name resolves", "web")] {
        let line = format!("{host}: {GREETING}");
        api.wait(milestone, &format!("logs {name}"), |log| {
            log.contains(&line)
        });
    }
}
