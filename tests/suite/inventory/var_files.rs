//! These tests read image-builder's variable files.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{assert_says, project, spec};
use crate::support::{Project, Run};

const RELEASE: &str = r#"{"kubernetes_semver": "v1.34.3"}"#;
const FILES: [&str; 4] = ["--var-file", "a.json", "--var-file", "b.json"];

fn over_release(vars: &str) -> Project {
    project(&[("a.json", RELEASE), ("b.json", vars)])
}

fn read(vars: Value) -> (Value, String) {
    spec(&over_release(&vars.to_string()), &FILES)
}

#[test]
fn alone_they_give_one_generic_kubeadm_worker() {
    let (spec, _) = read(json!({}));
    assert_eq!(spec["kubernetes"]["bootstrap"], "kubeadm");
    assert_eq!(spec["kubernetes"]["version"], "v1.34.3");
    assert_eq!(spec["nodes"].as_object().unwrap().len(), 1);
    let worker = &spec["nodes"]["worker"];
    assert_eq!(
        json!([worker["roles"], worker["address"]]),
        json!([["worker"], []])
    );
}

#[test]
fn they_lie_over_the_inventory_and_under_set() {
    let project = project(&[
        (
            "nodebake.yaml",
            "apiVersion: nodebake/v1\nkubernetes: {images: {pause: 'r.test/pause:1'}}",
        ),
        (
            "hosts",
            "[kube_control_plane]\ncp1 ip=10.0.0.1 kube_version=1.30.3 kube_image_repo=r.test",
        ),
        (
            "a.json",
            r#"{"kubernetes_semver": "v1.31.4", "pause_image": "a.test/pause:2", "kubernetes_apiserver_port": "443"}"#,
        ),
        (
            "b.json",
            r#"{"kubernetes_semver": "v1.34.3", "pause_image": null, "kubernetes_container_registry": ""}"#,
        ),
    ]);
    let (spec, _) = spec(
        &project,
        &[
            &FILES[..],
            &["-i", "hosts", "--set", "cluster.apiPort=8443"],
        ]
        .concat(),
    );
    let kubernetes = &spec["kubernetes"];
    assert_eq!(kubernetes["version"], "v1.34.3");
    assert_eq!(kubernetes["bootstrap"], "static");
    assert_eq!(kubernetes["imageRepository"], "r.test");
    assert_eq!(kubernetes["images"]["pause"], "r.test/pause:1");
    assert_eq!(spec["cluster"]["apiPort"], 8443);
    assert_eq!(spec["nodes"].as_object().unwrap().len(), 1);
}

#[test]
fn templates_are_expanded_after_merging() {
    let registry = r#"{{env `REGISTRY`}}{{ env "UNSET_REGISTRY" }}/{{ user `site` | lower | replace_all `_` "-" }}/{{split (user `series`) "." 1}}/{{user `series`|replace "v" "" 1}} {{- `x` -}} y"#;
    let first = json!({"kubernetes_semver": "{{user `series`}}.3", "series": "v1.30", "kubernetes_container_registry": registry});
    let project = project(&[
        ("a.json", &first.to_string()),
        (
            "b.json",
            r#"{"series": "v1.34", "site": "A_B_C", "unused": "{{ .HTTPIP }}"}"#,
        ),
    ]);
    let mut command = project.command(&[&["spec"], &FILES[..]].concat());
    let shown = command.env("REGISTRY", "r.test").succeeds();
    assert_says(
        &shown,
        &[
            "version: v1.34.3",
            "imageRepository: r.test/a-b-c/34/1.34xy",
        ],
    );
}

