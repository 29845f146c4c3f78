//! The real trivy, grype, syft and cosign judge the SBOMs and the statement, with no network.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use super::advisories::{self, Advisory};
use super::{BAKE, bases, json, sbom, words};
use crate::bake::sh;
use crate::support::Need::{self, FullRun, Lab, Minors, Tool};
use crate::support::{Project, Run, lab, offline, rehearsal};

const NEEDS: Need = Need::All(&[
    Tool("mke2fs"),
    Tool("rpmbuild"),
    Lab("actionlint"),
    Minors(&[22, 34]),
    FullRun(&[Lab("scanners"), Lab("spdx"), Lab("cyclonedx")]),
]);

const GO: &str = "go::GitHub Security Advisory Go";

/// An ID that ends in `-fixed` is of an advisory that the image has the fix for. A scanner would
/// report it if the SBOM lost an epoch, or gave a binary's version for its source's.
#[rustfmt::skip]
const ADVISORIES: [Advisory; 21] = [
    ["debian 12", "bash", "TEST-binary", "5.2.15-3"],
    ["debian 12", "openssl", "TEST-source", "3.0.13-1~deb12u1"],
    ["debian 12", "util-linux", "TEST-source-version", "2.38.1-5+deb12u1"],
    ["debian 12", "zlib", "TEST-epoch-fixed", "1:1.2.13.dfsg-1"],
    ["debian 12", "linux", "TEST-kernel", "6.1.85-1"],
    ["alma 9", "openssl-libs", "TEST-binary", "1:3.0.7-4.el9"],
    ["alma 9", "openssl-libs", "TEST-epoch-fixed", "1:3.0.7-3.el9"],
    ["alma 9", "nodejs:18::npm", "TEST-module", "18.2.0-1.el9"],
    ["alma 9", "kernel-core", "TEST-kernel", "5.14.0-4.el9"],
    ["amazon linux 2023", "openssl-libs", "TEST-binary", "1:3.0.8-1"],
    ["amazon linux 2023", "kernel-core", "TEST-kernel", "6.1.0-1"],
    ["amazon linux 2023", "openssl-libs", "TEST-epoch-fixed", "1:3.0.7-1"],
    ["amazon linux 2023", "linux", "TEST-source", "6.1.0-1"],
    ["Photon OS 5.0", "openssl", "TEST-source", "1:3.0.8-1"],
    ["Photon OS 5.0", "openssl", "TEST-epoch-fixed", "1:3.0.7-1"],
    ["Photon OS 5.0", "linux", "TEST-kernel", "6.1.0-1"],
    [GO, "golang.org/x/sys", "TEST-go-module", "9.0.0"],
    [GO, "golang.org/x/sys", "TEST-go-module-fixed", "0.0.0-0"],
    [GO, "github.com/Azure/go-ansiterm", "TEST-go-capitals", "9.0.0"],
    [GO, "stdlib", "TEST-go-stdlib", "9.0.0"],
    [GO, "k8s.io/kubernetes", "TEST-kubernetes", "1.99.0"],
];

const VALIDATE_CYCLONEDX: &str = "
import json, sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
text = open(sys.argv[1]).read()
version = SchemaVersion.from_version(json.loads(text)['specVersion'])
sys.exit(JsonStrictValidator(version).validate_str(text))";

/// Returns a command for one of the lab's scanners, which is told to use no network, and has none.
fn scanner(project: &Project, name: &str, line: &str) -> Command {
    rehearsal::stop_before("the scanners");
    let mut command = offline(lab::path("scanners").join(name));
    command.args(words(line)).current_dir(project.root());
    command.env("HOME", project.root()).envs([
        ("SYFT_CHECK_FOR_APP_UPDATE", "false"),
        ("GRYPE_CHECK_FOR_APP_UPDATE", "false"),
        ("GRYPE_DB_AUTO_UPDATE", "false"),
        ("GRYPE_DB_CACHE_DIR", "grype"),
        ("GRYPE_DB_VALIDATE_AGE", "false"),
        ("GRYPE_DB_VALIDATE_BY_HASH_ON_START", "false"),
        ("COSIGN_PASSWORD", "test"),
    ]);
    command
}

