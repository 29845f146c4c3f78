//! These tests cover nodes that join by token.

use super::state::state;
use super::{assert_has, command, config, render, rendered};

#[test]
fn the_token_is_baked_in_or_read_from_a_file() {
    let project = rendered(&["nodes.late={tokenFile: /etc/kubernetes/token}"]);
    let token = project.ok(&["token", "show"]);
    let user =
        |node| config(&project, node, "bootstrap-kubeconfig.yaml")["users"][0]["user"].clone();
    assert_eq!(user("pool"), serde_json::json!({"token": token.trim()}));
    assert_eq!(
        user("late"),
        serde_json::json!({"tokenFile": "/etc/kubernetes/token"})
    );
    let secret = &config(&project, "cp1", "first-boot/21-bootstrap-token.yaml")["stringData"];
    assert_eq!(
        format!(
            "{}.{}\n",
            secret["token-id"].as_str().unwrap(),
            secret["token-secret"].as_str().unwrap()
        ),
        token
    );
}

#[test]
fn an_expired_token_is_refused_until_rotated() {
    let project = rendered(&[]);
    let mut stored = state(&project);
    stored["token"]["expires"] = "2020-01-01T00:00:00Z".into();
    project.write(".nodebake/state.json", stored.to_string());
    let args = [
        "render",
        "-n",
        "pool",
        "--skip-tags",
        "artifacts",
        "-o",
        "pool",
    ];
    assert_has(
        &project.refused(&args),
        &["expired at 2020-01-01T00:00:00Z", "nodebake token rotate"],
    );
    let secret = project.ok(&["token", "rotate"]);
    let new = state(&project)["token"].clone();
    assert_ne!(new["secret"], stored["token"]["secret"]);
    assert_has(&secret, &["kind: Secret", new["secret"].as_str().unwrap()]);
    assert_has(
        &project.run(&args).stderr,
        &[&format!("expires at {}", new["expires"].as_str().unwrap())],
    );
}

#[test]
fn the_tokens_group_may_only_ask_for_a_node_certificate() {
    let text = rendered(&[]).read("out/cp1/etc/kubernetes/first-boot/20-bootstrap-rbac.yaml");
    let bindings: Vec<serde_json::Value> = serde_saphyr::from_str_multiple(&text).unwrap();
    let roles_of = |group: &str| {
        let bound = bindings.iter().filter(|binding| {
            binding["subjects"][0]["name"]
                .as_str()
                .unwrap()
                .starts_with(group)
        });
        bound
            .map(|binding| binding["roleRef"]["name"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(roles_of("system:nodes"), ["system:node-proxier"]);
    assert_eq!(
        roles_of("system:bootstrappers"),
        [
            "system:node-bootstrapper",
            "system:certificates.k8s.io:certificatesigningrequests:nodeclient"
        ]
    );
}

#[test]
fn kubelets_are_verified_unless_the_spec_says_otherwise() {
    let project = rendered(&[]);
    let verifies = || {
        command(&project, "cp1", "kube-apiserver")
            .iter()
            .any(|word| word.starts_with("--kubelet-certificate-authority"))
    };
    assert!(verifies());
    render(&project, &["cluster.kubeletServing=selfSigned"]);
    assert!(!verifies());
    render(&project, &["nodes.w1.join=token"]);
    assert!(verifies());
    assert_eq!(
        config(&project, "pool", "kubelet-config.yaml")["serverTLSBootstrap"],
        true
    );
    assert_eq!(
        config(&project, "w1", "kubelet-config.yaml")["tlsCertFile"],
        "/etc/kubernetes/ssl/kubelet-server.pem"
    );
}
