//! These tests cover the record that nodebake writes into each image.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{findings, good, plant, project};
use crate::bake::small::{self, Ext4};
use crate::cli::assert_has;
use crate::support::Project;

const RECORD: &str = "/etc/nodebake/record.json";

fn record_of(project: &Project, image: &str) -> Value {
    serde_json::from_str(&Ext4::open(project, image, 0).text(RECORD)).unwrap()
}

#[test]
fn it_describes_every_file_and_no_secret() {
    let secret = "defaults.files=[{path: /etc/pin, content: '1234', mode: '0600'}]";
    let project = good("cp1", &[secret]);
    let text = project.read(&format!("image{RECORD}"));
    let record: Value = serde_json::from_str(&text).unwrap();
    let text = text + &project.read("image/etc/nodebake/inventory");
    let root = project.path("image");
    let mut secrets = 0;
    for entry in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = format!("/{}", entry.path().strip_prefix(&root).unwrap().display());
        // The record lacks the file in sysusers.d, which an overlay has in place of an account.
        if entry.path_is_symlink() {
            assert_eq!(
                record["links"][&path],
                json!(entry.path().read_link().unwrap())
            );
        } else if entry.file_type().is_file()
            && ![RECORD, "/etc/nodebake/inventory"].contains(&path.as_str())
            && !path.contains("sysusers.d")
        {
            let bytes = fs::read(entry.path()).unwrap();
            let digest = hex::encode(Sha256::digest(&bytes));
            let content = String::from_utf8_lossy(&bytes);
            if content.contains("PRIVATE KEY")
                || content.contains("token-secret")
                || content.contains("secretbox")
                || path == "/etc/pin"
            {
                assert_eq!(record["files"][&path], json!({"kind": "secret"}), "{path}");
                assert!(!text.contains(&digest), "{path}");
                secrets += 1;
            } else {
                assert_eq!(
                    record["files"][&path]["digest"],
                    format!("sha256:{digest}"),
                    "{path}"
                );
            }
        }
    }
    assert!(secrets > 10);
    assert_eq!(record["version"], 1);
    assert_eq!(record["versions"]["kubernetes"], "1.34.3");
    assert_eq!(record["files"]["/usr/local/bin/kubelet"]["kind"], "program");
    assert_eq!(
        record["services"]["kubelet.service"],
        "/etc/systemd/system/kubelet.service"
    );
    let archive = record["images"]["registry.k8s.io/pause:3.10.1"]
        .as_str()
        .unwrap();
    assert_eq!(record["files"][archive]["kind"], "image-archive");
}

#[test(needs = [Tool("mke2fs"), Tool("debugfs"), Tool("e2fsck")])]
fn a_later_bake_keeps_what_it_leaves_alone_and_drops_what_it_removes() {
    let project = project();
    small::bare(&project);
    let bake = |words: &str| {
        let words = format!("bake --engine direct --no-provenance {words}");
        project.ok(&words.split(' ').collect::<Vec<_>>())
    };
    bake("-n cp1 --base base.raw -o cp1.raw");
    bake("-n w1 --base cp1.raw -o w1.raw --skip-tags artifacts");
    let first = record_of(&project, "cp1.raw");
    let second = record_of(&project, "w1.raw");
    let kubelet = "/usr/local/bin/kubelet";
    assert!(second["files"][kubelet].is_object());
    assert_eq!(second["files"][kubelet], first["files"][kubelet]);
    assert_eq!(second["images"], first["images"]);
    assert_ne!(
        second["files"]["/etc/hostname"],
        first["files"]["/etc/hostname"]
    );
    assert!(first["services"]["nodebake-apply.service"].is_string());
    assert!(second["services"]["nodebake-apply.service"].is_null());
    let disk = Ext4::open(&project, "w1.raw", 0);
    for path in second["files"].as_object().unwrap().keys() {
        assert!(disk.stat(path).starts_with("regular"), "{path}");
    }
    assert_eq!(
        findings(&project, &["--no-spec", "w1.raw"]),
        Default::default()
    );
}

#[test]
fn a_newer_or_damaged_one_is_refused_and_without_one_verify_says_what_it_cannot_check() {
    let project = good("w1", &[]);
    let verify = || findings(&project, &["-n", "w1", "image"]);
    project.write(&format!("image{RECORD}"), r#"{"version": 2}"#);
    assert_has(&verify()["record"], &["format 2", "upgrade nodebake"]);
    project.write(&format!("image{RECORD}"), "{\n\n");
    assert_has(&verify()["record"], &["record.json:3", "damaged"]);
    plant(
        &project,
        "rm image/etc/nodebake/record.json image/etc/nodebake/inventory",
    );
    let found = verify();
    assert_eq!(
        found.keys().collect::<Vec<_>>(),
        ["manifest-images", "pause-image"]
    );
    assert_has(&found["pause-image"], &["has no record", "--skip"]);
    assert_has(
        &project.ok(&[
            "verify",
            "-n",
            "w1",
            "--skip=manifest-images,pause-image",
            "image",
        ]),
        &["part spec: 1 not compared", "skip record"],
    );
}