/// A project with a real kubelet, and a file that is a program from before Go 1.18.
fn with_real_programs() -> (Project, Vec<u8>) {
    let project = Project::new(&format!(
        "apiVersion: nodebake/v1
kubernetes: {{version: {}}}
cluster: {{endpoint: 'api.example.org:6443'}}
artifacts: {{binaries: {:?}, images: {:?}}}
nodes: {{pool: {{roles: [worker], files: [{{path: /usr/local/bin/old, source: {:?}, mode: '0755'}}]}}}}",
        lab::version("1.34"),
        lab::binaries("1.34"),
        "pause.tar",
        lab::binaries("1.22").join("kubectl"),
    ));
    let pause = crate::cli::artifacts::docker_archive("registry.k8s.io/pause:3.10.1", "amd64");
    project.write("pause.tar", pause);
    let program = std::fs::read(lab::path("actionlint/actionlint")).unwrap();
    (project, program)
}

/// What trivy finds. Each item starts with the program's name, or with `os`.
#[derive(Debug, PartialEq)]
struct Scan {
    advisories: BTreeSet<String>,
    packages: BTreeSet<String>,
}

fn trivy(project: &Project, target: &str) -> Scan {
    let options = "--cache-dir trivy --skip-db-update --skip-java-db-update --offline-scan \
        --skip-version-check --disable-telemetry --scanners vuln --list-all-pkgs --format json";
    let output = scanner(project, "trivy", &format!("{target} {options}")).succeeds();
    let report: Value = serde_json::from_str(&output).unwrap();
    let items = |list: &str, keys: [&str; 3]| {
        let mut found = BTreeSet::new();
        for result in report["Results"].as_array().unwrap() {
            let place = match result["Class"].as_str().unwrap() {
                "os-pkgs" => "os",
                _ => result["Target"]
                    .as_str()
                    .unwrap()
                    .rsplit('/')
                    .next()
                    .unwrap(),
            };
            for item in result[list].as_array().into_iter().flatten() {
                let values = keys.map(|key| item[key].as_str().unwrap_or("-"));
                found.insert(format!("{place} {}", values.join(" ")));
            }
        }
        found
    };
    let mut packages = items("Packages", ["Name", "Version", "Relationship"]);
    // The packages of the system are compared through their advisories. A module without a version
    // can have none.
    packages.retain(|line| !line.starts_with("os ") && line.split(' ').nth(2) != Some("-"));
    let without_relationship = |line: &String| line.rsplit_once(' ').unwrap().0.to_owned();
    Scan {
        advisories: items(
            "Vulnerabilities",
            ["VulnerabilityID", "PkgName", "InstalledVersion"],
        ),
        packages: packages.iter().map(without_relationship).collect(),
    }
}

/// Bakes `base.raw`, and asserts that trivy finds in each SBOM what it finds in the image's files.
/// `of_system` are the IDs of the advisories that it must find in the system's packages.
fn assert_same_findings(project: &Project, of_system: &[&str]) {
    project.ok(&words(&format!("{BAKE} -o a.raw")));
    advisories::write_for_trivy(project, &ADVISORIES);
    sh(project, "mkdir files; debugfs -R 'rdump / files' a.raw");
    let mut in_files = trivy(project, "rootfs files");
    let ids_in = |place: &str| -> BTreeSet<&str> {
        let lines = in_files.advisories.iter();
        let own = lines.filter_map(|line| line.strip_prefix(place));
        own.map(|line| line.split(' ').next().unwrap()).collect()
    };
    assert_eq!(ids_in("os "), of_system.iter().copied().collect());
    for program in ["agent ", "vendors ", "kubelet "] {
        assert!(ids_in(program).contains("TEST-go-module"), "{program}");
    }
    assert!(ids_in("old ").contains("TEST-go-stdlib") && ids_in("own ").is_empty());

    // Kubernetes' programs do not record their own version where trivy looks, so the SBOM tells more.
    let is_of_kubernetes = |line: &String| line.contains(" k8s.io/kubernetes ");
    in_files.advisories.retain(|line| !is_of_kubernetes(line));
    in_files.packages.retain(|line| !is_of_kubernetes(line));
    let version = lab::version("1.34");
    let in_kubelet = format!("kubelet TEST-kubernetes k8s.io/kubernetes {version}");
    for sbom in ["a.raw.cdx.json", "a.raw.spdx.json"] {
        let mut in_sbom = trivy(project, &format!("sbom {sbom}"));
        assert!(in_sbom.advisories.contains(&in_kubelet), "{sbom}");
        in_sbom.advisories.retain(|line| !is_of_kubernetes(line));
        in_sbom.packages.retain(|line| !is_of_kubernetes(line));
        assert_eq!(in_sbom.advisories, in_files.advisories, "{sbom}");
        assert_eq!(in_sbom.packages, in_files.packages, "{sbom}");
    }
    let Scan {
        advisories,
        packages,
    } = in_files;
    println!(
        "{} advisories and {} modules in all three",
        advisories.len(),
        packages.len()
    );
}

