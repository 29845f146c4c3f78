//! The statement and the manifest name each input, and give away no secret.

use serde_json::{Value, json};

use super::{BAKE, item, json, words};
use crate::bake::{sh, small};
use crate::fetch::content::{ServedImage, digest, sha256};
use crate::fetch::site::{KUBELET_URL, PAUSE, PLATFORMS, Upstreams, kubelet};
use crate::support::Project;

const COMMIT: &str = "git init -q; git add nodebake.yaml common.yaml
git -c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit -qm spec
git remote add origin https://ci:hunter2@git.example.org/team/images.git
git rev-parse HEAD";

fn inputs(statement: &Value) -> &Value {
    &statement["predicate"]["buildDefinition"]["resolvedDependencies"]
}

fn file_digest(project: &Project, name: &str) -> Value {
    json!({"sha256": sha256(std::fs::read(project.path(name)).unwrap())})
}

/// Asserts that the statement beside `image` has the digests of the image and its other documents.
#[track_caller]
fn assert_bound(project: &Project, image: &str) {
    let statement = json(project, &format!("{image}.intoto.json"));
    let describe = |suffix| {
        let name = format!("{image}{suffix}");
        json!({"digest": file_digest(project, &name), "name": name})
    };
    assert_eq!(statement["subject"], json!([describe("")]));
    assert_eq!(
        statement["predicate"]["runDetails"]["byproducts"],
        json!([".manifest.json", ".cdx.json", ".spdx.json"].map(describe))
    );
}

#[test(needs = [Tool("mke2fs"), Tool("git")])]
fn every_input_is_named_by_its_url_and_digest() {
    let mut site = Upstreams::new();
    small::bare(&site.project);
    sh(&site.project, "gzip -1 base.raw");
    let base = std::fs::read(site.project.path("base.raw.gz")).unwrap();
    let base_url = format!("{}/cloud.raw.gz", site.mirror.server.url());
    site.mirror.put("/cloud.raw.gz", &base);
    let signed = format!("{base_url}?signature=hunter2");
    site.set("base", json!({"url": signed, "checksum": digest(&base)}));
    site.set("extends", json!(["common.yaml"]));
    let project = &site.project;
    project.write("common.yaml", "engine: direct\n");
    let commit = sh(project, COMMIT);
    site.ok(&words("bake -o a.qcow2 --set cluster.name=edge"));

    assert_bound(project, "a.qcow2");
    let statement = json(project, "a.qcow2.intoto.json");
    assert_eq!(
        statement["predicate"]["buildDefinition"]["externalParameters"],
        json!({"spec": ["common.yaml", "nodebake.yaml"], "cluster": "edge", "node": "w1", "set": ["cluster.name"]})
    );
    let pause = sha256(ServedImage::multi_platform(PAUSE, &PLATFORMS).root());
    let repository = "git+https://git.example.org/team/images.git";
    for (uri, digest) in [
        (repository, json!({"gitCommit": commit.trim()})),
        ("file:common.yaml", file_digest(project, "common.yaml")),
        (&base_url, json!({"sha256": sha256(&base)})),
        (KUBELET_URL, json!({"sha256": sha256(kubelet())})),
        (&format!("oci://{PAUSE}"), json!({"sha256": pause})),
    ] {
        assert_eq!(item(inputs(&statement), "uri", uri)["digest"], digest);
    }
    let has_changes =
        |statement: &Value| inputs(statement)[0]["annotations"]["uncommittedChanges"] == true;
    assert!(!has_changes(&statement));
    let manifest = json(project, "a.qcow2.manifest.json");
    let kubelet = item(&manifest["inputs"]["files"], "name", "kubelet");
    assert_eq!(kubelet["url"], KUBELET_URL);
    assert_eq!(manifest["inputs"]["base"]["name"], "cloud.raw.gz");
    let sbom = project.read("a.qcow2.cdx.json");
    assert!(sbom.contains(&format!("pkg:oci/pause@sha256:{pause}?")));

    let secret = "defaults: {files: [{path: /etc/key, mode: '0600', content: hunter2}]}";
    project.write("common.yaml", format!("engine: direct\n{secret}"));
    site.ok(&words("bake -o b.qcow2 --set cluster.name=edge"));
    let statement = json(project, "b.qcow2.intoto.json");
    assert!(has_changes(&statement));
    assert!(item(inputs(&statement), "name", "common.yaml")["digest"].is_null());
    assert!(!sh(project, "cat ?.qcow2.*.json").contains("hunter2"));
}

#[test(needs = [Tool("mke2fs")])]
fn export_carries_the_statement_and_refuses_another_images() {
    let project = crate::verify::project();
    small::bare(&project);
    project.ok(&words(&format!("{BAKE} -n pool -o a.qcow2")));
    project.ok(&words("export a.qcow2 -o b.qcow2"));
    assert_bound(&project, "b.qcow2");
    project.ok(&words("export b.qcow2 -o c.raw.zst"));
    assert_bound(&project, "c.raw.zst");
    let statement = json(&project, "c.raw.zst.intoto.json");
    for (name, file) in [("b.qcow2", "b.qcow2"), ("kubelet", "bin/kubelet")] {
        let input = item(inputs(&statement), "name", name);
        assert_eq!(input["digest"], file_digest(&project, file));
    }
    assert_eq!(
        json(&project, "c.raw.zst.spdx.json")["packages"][0]["checksums"][0]["checksumValue"],
        file_digest(&project, "c.raw.zst")["sha256"]
    );

    sh(&project, "cp c.raw.zst.intoto.json a.qcow2.intoto.json");
    let stderr = project.refused(&words("export a.qcow2 -o d.qcow2"));
    assert!(stderr.contains("a.qcow2.intoto.json does not match"));
    // An image from an earlier nodebake has neither of the newer documents.
    sh(&project, "rm a.qcow2.{intoto,spdx}.json");
    project.ok(&words("export a.qcow2 -o d.qcow2"));
    assert_eq!(
        sh(&project, "echo d.qcow2.*"),
        "d.qcow2.cdx.json d.qcow2.manifest.json d.qcow2.sha256\n"
    );
}