#[test]
fn keys_become_settings() {
    let toml = BASE64_STANDARD.encode("[debug]\nlevel = 'info'\n");
    let images = |master: &str| json!({"load_additional_components": master, "additional_registry_images": "True", "additional_registry_images_list": "r.test/a:1, r.test/b:2"});
    let digest = "ab".repeat(32);
    let base = |kind: &str, sum: &str| json!({"disk_image": "true", "iso_url": "https://m.test/a.img", "iso_checksum_type": kind, "iso_checksum": sum});
    #[rustfmt::skip]
    let table = [
        (json!({"runc_version": "1.3.0", "crictl_version": "1.34.0", "kubernetes_cni_semver": "v1.7.1"}), "/artifacts/versions", json!({"runc": "v1.3.0", "crictl": "v1.34.0", "cni": "v1.7.1"})),
        (json!({"containerd_additional_settings": toml}), "/nodes/worker/containerd/config", json!({"debug": {"level": "info"}})),
        (json!({"containerd_image_pull_progress_timeout": "9m"}), "/nodes/worker/containerd/config/plugins/io.containerd.cri.v1.images", json!({"image_pull_progress_timeout": "9m"})),
        (json!({"containerd_version": "2.1.4"}), "/nodes/worker/containerd/version", json!("v2.1.4")),
        (json!({"containerd_version": "2.1.4"}), "/nodes/worker/containerd/install", json!(true)),
        (json!({"kubernetes_http_source": "https://m.test/k8s"}), "/artifacts/mirrors/kubernetes", json!("https://m.test/k8s")),
        (json!({"ssh_username": "builder"}), "/nodes/worker/sysprep/user", json!("builder")),
        (base("file", "https://m.test/SUMS"), "/base", json!({"url": "https://m.test/a.img", "checksum": "https://m.test/SUMS"})),
        (base("sha256", &digest), "/base/checksum", json!(format!("sha256:{digest}"))),
        (json!({"arch": "aarch64"}), "/nodes/worker/arch", json!("arm64")),
        (json!({"distro_name": "rockylinux"}), "/nodes/worker/osFamily", json!("redhat")),
        (json!({"sysusr_prefix": "/opt"}), "/nodes/worker/paths/bin", json!("/opt/bin")),
        (images("true"), "/artifacts/pull", json!(["r.test/a:1", "r.test/b:2"])),
        (json!({"ubuntu_repo": "http://m.test/u"}), "/artifacts/mirrors/packages", json!({"archive.ubuntu.com/ubuntu": "http://m.test/u"})),
        (images("False"), "/artifacts/pull", json!([])),
    ];
    for (vars, pointer, expected) in table {
        let (spec, _) = read(vars);
        assert_eq!(spec.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn every_key_is_reported_and_no_secret() {
    let (spec, said) = read(json!({
        "additional_s3": "true",
        "additional_s3_secret": "hunter2",
        "containerd_gvisor_runtime": "False",
        "extra_debs": "nfs-common",
        "http_proxy": "http://me:hunter2@proxy.test",
        "kubernetes_semvre": "v1.30.0",
        "load_additional_components": "true",
        "node_custom_roles_post": "",
        "ssh_password": "{{ hunter2",
    }));
    assert_says(
        &said,
        &[
            "used keys: extra_debs, kubernetes_semver, load_additional_components\n",
            "irrelevant keys: additional_s3_secret, ssh_password\n",
            "b.json:1: unsupported key additional_s3;",
            "unsupported key http_proxy;",
            "unsupported key kubernetes_semvre; did you mean `kubernetes_semver`?",
        ],
    );
    assert!(!format!("{spec}{said}").contains("hunter2"));
}

#[test]
fn values_left_behind_by_a_new_version_are_noticed() {
    let stale = json!({"pause_image": "registry.k8s.io/pause:3.10.2", "kubernetes_deb_version": "1.36.1-1.1"});
    let (_, said) = read(stale);
    assert_says(
        &said,
        &[
            "kubeadm v1.34.3 asks for registry.k8s.io/pause:3.10.1",
            "kubernetes_deb_version names a different release",
            "the release binaries are used",
        ],
    );
    let (_, said) = read(json!({
        "pause_image": "registry.k8s.io/pause:3.10.1",
        "kubernetes_deb_version": "1.34.3-1.1",
        "kubernetes_rpm_version": "1.36.1",
        "kubernetes_source_type": "http",
    }));
    assert!(
        !said.contains("warning") && !said.contains("binaries"),
        "{said}"
    );
}

#[test]
fn bad_files_are_refused_without_showing_a_value() {
    let toml = BASE64_STANDARD.encode("a = 1\npassword = hunter2\n");
    let mut doubling = json!({"pause_image": "{{user `v0`}}", "v14": ""});
    for n in 0..14 {
        doubling[format!("v{n}")] = format!("{{{{user `v{}`}}}}", n + 1).repeat(9).into();
    }
    let growing = format!("{{{{`aa`{}}}}}", "|replace_all `a` `aaaaaaaa`".repeat(30));
    #[rustfmt::skip]
    let table = [
        ("{\n\"firstboot_custom_roles_post\": \"hardening\"}".to_owned(), "b.json:2: firstboot_custom_roles_post: nodebake runs only the roles"),
        (json!({"node_custom_roles_post_sysprep": "{{user `x`}}", "x": "cis"}).to_string(), "runs only the roles"),
        (json!({"ansible_user_vars": "p=hunter2 node_custom_roles_pre='cis'"}).to_string(), "runs only the roles"),
        ("{\"ssh_password\": \"hunter2\",\n}".into(), "b.json:2: this is not valid JSON"),
        ("ssh_password = \"hunter2\"".into(), "b.json:1: this is not valid JSON"),
        ("[]".into(), "one JSON object"),
        (json!({"builders": []}).to_string(), "Packer template"),
        (json!({"pause_image": ["hunter2"]}).to_string(), "pause_image: expected text"),
        (json!({"pause_image": "me:hunter2@r.test/pause:1"}).to_string(), "remove the credentials"),
        (json!({"kubernetes_http_source": "https://me:hunter2@m.test"}).to_string(), "remove the credentials"),
        (json!({"disk_image": "true", "iso_url": "https://m.test/a?X-Amz-Signature=hunter2"}).to_string(), "remove the credentials"),
        (json!({"pause_image": "{{user `nowhere`}}"}).to_string(), "`nowhere`, which no var file sets"),
        (json!({"pause_image": "{{user `pause_image`}}"}).to_string(), "refers to itself"),
        (json!({"pause_image": "{{timestamp}}"}).to_string(), "`timestamp`"),
        (json!({"pause_image": "{{user `a"}).to_string(), "cannot read this template"),
        (json!({"load_additional_components": "hunter2"}).to_string(), "expected \"true\" or \"false\""),
        (json!({"containerd_additional_settings": "p = 'hunter2'"}).to_string(), "base64"),
        (json!({"containerd_additional_settings": toml}).to_string(), "line 2 of the decoded text"),
        (json!({"kubernetes_semver": "v1.34"}).to_string(), "b.json:1: kubernetes.version"),
        (json!({"kubernetes_semver": null}).to_string(), "set kubernetes_semver"),
        (doubling.to_string(), "limit of 4 MiB"),
        (json!({"pause_image": growing}).to_string(), "limit of 4 MiB"),
    ];
    for (vars, part) in table {
        let said = over_release(&vars).refused(&[&["spec"], &FILES[..]].concat());
        assert_says(&said, &[part]);
        assert!(!said.contains("hunter2"), "{said}");
    }
}