#[test(tier = Release, needs = [NEEDS])]
fn trivy_finds_in_the_sbom_of_a_debian_what_it_finds_in_the_files() {
    let (project, program) = with_real_programs();
    bases::debian(&project, &program);
    let ids = [
        "TEST-binary",
        "TEST-source",
        "TEST-source-version",
        "TEST-kernel",
    ];
    assert_same_findings(&project, &ids);
}

#[test(tier = Release, needs = [NEEDS])]
fn trivy_finds_in_the_sbom_of_an_rpm_system_what_it_finds_in_the_files() {
    for (id, release, ids) in [
        (
            "almalinux",
            "9.4",
            &["TEST-binary", "TEST-module", "TEST-kernel"][..],
        ),
        ("amzn", "2023", &["TEST-binary", "TEST-kernel"]),
        ("photon", "5.0", &["TEST-source", "TEST-kernel"]),
    ] {
        let (project, program) = with_real_programs();
        bases::with_rpms(&project, &program, id, release);
        assert_same_findings(&project, ids);
    }
}

fn run_sql(project: &Project, database: &str, sql: &str) {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", script]).arg(project.path(database));
    python.arg(sql).succeeds();
}

/// Returns the advisories that grype finds, except those of Kubernetes and of Go, whose versions it
/// spells otherwise than the SBOM does.
fn grype(project: &Project, target: &str) -> BTreeSet<String> {
    let output = scanner(project, "grype", &format!("{target} -o json")).succeeds();
    let report: Value = serde_json::from_str(&output).unwrap();
    let matches = report["matches"].as_array().unwrap().iter();
    let lines = matches.map(|found| {
        let artifact = &found["artifact"];
        let values = [
            &found["vulnerability"]["id"],
            &artifact["name"],
            &artifact["version"],
        ];
        values.map(|value| value.as_str().unwrap()).join(" ")
    });
    let is_compared =
        |line: &String| !line.starts_with("TEST-kubernetes ") && !line.contains(" stdlib ");
    lines.filter(is_compared).collect()
}

#[test(tier = Release, needs = [NEEDS])]
fn grype_finds_in_the_sboms_what_it_finds_in_the_files() {
    for (is_debian, by_source) in [
        (true, "TEST-source libssl3 3.0.11-1~deb12u1"),
        (false, "TEST-source kernel-core 5.14.0-3.el9"),
    ] {
        let (project, program) = with_real_programs();
        if is_debian {
            bases::debian(&project, &program);
        } else {
            bases::with_rpms(&project, &program, "amzn", "2023");
        }
        project.ok(&words(&format!("{BAKE} -o a.raw")));
        sh(&project, "mkdir files; debugfs -R 'rdump / files' a.raw");
        run_sql(&project, "empty.db", advisories::EMPTY_FOR_GRYPE);
        scanner(&project, "grype", "db import empty.db").succeeds();
        let sql = advisories::sql_for_grype(&ADVISORIES);
        run_sql(&project, "grype/6/vulnerability.db", &sql);
        let in_files = grype(&project, "dir:files");
        assert!(in_files.contains(by_source), "{in_files:?}");
        assert!(
            in_files
                .iter()
                .any(|line| line.starts_with("TEST-go-module "))
        );
        assert_eq!(grype(&project, "sbom:a.raw.cdx.json"), in_files);
        assert_eq!(grype(&project, "sbom:a.raw.spdx.json"), in_files);
        println!("{} advisories in all three", in_files.len());
    }
}

/// Whether the validator from the format's own project accepts the document.
fn is_valid(project: &Project, file: &str) -> bool {
    let mut python = offline("/usr/bin/python3");
    if file.ends_with(".cdx.json") {
        python.args(["-c", VALIDATE_CYCLONEDX]);
        python.env("PYTHONPATH", lab::path("cyclonedx"));
    } else {
        python.args(["-m", "spdx_tools.spdx.clitools.pyspdxtools", "--infile"]);
        python.env("PYTHONPATH", lab::path("spdx"));
    }
    let outcome = python.arg(project.path(file)).outcome();
    println!("{file}: {:.600}", outcome.stderr);
    outcome.code == Some(0)
}

