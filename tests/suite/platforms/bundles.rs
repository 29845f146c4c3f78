//! A file of several keys or certificates yields all of them, or an error that names the bad one.

use crate::bake::sh;
use crate::cli::{CLUSTER, assert_has, render, with_settings};
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::stock::Stock;
use crate::support::{Project, Run};

const TWO_CAS: &str = r#"
for name in a b; do
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $name.key -subj /CN=$name -out $name.pem
    openssl x509 -in $name.pem -outform der -out $name.der
done"#;
const ETCD: &str =
    "cluster.etcd.external={endpoints: ['e.example:2379'], ca: cas, cert: a.pem, key: a.key}";

fn with_two_cas() -> Project {
    let project = Project::new(CLUSTER);
    sh(&project, TWO_CAS);
    project
}

fn refusal(project: &Project, setting: &str) -> String {
    project.refused(&with_settings(&["plan", "-n", "cp1"], &[setting]))
}

#[test(needs = [Tool("openssl")])]
fn every_certificate_of_a_bundle_is_taken_in_any_form() {
    let project = with_two_cas();
    let both = project.read("a.pem") + &project.read("b.pem");
    for bundle in [
        "cat a.der b.der",
        "head -c -1 a.pem; cat b.pem",
        "cat a.key a.pem; openssl x509 -in b.pem -trustout -addtrust serverAuth -addreject emailProtection -setalias b",
        "openssl x509 -in a.pem -trustout; sed 's/CERT/X509 CERT/; s/$/\\r/' b.pem",
    ] {
        sh(&project, &format!("({bundle}) >cas"));
        render(&project, &["defaults.trustedCas=cas", ETCD]);
        let anchors = sh(
            &project,
            "cat out/w1/usr/local/share/ca-certificates/* | sort",
        );
        assert_eq!(anchors, sh(&project, "sort a.pem b.pem"), "{bundle}");
        let of_etcd = sh(
            &project,
            "cat $(grep -oP '(?<=--etcd-cafile=)[^\"\\s]+' -rh out/cp1/etc/kubernetes/manifests | sed s,^,out/cp1,)",
        );
        assert_eq!(of_etcd, both, "{bundle}");
    }
}

#[test(needs = [Tool("openssl")])]
fn a_bad_certificate_is_refused_by_its_number() {
    let project = with_two_cas();
    let second = format!(
        "block 2, at line {},",
        project.read("a.pem").lines().count() + 1
    );
    for (bundle, place, cause) in [
        ("cat a.pem; head -n -1 b.pem", &*second, "cut short"),
        ("cat a.pem; head -c 8 b.pem", &second, "cut short"),
        ("cat a.pem; sed 3d b.pem", &second, "damaged"),
        ("cat a.pem; tail -n +2 b.pem", "block 2", "cut short"),
        (
            "head -n -1 a.pem; cat b.pem",
            "block 1, at line 1,",
            "cut short",
        ),
        ("cat a.der; head -c -1 b.der", "certificate 2", "cut short"),
        ("cat a.der b.pem", "certificate 2", "not in DER"),
        (
            "cat a.pem; openssl x509 -in b.pem -addreject serverAuth",
            &second,
            "not trusted",
        ),
        (
            "cat a.pem; openssl x509 -in b.pem -addtrust emailProtection",
            &second,
            "not trusted",
        ),
        (
            "cat a.pem; openssl crl2pkcs7 -nocrl -certfile b.pem",
            &second,
            "PKCS #7",
        ),
    ] {
        sh(&project, &format!("({bundle}) >cas"));
        assert_has(
            &refusal(&project, "defaults.trustedCas=cas"),
            &["trustedCas", place, cause],
        );
    }
}

#[test(needs = [Tool("openssl")])]
fn each_setting_that_names_certificates_refuses_one_that_is_cut_short() {
    let project = with_two_cas();
    sh(&project, "(cat a.pem; head -n -1 b.pem) >cas");
    for (setting, place) in [
        (ETCD, "cluster.etcd.external.ca"),
        (
            "cluster.oidc={issuer: 'https://id.example.org', clientId: k8s, ca: cas}",
            "cluster.oidc.ca",
        ),
        ("pki.ca={cert: cas, key: a.key}", "pki.ca.cert"),
    ] {
        assert_has(&refusal(&project, setting), &[place, "block 2"]);
    }
}

#[test(needs = [Tool("ssh-keygen")])]
fn two_ssh_keys_in_one_item_are_refused() {
    let project = Project::new(CLUSTER);
    let keys = sh(
        &project,
        "for name in a b; do ssh-keygen -q -t ed25519 -N '' -f $name; done; cat a.pub b.pub",
    );
    for separator in [" ", ""] {
        let setting = format!(
            "defaults.users.ops.sshKeys=['{}']",
            keys.replace('\n', separator)
        );
        assert_has(
            &refusal(&project, &setting),
            &["sshKeys", "several public keys"],
        );
    }
}

/// The second of two keys signs a repository of one package.
const SIGNED_REPOSITORY: &str = r#"
export GNUPGHOME=$PWD/gnupg; umask 022; mkdir -m 700 gnupg; mkdir -p site build/DEBIAN; trap 'gpgconf --kill gpg-agent' EXIT
for name in a b; do
    gpg --batch --passphrase '' --quick-generate-key $name@example.org ed25519 sign
    gpg --armor --export $name@example.org >$name.asc
    gpg --export $name@example.org >$name.gpg
done
printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: a@example.org\nDescription: none\n' >build/DEBIAN/control
dpkg-deb --build build site/tool_1_all.deb
cd site; apt-ftparchive packages . >Packages
release=$(apt-ftparchive release .)
gpg --clearsign --local-user b@example.org <<<"$release" >InRelease"#;

#[test(tier = Bases, needs = [Stock::NEEDS, Tool("gpg"), Tool("apt-ftparchive"), Tool("dpkg-deb")])]
fn apt_gets_every_openpgp_key_of_a_file_or_the_bad_one_is_named() {
    let stock = Stock::new(&Stock::package("libc6", "2.41"));
    stock.sh(SIGNED_REPOSITORY);
    let server = Server::of_folder(stock.0.path("site"));
    let setting = format!(
        "defaults.osPackages={{install: [tool], baseRepositories: false, repositories: [{{url: '{}', key: keys}}]}}",
        server.url()
    );
    let fetch = with_settings(&["fetch", "--update", "--base", "base.raw"], &[&setting]);
    for (keys, fault) in [
        ("cat a.asc; head -n -3 b.asc", Some("block 2")),
        ("cat a.asc; sed 4d b.asc", Some("block 2")),
        ("cat a.gpg; head -c -9 b.gpg", Some("key 2")),
        ("cat a.gpg b.asc", Some("key 2")),
        ("cat a.asc b.gpg", Some("mixes armored and binary")),
        ("echo '<html>'", Some("no OpenPGP key")),
        ("cat a.asc b.asc", None),
        ("head -c -1 a.asc; cat b.asc", None),
        ("cat a.gpg b.gpg", None),
    ] {
        stock.sh(&format!("({keys}) >keys"));
        if fault.is_none() {
            crate::support::rehearsal::stop_before("running apt");
        }
        let outcome = online(&stock.0, &fetch).outcome();
        assert_eq!(
            outcome.code,
            Some(if fault.is_some() { 2 } else { 0 }),
            "{keys}: {outcome}"
        );
        assert_has(&outcome.stderr, fault.as_slice());
    }
    assert_has(&stock.0.read("nodebake.lock"), &["tool_1_all.deb"]);
}
