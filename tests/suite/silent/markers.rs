//! Every secret carries a marker, and all that is printed or published for a worker is searched for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::stock::Stock;
use crate::support::Project;

/// Of the spec's secrets, those that every node holds.
const OF_ALL: [&str; 6] = [
    "registry", "header", "inline", "source", "proxy", "password",
];

fn marker(name: &str) -> String {
    format!("MARK{name}MARK")
}

/// Returns each secret by name, with the texts that would give it away.
fn plant(project: &Project) -> BTreeMap<String, Vec<String>> {
    let mut spec: Value = serde_saphyr::from_str(&project.read("nodebake.yaml")).unwrap();
    let login = json!({"configs": {"a.example": {"auth": {"username": "me", "password": marker("registry")}}}});
    spec["defaults"] = json!({
        "containerd": {"config": {"plugins": {"io.containerd.grpc.v1.cri": {"registry": login}}}},
        "kubelet": {"config": {"staticPodURLHeader": {"Authorization": marker("header")}}},
        "proxy": {"https": format!("http://me:{}@proxy.example.org", marker("proxy"))},
        "users": {"ops": {"passwordHash": format!("$6$salt${}", marker("password"))}},
        "files": [{"path": "/etc/a", "content": marker("inline"), "mode": "0600"}, {"path": "/etc/b", "source": "b"}],
    });
    spec["nodes"]["cp1"]["files"] =
        json!([{"path": "/etc/c", "content": marker("control"), "mode": "0600"}]);
    spec["nodes"]["w2"] = json!({"address": "10.77.0.22", "files": [{"path": "/etc/c", "content": marker("other"), "mode": "0600"}]});
    spec["cluster"] = json!({"addons": ["addon.yaml"]});
    project.write("nodebake.yaml", spec.to_string());
    fs::set_permissions(
        project.write("b", marker("source")),
        Permissions::from_mode(0o600),
    )
    .unwrap();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": marker("addon")}});
    project.write("addon.yaml", secret.to_string());
    project.ok(&["certs", "issue"]);

    let names = OF_ALL.into_iter().chain(["control", "other", "addon"]);
    let mut secrets = BTreeMap::from_iter(names.map(|name| (name.to_owned(), marker(name))));
    let state: Value = serde_json::from_str(&project.read(".nodebake/state.json")).unwrap();
    for (name, pair) in ["authorities", "leaves"]
        .iter()
        .flat_map(|it| state[it].as_object().unwrap())
    {
        secrets.insert(name.clone(), pair["key"].as_str().unwrap().to_owned());
    }
    secrets.insert(
        "service-account".into(),
        state["serviceAccountKey"].as_str().unwrap().into(),
    );
    secrets.insert(
        "token".into(),
        state["token"]["secret"].as_str().unwrap().into(),
    );
    secrets.insert(
        "encryption".into(),
        state["cipher"]["key"]["secret"].as_str().unwrap().into(),
    );
    let forms = |text: String| {
        // A key's second line is all its own, where the first starts as every key's does.
        let own = text.lines().nth(2).unwrap_or(&text).to_owned();
        vec![
            own,
            STANDARD.encode(&text),
            hex::encode(Sha256::digest(&text)),
        ]
    };
    secrets
        .into_iter()
        .map(|(name, text)| (name, forms(text)))
        .collect()
}

#[test(needs = [Stock::NEEDS])]
fn a_worker_gets_only_its_own_secrets_and_nothing_else_shows_any() {
    let stock = Stock::new("put usr/sbin/useradd ''");
    let project = &stock.0;
    let secrets = plant(project);
    assert!(secrets.len() > 25);
    let texts = secrets
        .iter()
        .flat_map(|(name, forms)| forms.iter().map(move |it| (name, regex::escape(it))));
    let (names, patterns): (Vec<_>, Vec<_>) = texts.unzip();
    let patterns = regex::bytes::RegexSet::new(patterns).unwrap();
    let found_in = |bytes: &[u8]| {
        BTreeSet::from_iter(patterns.matches(bytes).iter().map(|it| names[it].as_str()))
    };
    let found_at = |path: &str| {
        let files = walkdir::WalkDir::new(project.path(path))
            .into_iter()
            .map(|it| it.unwrap());
        let files = files.filter(|it| it.file_type().is_file());
        BTreeSet::from_iter(files.flat_map(|it| found_in(&fs::read(it.path()).unwrap())))
    };

    for (node, own) in [
        (
            "w1",
            &["w1/kube-proxy", "w1/kubelet-server", "w1/node-w1"][..],
        ),
        ("pool", &["token"]),
    ] {
        for command in [
            "spec",
            "spec --json",
            "certs",
            "certs --json",
            "fetch -n NODE -o NODE.bundle",
            "plan -n NODE",
            "plan -n NODE --json",
            "diff -n NODE --to defaults.kubelet.config.maxPods=9 --to defaults.containerd.config.root=/a --to defaults.files[0].content=new",
            "render -n NODE -o NODE --json",
            "render -n NODE -o NODE.tar",
            "bake -n NODE --engine direct --base base.raw -o NODE.raw --json",
            "update -n NODE --base base.raw -o NODE-update.tar --json",
            "verify -n NODE NODE.raw --json --junit NODE.xml",
            "verify -n NODE NODE --set defaults.files[0].content=new",
        ] {
            let outcome = project.run(&Vec::from_iter(command.replace("NODE", node).split(' ')));
            assert!(
                outcome.code == Some(0) || command.starts_with("verify") && outcome.code == Some(1),
                "{command}: {outcome}"
            );
            assert_eq!(
                found_in(outcome.to_string().as_bytes()),
                BTreeSet::new(),
                "{command}"
            );
        }
        let expected = BTreeSet::from_iter(OF_ALL.iter().chain(own).copied());
        for output in ["", ".tar", ".raw"] {
            assert_eq!(
                found_at(&format!("{node}{output}")),
                expected,
                "{node}{output}"
            );
        }
        assert!(found_at(&format!("{node}-update.tar")).is_subset(&expected));
        for beside in [
            ".raw.manifest.json",
            ".raw.cdx.json",
            ".raw.sha256",
            ".xml",
            ".bundle",
            "/etc/nodebake/record.json",
        ] {
            assert_eq!(
                found_at(&format!("{node}{beside}")),
                BTreeSet::new(),
                "{node}{beside}"
            );
        }
    }
    assert_eq!(found_at("nodebake-ca.txt"), BTreeSet::new());
}
