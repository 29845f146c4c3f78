//! The real kubeadm says which container images a node needs, and under which names.

use std::collections::BTreeSet;
use std::fs::File;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{project, spec};
use crate::support::{Project, Run, lab, offline, rehearsal};

const CUSTOM: &str = "registry.example.org:5000/mirror/k8s";
const SETTINGS: &str = "out/etc/nodebake/settings/nodebake-images";

fn kubeadm_asks_for(minor: &str, repository: Option<&str>) -> BTreeSet<String> {
    rehearsal::stop_before("the release's own programs");
    let list = offline(lab::binaries(minor).join("kubeadm"))
        .args(["config", "images", "list", "--kubernetes-version"])
        .arg(lab::version(minor))
        .args(repository.map(|name| format!("--image-repository={name}")))
        .succeeds();
    list.lines().map(str::to_owned).collect()
}

/// Writes a docker-archive of one empty image with all these names.
fn write_archive<'a>(project: &Project, names: impl IntoIterator<Item = &'a String>) {
    let layer = [0; 1024];
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(layer)));
    let config = json!({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest]}});
    let tags: Vec<_> = names.into_iter().collect();
    let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
    let mut archive = tar::Builder::new(File::create(project.path("images.tar")).unwrap());
    for (name, bytes) in [
        ("config.json", config.to_string().as_bytes()),
        ("layer.tar", &layer),
        ("manifest.json", manifest.to_string().as_bytes()),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    archive.finish().unwrap();
}

/// Renders with these images, and returns those that nodebake says are missing.
fn missing(project: &Project, held: &BTreeSet<String>) -> BTreeSet<String> {
    write_archive(project, held);
    let outcome = project.run(&["render", "-o", "out", "--force", "--tags", "images"]);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    let warnings = outcome.stderr.split("no archive holds ").skip(1);
    let names = warnings.map(|rest| rest.split([',', ' ']).next().unwrap().to_owned());
    names.collect()
}

fn names_match_kubeadm(minor: &str) {
    for repository in [None, Some(CUSTOM)] {
        let mut spec = spec(&lab::version(minor), json!({}));
        spec["kubernetes"]["imageRepository"] = json!(repository);
        spec["artifacts"] = json!({"images": "images.tar"});
        let project = project(&spec);
        project.ok(&["plan", "--skip-tags=artifacts"]);
        let mut asked = kubeadm_asks_for(minor, repository);
        assert_eq!(asked.len(), 7, "{asked:?}");

        // The old registry is frozen, so images come from the new one and get both names.
        let published = asked.iter();
        let published = published.map(|name| name.replace("k8s.gcr.io", "registry.k8s.io"));
        let published: BTreeSet<_> = published.collect();
        let (pause, others) =
            (published.iter().cloned()).partition(|name: &String| name.contains("/pause:"));
        assert_eq!(missing(&project, &pause), others, "{minor}");
        assert_eq!(missing(&project, &published), BTreeSet::new(), "{minor}");

        // Cluster API names the new registry even to a kubeadm whose default is the old one.
        if repository.is_none() {
            asked.extend(kubeadm_asks_for(minor, Some("registry.k8s.io")));
        }
        let settings = project.read(SETTINGS);
        let names = settings.lines().filter_map(|line| line.split('\t').nth(1));
        let pinned: BTreeSet<_> = names
            .flat_map(|names| names.split(' ').map(str::to_owned))
            .collect();
        assert!(pinned.is_superset(&asked), "{asked:?} in {pinned:?}");
    }
}

#[test(needs = [Minors(&[22]), Tool("unshare")])]
fn names_match_kubeadm_1_22() {
    names_match_kubeadm("1.22");
}

#[test(needs = [Minors(&[24]), Tool("unshare")])]
fn names_match_kubeadm_1_24() {
    names_match_kubeadm("1.24");
}

#[test(needs = [Minors(&[34]), Tool("unshare")])]
fn names_match_kubeadm_1_34() {
    names_match_kubeadm("1.34");
}

#[test(tier = Matrix, needs = [FullRun(&[Minors(&lab::MINORS)]), Tool("unshare")])]
fn names_match_kubeadm_on_every_minor() {
    for minor in lab::MINORS {
        rehearsal::part(|| names_match_kubeadm(&format!("1.{minor}")));
    }
}

#[test]
fn another_pause_image_is_needed_beside_kubeadms() {
    let mut spec = spec("v1.34.3", json!({}));
    spec["kubernetes"]["images"] = json!({"pause": "registry.k8s.io/pause:3.10.2"});
    spec["artifacts"] = json!({"images": "images.tar"});
    let project = project(&spec);
    let missing = missing(&project, &["registry.k8s.io/pause:3.10.2".into()].into());
    assert!(missing.contains("registry.k8s.io/pause:3.10.1"));
    let warnings = project.run(&["plan"]).stderr;
    assert!(warnings.contains("the image needs both"), "{warnings}");
}
