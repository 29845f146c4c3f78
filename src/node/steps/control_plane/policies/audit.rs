//! The audit log.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Folder, Policies, refuse_beside};
use crate::node::steps::{Context, Entries};

const LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];

/// The default audit rules. Any object may hold a secret, so only changes to RBAC objects have their bodies
/// logged.
fn own_rules() -> Value {
    json!([
        {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
        {"level": "None", "userGroups": ["system:nodes"], "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
        {
            "level": "None",
            "users": ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"],
            "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}, {"group": "", "resources": ["endpoints"]}, {"group": "discovery.k8s.io"}],
        },
        {"level": "Request", "verbs": ["create", "update", "patch", "delete"], "resources": [{"group": "rbac.authorization.k8s.io"}]},
        {"level": "Metadata"},
    ])
}

pub fn write(cx: &Context, out: &mut Entries, policies: &mut Policies) -> Result<()> {
    let spec = &cx.node.cluster.spec;
    let Some(audit) = &spec.cluster.audit else {
        return Ok(());
    };
    refuse_beside(cx, &["audit-policy-file"], "cluster.audit")?;
    let with = |rules| json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
    let (key, policy) = match (&cx.user_files.audit_policy, &audit.rules[..]) {
        (None, []) => ("rules", with(own_rules())),
        (None, rules) => ("rules", with(json!(rules))),
        (Some(policy), []) => ("policy", Value::clone(policy)),
        (Some(_), _) => {
            return Err(spec.fault(&["cluster", "audit"], "give one of `policy` and `rules`"));
        }
    };
    let keys = ["cluster", "audit", key];
    let rules = items(&policy, "rules");
    if rules.is_empty()
        || !rules
            .iter()
            .all(|rule| LEVELS.iter().any(|level| rule["level"] == *level))
    {
        return Err(spec.fault(
            &keys,
            format!(
                "the API server needs rules, each with a `level` of {}",
                LEVELS.join(", ")
            ),
        ));
    }
    if logs_secrets(rules) {
        let remedy = "put a rule of the level Metadata for `secrets` first";
        cx.warn(spec.warning(
            &keys,
            "by these rules the log would hold the content of Secrets",
            remedy,
        ));
    }
    let Some((folder, _)) = audit
        .path
        .rsplit_once('/')
        .filter(|(folder, file)| !folder.is_empty() && !file.is_empty())
    else {
        return Err(spec.fault(
            &["cluster", "audit", "path"],
            "give a file in a folder, such as /var/log/kubernetes/audit/audit.log",
        ));
    };
    out.directory(folder, 0o700)?;
    policies.folders.push(Folder {
        path: folder.to_owned(),
        is_written: true,
    });
    (policies.args.set("audit-log-path", &audit.path))
        .set("audit-log-maxage", audit.max_age)
        .set("audit-log-maxbackup", audit.max_backups)
        .set("audit-log-maxsize", audit.max_size);
    policies.configure(cx, out, "audit-policy-file", "audit.yaml", "audit", &policy)
}

fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

/// Whether these rules would log the content of Secrets. The first rule that matches a request decides.
fn logs_secrets(rules: &[Value]) -> bool {
    let has_secrets = |group: &Value| {
        let resources = items(group, "resources");
        let is_core = ["", "*"].contains(&group["group"].as_str().unwrap_or_default());
        is_core
            && (resources.is_empty()
                || resources
                    .iter()
                    .any(|resource| resource == "secrets" || resource == "*"))
    };
    for rule in rules
        .iter()
        .filter(|rule| items(rule, "nonResourceURLs").is_empty())
    {
        let groups = items(rule, "resources");
        if !groups.is_empty() && !groups.iter().any(has_secrets) {
            continue;
        }
        if rule["level"] == "Request" || rule["level"] == "RequestResponse" {
            return true;
        }
        if ["users", "userGroups", "verbs", "namespaces"]
            .iter()
            .all(|selector| items(rule, selector).is_empty())
        {
            break;
        }
    }
    false
}
