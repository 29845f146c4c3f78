//! These tests cover `--each`, which runs one command for many clusters.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{nodebake, refused, thirty_sites};
use crate::bake::{sh, small};
use crate::cli::assert_has;
use crate::fetch::site::{Upstreams, online};
use crate::stock::Stock;
use crate::support::{Project, Run};
use crate::windows::disk::Base;

#[test(needs = [Base::NEEDS])]
fn thirty_sites_are_baked_in_one_command_over_one_base_and_share_no_secret() {
    let (project, each) = thirty_sites();
    // The sites have static addresses, which need a network manager.
    project.write(
        "tree/usr/lib/systemd/system/systemd-networkd.service",
        "[Unit]\n",
    );
    small::bare(&project);
    Base::new(1).build(&project.path("windows-server-2025.qcow2"));
    let names = sh(
        &project,
        "mkdir secrets; for name in $(basename -s .yaml sites/*.yaml); do echo token-of-$name. >secrets/$name.token; echo $name; done",
    );
    let words = format!(
        "bake --thin --json --skip-tags artifacts --set defaults.osPackages.required=false --base base.raw -o out {each}"
    );
    let result: Value = serde_json::from_str(
        &nodebake(&project, &words)
            .env("HARBOR_PASSWORD", "hunter2")
            .succeeds(),
    )
    .unwrap();
    assert_eq!(
        [&result["outputs"], &result["clusters"]].map(|list| list.as_array().unwrap().len()),
        [90, 30]
    );

    let bottom = |image: &str| {
        sh(
            &project,
            &format!(
                "qemu-img info --backing-chain --output=json out/{image}.qcow2 | jq -r '.[-1].filename' | xargs realpath"
            ),
        )
    };
    assert_eq!(
        BTreeSet::from(["north/cp", "plant/w1", "site30/w2"].map(bottom)).len(),
        1
    );
    assert_ne!(bottom("plant/win"), bottom("plant/cp"));
    // An image consists of its own file and the shared ones. None of them is compressed, so grep can search them.
    assert_eq!(
        sh(
            &project,
            r"grep -alE 'token-of-|hunter2|BEGIN (CERT|PRIV)|10\.[0-9]+\.0\.[12]1\b|site30|north' out/shared/* || true"
        ),
        ""
    );
    let mut keys = BTreeSet::new();
    for name in names.lines() {
        assert_eq!(
            sh(
                &project,
                &format!(r"cat out/{name}/*.qcow2 | grep -aoE 'token-of-\w+\.' | sort -u")
            ),
            format!("token-of-{name}.\n")
        );
        let own = sh(
            &project,
            &format!(
                "cat out/{name}/*.qcow2 | grep -a -A2 'BEGIN PRIVATE KEY' | grep -aE '^[A-Za-z0-9+/]{{64}}$' | grep -av ^MI | sort -u"
            ),
        );
        assert!(
            own.lines().count() > 5 && own.lines().all(|key| keys.insert(key.to_owned())),
            "{name}"
        );
    }
    let verified = nodebake(&project, "verify out --allow-backing-file --skip-tags artifacts --skip vital-needs --each sites/north.yaml sites/site30.yaml").succeeds();
    assert_has(
        &verified,
        &["== out/site30/w2.qcow2", "images: 6 of 6 passed"],
    );
}

/// Writes `good.yaml`, `bad.yaml` and `other.yaml`, and returns the arguments that name them. Only `bad.yaml` gets `more`.
fn three_sites(project: &Project, more: &str) -> &'static str {
    for (name, more) in [("good", ""), ("bad", more), ("other", "")] {
        project.write(
            &format!("{name}.yaml"),
            format!("extends: nodebake.yaml\ncluster: {{name: {name}}}\n{more}"),
        );
    }
    "--each good.yaml bad.yaml other.yaml"
}

