//! A check does not say that all is well when it is not.

use serde_json::Value;

use crate::bake::sh;
use crate::cli::assert_has;
use crate::silent::{RENDER, assert_warned, project, rendered};
use crate::sites::COMMIT;
use crate::stock::Stock;
use crate::support::Run;
use crate::verify::{self, findings};

#[test]
fn without_the_state_another_clusters_node_is_still_a_finding() {
    let ours = rendered("");
    let theirs = rendered("");
    sh(&ours, "rm -r .nodebake");
    let verify = |node: &str| findings(&ours, &["--skip-tags=artifacts", "--node=w1", node]);
    assert_eq!(verify("out/w1"), Default::default());
    assert_has(
        &verify(theirs.path("out/w1").to_str().unwrap())["spec"],
        &["ca.pem: is another cluster's CA"],
    );
}

#[test]
fn what_the_spec_has_dropped_is_a_finding() {
    let project = rendered(
        "defaults: {users: {gone: {sudo: true, passwordHash: $6$a$b}}, proxy: {https: 'http://proxy.example'}, containerd: {mirrors: {a.example: 'https://b.example'}}}",
    );
    let found = findings(
        &project,
        &[
            "--skip-tags=artifacts",
            "--node=w1",
            "--set=defaults=null",
            "out/w1",
        ],
    );
    for path in [
        "/etc/sudoers.d/nodebake",
        "/etc/nodebake/users/gone",
        "/etc/nodebake/proxy.env",
        "a.example/hosts.toml",
    ] {
        assert_has(
            &found["spec"],
            &[&format!(
                "{path}: is in the image's record, and the spec does not have it"
            )],
        );
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_stale_kubelet_is_refused_and_an_older_minor_is_recorded_as_it_is() {
    let stock = Stock::new("");
    let bake = |version: &str| {
        let setting = format!("--set=kubernetes.version={version}");
        stock.0.run(&[
            "bake",
            "--engine=direct",
            "--base=base.raw",
            "--node=w1",
            "--set=artifacts.images=[]",
            "-o",
            "w1.raw",
            &setting,
        ])
    };
    let outcome = bake("v1.34.9");
    assert!(
        outcome.code == Some(2) && outcome.stderr.contains("its kubelet is v1.34.3"),
        "{outcome}"
    );
    assert_has(
        &bake("v1.35.1").stderr,
        &["warning: ", "its kubelet is v1.34.3"],
    );
    let sbom: Value = serde_json::from_str(&stock.0.read("w1.raw.cdx.json")).unwrap();
    let mut components = sbom["components"].as_array().unwrap().iter();
    assert_eq!(
        components
            .find(|component| component["name"] == "kubelet")
            .unwrap()["version"],
        "v1.34.3"
    );
    assert_has(
        &stock.sh("debugfs -R 'cat /etc/nodebake/record.json' w1.raw"),
        &[r#""kubelet": "1.34.3""#],
    );
}

#[test]
fn diff_tells_of_a_version_that_update_refuses() {
    let project = rendered("");
    for (version, cause) in [
        ("v1.36.0", "may skip no minor"),
        ("v1.33.4", "cannot go back to 1.33"),
    ] {
        let change = format!("kubernetes.version={version}");
        let text = project.ok(&["diff", "--to", &change]);
        assert_has(
            &text,
            &[
                "# a running cluster cannot follow this change, for all 2 nodes",
                "an update is refused",
                cause,
            ],
        );
        assert_has(
            &project.refused(&[
                "update",
                "--all",
                "--base=unread",
                "-o",
                "bundles",
                "--set",
                &change,
            ]),
            &[cause],
        );
    }
}

#[test(needs = [Tool("git")])]
fn nothing_has_changed_since_the_commit_of_a_clean_tree() {
    let project = project("v1.34.3", "");
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: one}}";
    project.write("vendor/a.yaml", object);
    let settings = "cluster: {addons: [vendor]}
defaults: {files: [{path: /a, source: ../motd}, {path: /b, source: token}, {path: /c, source: folder}]}\n";
    project.write(
        "repository/nodebake.yaml",
        project.read("nodebake.yaml") + settings,
    );
    sh(
        &project,
        &format!(
            "echo hello >motd; (cd vendor; {COMMIT}); cd repository; echo x >token; chmod 600 token
        mkdir -p folder/empty; echo y >folder/file; chmod 700 folder
        git init -q; git -c protocol.file.allow=always submodule -q add ../vendor vendor; {COMMIT}"
        ),
    );
    let diff = || {
        project.run(&[
            "diff",
            "-f",
            "repository/nodebake.yaml",
            "--since=HEAD",
            "--exit-code",
        ])
    };
    let outcome = diff();
    assert_eq!(outcome.code, Some(0), "{outcome}");
    project.write("repository/vendor/a.yaml", object.replace("one", "two"));
    assert_has(&diff().stdout, &["# ConfigMap a: data.a changes"]);
}

#[test(needs = [Tool("git")])]
fn a_site_that_was_deleted_since_a_commit_is_seen() {
    let project = project("v1.34.3", "");
    for site in ["north", "south"] {
        project.write(
            &format!("sites/{site}.yaml"),
            format!("extends: [../nodebake.yaml]\ncluster: {{name: {site}}}\n"),
        );
    }
    project.write("sites/notes.yaml", "not: a spec\n");
    sh(
        &project,
        &format!("{COMMIT}; rm sites/south.yaml sites/notes.yaml"),
    );
    let text = project.ok(&["diff", "--since=HEAD", "--each", "sites/north.yaml"]);
    assert_has(&text, &["# needs to be removed: south/cp1, south/w1"]);
}

#[test(needs = [Stock::NEEDS, Tool("qemu-io")])]
fn export_holds_a_thin_images_shared_layers_to_its_manifest() {
    let stock = Stock::new("");
    stock.0.ok(&[
        "bake",
        "--engine=direct",
        "--base=base.raw",
        "--all",
        "--thin",
        "-o",
        "fleet",
    ]);
    let export = [
        "export",
        "fleet/w1.qcow2",
        "--allow-backing-file",
        "--force",
        "-o",
        "w1.raw",
    ];
    stock.0.ok(&export);
    stock.sh("qemu-io -c 'write -P 0x41 60M 64k' fleet/shared/*-all.qcow2");
    assert_has(
        &stock.0.refused(&export),
        &["-all.qcow2, whose digest matches no shared image"],
    );
}

#[test(needs = [Stock::NEEDS])]
fn export_reads_the_manifest_of_many_files() {
    let stock = Stock::new("");
    stock.sh("rm base.raw; mke2fs -q -t ext4 -N 20000 -d tree base.raw 64M
        for folder in $(seq 160); do mkdir -p app/$folder; (cd app/$folder; touch $(seq -f file-%g.txt 100)); done");
    let files = "--set=defaults.files=[{path: /opt/app, source: app}]";
    stock.0.ok(&[
        "bake",
        "--engine=direct",
        "--base=base.raw",
        "--node=w1",
        files,
        "-o",
        "w1.qcow2",
    ]);
    assert!(
        stock
            .0
            .path("w1.qcow2.manifest.json")
            .metadata()
            .unwrap()
            .len()
            > 8 << 20
    );
    stock.0.ok(&["export", "w1.qcow2", "-o", "w1.raw"]);
}

#[test]
fn a_setting_that_an_overlay_or_a_system_cannot_take_is_reported() {
    for setting in [
        "osPackages.install=[nfs-common]",
        "osPackages.upgrade=true",
        "osPackages.hold=[a]",
        "containerd.preload=bake",
    ] {
        let project = verify::project();
        let key = setting.split('=').next().unwrap();
        let complaint = project.refused(&[
            "render",
            "--strict",
            "--node=w1",
            "-o",
            "out",
            &format!("--set=defaults.{setting}"),
        ]);
        assert_has(
            &complaint,
            &[&format!("an overlay only adds files, so {key} is left out")],
        );
    }
    assert_warned(&[
        (
            "v1.34.3",
            "defaults: {windows: {serviceManager: nssm}}",
            "on linux, windows.serviceManager has no effect",
        ),
        (
            "v1.34.3",
            "  win: {os: windows, kubeProxy: {enabled: false}, kernel: {sysctls: {vm.swappiness: 1}}}",
            "on windows, kernel.sysctls has no effect",
        ),
    ]);
    let shared = project(
        "v1.34.3",
        "  win: {os: windows, kubeProxy: {enabled: false}}\ndefaults: {kernel: {modules: [dummy]}, windows: {systemDrive: D}}",
    );
    shared.ok(&[&RENDER[..], &["--strict"]].concat());
}

#[test(needs = [Stock::NEEDS])]
fn a_bake_over_a_bake_that_replaced_a_file_of_the_base_is_refused() {
    let stock = Stock::new("put etc/issue greeting");
    stock.bake(
        "w1",
        "",
        &["defaults.files=[{path: /etc/issue, content: ours}]"],
    );
    stock.sh("mv out.raw first.raw");
    assert_has(
        &stock.refusal("w1", "--base first.raw", &[]),
        &["replaced /etc/issue", "bake from the original base"],
    );
    stock.bake(
        "w1",
        "--base first.raw",
        &["defaults.files=[{path: /etc/issue, content: other}]"],
    );
    stock.sh("mv out.raw second.raw");
    assert_has(
        &stock.refusal("w1", "--base second.raw", &[]),
        &["replaced /etc/issue"],
    );
}

/// libguestfs cannot start here, so a command that obeys the choice fails and names libguestfs.
#[test(needs = [Stock::NEEDS])]
fn each_command_that_reads_a_disk_obeys_the_choice_of_libguestfs() {
    let stock = Stock::new("");
    stock.bake("w1", "", &[]);
    for (words, has_spec) in [
        ("verify --node=w1 out.raw", true),
        ("diff --base=base.raw --to=cluster.apiPort=443", true),
        ("update --node=w1 --base=base.raw --force -o w1.tar", true),
        ("inspect out.raw", false),
        ("diff out.raw base.raw", false),
        ("export out.raw --force -o out.qcow2", false),
    ] {
        let run = |more: &[&str]| {
            let arguments: Vec<&str> = words.split(' ').chain(more.iter().copied()).collect();
            stock
                .0
                .command(&arguments)
                .env("LIBGUESTFS_HV", "/bin/false")
                .outcome()
        };
        assert!(!run(&[]).stderr.contains("error: "), "{words}");
        let of_spec = has_spec.then_some("--set=engine=guestfs");
        for choice in ["--engine=guestfs"].into_iter().chain(of_spec) {
            let outcome = run(&[choice]);
            assert!(
                outcome.code == Some(1) && outcome.stderr.contains("libguestfs"),
                "{words} {choice}: {outcome}"
            );
        }
    }
}