#[test(tier = Release, needs = [NEEDS])]
fn syft_converts_both_formats_and_each_is_valid() {
    let (project, program) = with_real_programs();
    bases::with_rpms(&project, &program, "almalinux", "9.4");
    project.ok(&words(&format!("{BAKE} -o a.raw")));
    project.ok(&words("export a.raw -o b.qcow2"));
    let cyclonedx = json(&project, "a.raw.cdx.json");
    let names_in = |list: &Value| -> BTreeSet<String> {
        let items = list.as_array().unwrap().iter();
        let packages = items.filter(|item| {
            let purl = item["purl"].as_str().unwrap_or_default();
            purl.starts_with("pkg:rpm/") || purl.starts_with("pkg:golang/")
        });
        packages
            .map(|item| {
                format!(
                    "{} {}",
                    item["name"],
                    item["version"].as_str().unwrap_or_default()
                )
            })
            .collect()
    };
    let expected = names_in(&cyclonedx["components"]);
    for (from, to, converted) in [
        ("a.raw.cdx.json", "spdx-json", "converted.spdx.json"),
        ("a.raw.spdx.json", "cyclonedx-json", "converted.cdx.json"),
    ] {
        let convert = format!("convert {from} -o {to}={converted} -o syft-json=syft.json");
        scanner(&project, "syft", &convert).succeeds();
        let read = json(&project, "syft.json");
        assert_eq!(names_in(&read["artifacts"]), expected, "{from}");
        assert_eq!(read["distro"]["id"], "almalinux", "{from}");
        assert!(is_valid(&project, converted));
    }
    println!(
        "syft read {} packages and modules from each",
        expected.len()
    );
    for format in ["cdx", "spdx"] {
        let file = format!("a.raw.{format}.json");
        assert!(is_valid(&project, &file));
        assert!(is_valid(&project, &format!("b.qcow2.{format}.json")));
        let spoilt = project.read(&file).replace("\"container\"", "\"box\"");
        project.write(&file, spoilt.replace("\"CONTAINER\"", "\"BOX\""));
        assert!(!is_valid(&project, &file));
    }
}

#[test(tier = Release, needs = [NEEDS])]
fn cosign_signs_and_verifies_the_statement_with_a_local_key() {
    let project = crate::verify::project();
    bases::debian(&project, b"");
    project.ok(&words(&format!("{BAKE} -n pool -o a.qcow2")));
    project.ok(&words("export a.qcow2 -o a.ova"));
    let cosign = |line: &str| scanner(&project, "cosign", line);
    cosign("generate-key-pair").succeeds();
    cosign("generate-key-pair --output-key-prefix other").succeeds();
    let verify = |key: &str, signed: &str, image: &str| {
        let line = format!(
            "verify-blob-attestation --key {key} --bundle {signed}.sigstore.json --type slsaprovenance1 --insecure-ignore-tlog {image}"
        );
        cosign(&line).outcome()
    };
    for image in ["a.qcow2", "a.ova"] {
        cosign(&format!(
            "attest-blob --yes --key cosign.key --use-signing-config=false --tlog-upload=false --statement {image}.intoto.json --bundle {image}.sigstore.json {image}"
        ))
        .succeeds();
        let outcome = verify("cosign.pub", image, image);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        assert_eq!(verify("other.pub", image, image).code, Some(1));
    }
    assert_eq!(verify("cosign.pub", "a.qcow2", "a.ova").code, Some(1));
}

#[test(tier = Release, needs = [NEEDS, Lab("base"), Tool("qemu-system-x86_64")])]
fn libguestfs_finds_the_bases_go_programs_once_and_a_scripts_too() {
    let project = crate::verify::project();
    let program = lab::path("actionlint/actionlint");
    let base = lab::base("raw");
    sh(&project, &format!("cp {program:?} program"));
    let files = "defaults.files=[{path:\t/opt/tool,source:\tprogram,mode:\t'0755'}]";
    let first = format!(
        "bake --engine direct --base {} -n pool -o a.qcow2 --set {files}",
        base.display()
    );
    project.ok(&words(&first));

    let script = "defaults.run=[{content:\t'mv\t/opt/tool\t/usr/sbin/moved'}]";
    let bake = format!(
        "bake --engine guestfs --base a.qcow2 -n pool -o b.qcow2 --set {files} --set {script}"
    );
    project.ok(&words(&bake));
    assert!(sbom::programs(&json(&project, "b.qcow2.cdx.json")).contains("/usr/sbin/moved"));
    let cached = sh(&project, "cat .cache/v1/programs/*");
    assert!(cached.contains("/opt/tool") && !cached.contains("moved"));
}