#[test(needs = [Stock::NEEDS])]
fn a_site_that_fails_stops_no_other_and_the_exit_status_says_so() {
    let stock = Stock::new(&Stock::package("nano", "7"));
    let project = &stock.0;
    let bake = "bake --engine direct --base base.raw --force --thin --json -o out";
    for (more, words, cause) in [
        ("nodes: {w1: {adress: 1}}", "", "bad.yaml:3"),
        ("nodes: {w1: {arch: arm64}}", "", "arm64"),
        (
            "nodes: {w1: {run: [{content: 'true'}]}}",
            "",
            "cannot run the script",
        ),
        ("nodes: {w1: {base: {path: gone.raw}}}", "", "gone.raw"),
        (
            "defaults: {files: [{path: /a, content: 'token: ${A} b'}]}",
            " --strict",
            "--strict",
        ),
    ] {
        let each = three_sites(project, more);
        let outcome = nodebake(project, &format!("{bake}{words} {each}")).outcome();
        assert_eq!(outcome.code, Some(1), "{more}: {outcome}");
        assert_has(&outcome.stderr, &[cause, "1 of 3 clusters failed"]);
        let result: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(
            [0, 1, 2].map(|index| result["clusters"][index]["errors"] == json!([])),
            [true, false, true]
        );
        assert_eq!(
            stock.sh("ls out/*/w1.qcow2; test ! -e out/bad; rm -r out"),
            "out/good/w1.qcow2\nout/other/w1.qcow2\n"
        );
    }
    project.write("twin.yaml", "extends: nodebake.yaml\ncluster: {name: good}");
    let outcome = nodebake(project, "plan --each good.yaml twin.yaml").outcome();
    assert!(
        outcome.code == Some(1) && outcome.stdout.contains("== good"),
        "{outcome}"
    );
    assert_has(
        &outcome.stderr,
        &["twin.yaml:2: cluster.name: `good` is also the name of the cluster in good.yaml"],
    );
    refused(project, "plan --each gone.yaml", &["gone.yaml"]);
}

#[test(needs = [Stock::NEEDS])]
fn each_command_takes_many_sites_and_each_site_has_its_own_state() {
    let stock = Stock::new("");
    let project = &stock.0;
    let each = three_sites(project, "");
    for (words, key) in [("certs issue", "certificates"), ("plan", "nodes")] {
        let result: Value =
            serde_json::from_str(&nodebake(project, &format!("{words} --json {each}")).succeeds())
                .unwrap();
        assert!(
            result["clusters"][2]["cluster"] == "other" && result["clusters"][2][key].is_array(),
            "{result}"
        );
    }
    assert_has(
        &nodebake(
            project,
            &format!("render --read-only-state -o trees {each}"),
        )
        .succeeds(),
        &["trees/other/pool"],
    );
    assert_has(
        &nodebake(
            project,
            &format!("update --base base.raw -o bundles {each}"),
        )
        .succeeds(),
        &["bundles/good/cp1.tar\n"],
    );
    nodebake(project, &format!("verify trees --junit junit.xml {each}")).succeeds();
    assert_has(&project.read("junit.xml"), &["trees/bad/w1: spec"]);
    nodebake(project, "verify -f good.yaml --all trees/good").succeeds();
    assert_eq!(
        nodebake(project, "verify -f good.yaml --all trees/other")
            .outcome()
            .code,
        Some(1)
    );
    // Each cluster looks for its own state below that folder, and has its CAs elsewhere.
    let apart = nodebake(project, &format!("certs issue --state apart {each}")).outcome();
    assert_has(
        &apart.stderr,
        &[
            "apart/good: there is no state here",
            "apart/other: there is no state here",
        ],
    );
    assert!(!project.path("apart/state.json").exists());
}

#[test]
fn sites_share_a_lock_file_and_a_bundle_and_a_link_to_the_file_stays() {
    let site = Upstreams::new();
    let project = &site.project;
    let each = three_sites(project, "artifacts: {pull: [registry.k8s.io/more:1]}");
    site.mirror.image(
        "registry.k8s.io/more:1",
        &crate::fetch::content::ServedImage::multi_platform("more", &crate::fetch::site::PLATFORMS),
    );
    let fetch = |words: &str| {
        let line = format!("fetch {words}");
        online(project, &line.split(' ').collect::<Vec<_>>()).succeeds()
    };
    fetch(&format!("--update --lock all.lock -o all.tar {each}"));
    assert_has(
        &project.read("all.lock"),
        &["registry.k8s.io/more:1", "kubelet"],
    );
    site.clear_cache();
    nodebake(
        project,
        &format!("render --bundle all.tar --lock all.lock --locked -o out {each}"),
    )
    .succeeds();

    sh(project, "ln -s all.lock nodebake.lock");
    fetch("--update");
    assert!(
        project.path("nodebake.lock").is_symlink() && !project.read("all.lock").contains("more")
    );
}
