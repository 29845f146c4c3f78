//! OpenSSL checks the certificates that nodebake issues.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::{CLUSTER, assert_has, render, rendered};
use crate::support::{Project, Run, repository};

fn openssl(project: &Project, args: &str) -> String {
    Command::new("openssl")
        .args(args.split(' '))
        .current_dir(project.root())
        .succeeds()
}

fn ssl(node: &str, name: &str) -> String {
    format!("out/{node}/etc/kubernetes/ssl/{name}.pem")
}

/// A certificate that a node must hold.
struct Leaf {
    node: &'static str,
    name: &'static str,
    ca: &'static str,
    /// The value for `openssl verify -purpose`.
    purpose: &'static str,
    /// The texts that OpenSSL must print for the certificate.
    parts: &'static [&'static str],
}

const API_NAMES: &[&str] = &[
    "IP Address:10.233.0.1",
    "IP Address:10.77.0.11",
    "IP Address:127.0.0.1",
    "IP Address:192.0.2.7",
    "DNS:api.example.org",
    "DNS:kubernetes.default.svc.cluster.local",
];

const LEAVES: &[Leaf] = &[
    Leaf {
        node: "w1",
        name: "node-w1",
        ca: "ca",
        purpose: "sslclient",
        parts: &["O=system:nodes", "CN=system:node:w1", "prime256v1"],
    },
    Leaf {
        node: "w1",
        name: "kubelet-server",
        ca: "ca",
        purpose: "sslserver",
        parts: &["IP Address:10.77.0.21", "DNS:w1"],
    },
    Leaf {
        node: "w1",
        name: "kube-proxy",
        ca: "ca",
        purpose: "sslclient",
        parts: &["CN=system:kube-proxy"],
    },
    Leaf {
        node: "cp1",
        name: "apiserver",
        ca: "ca",
        purpose: "sslserver",
        parts: API_NAMES,
    },
    Leaf {
        node: "cp1",
        name: "kube-scheduler",
        ca: "ca",
        purpose: "sslclient",
        parts: &["CN=system:kube-scheduler"],
    },
    Leaf {
        node: "cp1",
        name: "front-proxy-client",
        ca: "front-proxy-ca",
        purpose: "sslclient",
        parts: &["CN=front-proxy-client"],
    },
    Leaf {
        node: "cp1",
        name: "etcd-peer",
        ca: "etcd-ca",
        purpose: "sslserver",
        parts: &["IP Address:10.77.0.11"],
    },
    Leaf {
        node: "cp1",
        name: "apiserver-etcd-client",
        ca: "etcd-ca",
        purpose: "sslclient",
        parts: &["CA:FALSE"],
    },
];

#[test(needs = [Tool("openssl")])]
fn each_leaf_has_its_subject_names_and_issuer() {
    let project = rendered(&[
        "cluster.endpoint=api.example.org:443",
        "cluster.apiSans=[192.0.2.7]",
    ]);
    let an_hour_ago = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 3600;

    for &Leaf {
        node,
        name,
        ca,
        purpose,
        parts,
    } in LEAVES
    {
        let cert = ssl(node, name);
        let key = ssl(node, &format!("{name}-key"));
        openssl(
            &project,
            &format!(
                "verify -x509_strict -attime {an_hour_ago} -purpose {purpose} -CAfile {} {cert}",
                ssl("cp1", ca)
            ),
        );
        assert_has(
            &openssl(
                &project,
                &format!("x509 -noout -text -nameopt compat -in {cert}"),
            ),
            parts,
        );
        assert_eq!(
            openssl(&project, &format!("x509 -noout -pubkey -in {cert}")),
            openssl(&project, &format!("pkey -pubout -in {key}"))
        );
        assert_eq!(project.path(&key).metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn workers_hold_only_their_own_keys() {
    let project = rendered(&[]);
    let keys = |node: &str| {
        let files = walkdir::WalkDir::new(project.path(&format!("out/{node}")))
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let keys = files.filter(|file| {
            std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains("PRIVATE KEY"))
        });
        keys.map(|file| file.file_name().to_string_lossy().into_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        keys("w1"),
        [
            "kube-proxy-key.pem",
            "kubelet-server-key.pem",
            "node-w1-key.pem"
        ]
    );
    assert!(keys("pool").is_empty());
    assert!(!project.path("out/pool/etc/hostname").exists());
}

#[test(needs = [Tool("openssl")])]
fn the_users_own_ca_signs_in_each_key_format() {
    let project = Project::new(&format!(
        "{CLUSTER}pki:\n  ca: {{cert: ca.crt, key: ca.key}}\n"
    ));
    for generate in [
        "genrsa -traditional -out ca.key 2048",
        "ecparam -genkey -name prime256v1 -out ca.key",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out ca.key",
    ] {
        openssl(&project, generate);
        openssl(
            &project,
            "req -x509 -new -key ca.key -subj /C=SE/O=TestNetwork/CN=site-ca -days 30 -out ca.crt",
        );
        render(&project, &[]);
        openssl(
            &project,
            &format!("verify -CAfile ca.crt {}", ssl("w1", "node-w1")),
        );
        assert_eq!(project.read(&ssl("pool", "ca")), project.read("ca.crt"));
        let expiry = |file: &str| openssl(&project, &format!("x509 -noout -enddate -in {file}"));
        assert_eq!(expiry(&ssl("w1", "node-w1")), expiry("ca.crt"));
    }
    openssl(&project, "ecparam -genkey -name prime256v1 -out ca.key");
    assert_has(
        &project.refused(&["plan"]),
        &["nodebake.yaml:9", "does not belong"],
    );
}

#[test(needs = [Tool("openssl"), Tool("getfacl")])]
fn the_telco_example_gives_its_certificates_and_readers() {
    let project =
        Project::new(&std::fs::read_to_string(repository("examples/telco/nodebake.yaml")).unwrap());
    render(&project, &[]);
    let admin = openssl(
        &project,
        &format!(
            "x509 -noout -text -nameopt compat -in {}",
            ssl("master1", "kube-admin")
        ),
    );
    assert_has(&admin, &["O=system:masters", "CN=kube-admin", "2048 bit"]);
    assert_has(
        &project.read("out/master1/root/.kube/config"),
        &["client-key-data", "kube-admin@telco"],
    );
    assert_has(
        &project.read("out/worker1/etc/kubernetes/kubeconfig/danmc.yml"),
        &["danm@telco"],
    );
    assert!(!project.path("out/worker1/root").exists());
    let acl = Command::new("getfacl")
        .arg("-n")
        .arg(project.path(&ssl("worker1", "node-worker1-key")))
        .succeeds();
    assert_has(&acl, &["user:144:r--", "group::---", "other::---"]);
}
