//! These tests cover the items of `files` that have a `url`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{json, project, words};
use crate::cli::assert_has;
use crate::fetch::content::{digest, gzip, program, tar};
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::laws::images::{Images, assert_same};
use crate::support::{Outcome, Project, Run, rehearsal};

const ONLY_DOWNLOADS: &str = "--tags file-downloads";

/// A project whose node `n` has some `files`, and a server of the project's folder `served`.
pub struct Site {
    pub project: Project,
    pub server: Server,
}

impl Site {
    /// In `files`, `URL` stands for the server.
    pub fn new(files: &str) -> Self {
        let project = Project::empty();
        let server = Server::of_folder(project.path("served"));
        let site = Self { project, server };
        site.set(files);
        site
    }

    pub fn set(&self, files: &str) {
        let files = files.replace("URL", &self.server.url());
        let spec = format!("{}nodes: {{n: {{files: [{files}]}}}}\n", super::START);
        self.project.write("nodebake.yaml", spec);
    }

    pub fn run(&self, command: &str) -> Outcome {
        let command = format!("{command} {ONLY_DOWNLOADS}");
        online(&self.project, &words(&command)).outcome()
    }

    #[track_caller]
    pub fn ok(&self, command: &str) -> Outcome {
        let outcome = self.run(command);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        outcome
    }

    pub fn mode(&self, path: &str) -> u32 {
        let metadata = self.project.path(path).metadata().unwrap();
        metadata.permissions().mode() & 0o7777
    }
}

#[test]
fn a_file_is_downloaded_for_each_architecture_and_is_locked_cached_and_bundled() {
    let site = Site::new(
        "{path: /opt/tool, url: 'URL/{machine}/tool?signature=hush', mode: '0755'},
         {path: /etc/note, url: 'URL/{version}-{arch}.txt'}",
    );
    let project = &site.project;
    for (arch, machine) in [("amd64", "x86_64"), ("arm64", "aarch64")] {
        let tool = program("tool", &format!("linux/{arch}"));
        project.write(&format!("served/{machine}/tool?signature=hush"), &tool);
        project.write(&format!("served/v1.34.3-{arch}.txt"), arch);
        let outcome = site.ok(&format!("render -o {arch} --set defaults.arch={arch}"));
        assert_eq!(
            fs::read(project.path(&format!("{arch}/opt/tool"))).unwrap(),
            tool
        );
        assert_eq!(project.read(&format!("{arch}/etc/note")), arch);
        assert_has(&project.read("nodebake.lock"), &[&digest(&tool), machine]);
        assert_has(&outcome.stderr, &["over plain HTTP"]);
        assert!(!outcome.stderr.contains("hush"), "{outcome}");
    }
    assert_eq!(site.mode("amd64/opt/tool"), 0o755);
    assert_eq!(site.mode("amd64/etc/note"), 0o644);
    let fetched = site.ok("fetch --json -o bundle.tar").stdout;
    assert_eq!(json(&fetched)["artifacts"].as_array().unwrap().len(), 2);
    assert_eq!(site.server.requests("amd64.txt").len(), 1);
    let record = project.read("amd64/etc/nodebake/record.json");
    assert_has(&record, &["/x86_64/tool"]);
    for text in [record, fetched, project.read("nodebake.lock")] {
        assert!(!text.contains("hush"), "{text}");
    }

    project.write("served/v1.34.3-amd64.txt", "other bytes");
    let changed = site.run("render -o changed --cache cold");
    assert_has(
        &changed.stderr,
        &["it differs from what nodebake.lock records"],
    );
    assert!(changed.code != Some(0) && !project.path("changed").exists());
    site.ok("render -o carried --cache empty --bundle bundle.tar");
    assert_eq!(project.read("carried/etc/note"), "amd64");
    project.ok(&words("render -o plain --cache none --skip-tags artifacts"));
    assert!(!project.path("plain/etc/note").exists());
}

#[test]
fn a_wrong_download_is_reported() {
    let checksum = digest(program("tool", "linux/arm64"));
    let site = Site::new("");
    site.project
        .write("served/tool", program("tool", "linux/arm64"));
    for (keys, expected) in [
        (
            format!("checksum: '{}'", digest("other")),
            "check its `url` and its `checksum`",
        ),
        (
            format!("checksum: '{checksum}'"),
            "the default mode lets nobody run it",
        ),
        (
            format!("checksum: '{checksum}', mode: '0755'"),
            "/opt/tool is not built for linux/amd64",
        ),
    ] {
        site.set(&format!("{{path: /opt/tool, url: URL/tool, {keys}}}"));
        let outcome = site.run("render --strict -o out");
        assert_has(&outcome.stderr, &[expected]);
        assert!(outcome.code != Some(0) && !site.project.path("out").exists());
    }
}

#[test]
fn keys_that_do_not_go_together_are_refused_with_their_place() {
    #[rustfmt::skip]
    let cases = [
        ("url: 'https://a.example/{cpu}'", "url: there is no placeholder {cpu}"),
        ("url: 'https://a.example/a?for={arch}'", "put the placeholder in the URL's path"),
        ("url: 'https://a.example/a?1'}, {path: /b, url: 'https://a.example/a?2'", "only after the `?`"),
        ("url: 'https://a.example/a', content: a", "give exactly one of"),
        ("content: a, unpack: true", "are for a download"),
        ("url: 'https://a.example/a', unpack: true, member: a", "but not both"),
        ("url: 'https://a.example/a', stripComponents: 1", "add `unpack: true`"),
    ];
    for (keys, expected) in cases {
        let project = project(&format!(
            "nodes: {{n: {{files: [{{path: /a, {keys}}}]}}}}\n"
        ));
        let place = "nodebake.yaml:4: nodes.n.files[";
        assert_has(&project.refused(&["plan"]), &[place, expected]);
    }
}

#[test(tier = Release, needs = [Images::NEEDS])]
fn every_way_to_a_node_and_every_comparison_agree_on_downloads() {
    let images = Images::new();
    let project = &images.0;
    let server = Server::of_folder(project.path("served"));
    let unit = "etc/systemd/system/agent.service";
    let worker = |version: &str, only_here: &str| {
        let members = [(unit, version.into()), (only_here, Vec::new())];
        project.write(&format!("served/{version}.tgz"), gzip(&tar(&members), 6));
        project.write(&format!("served/{version}.txt"), version);
        let url = |suffix| format!("{}/{version}.{suffix}", server.url());
        let worker = json!({"files": [
            {"path": "/etc", "url": url("tgz"), "unpack": true, "stripComponents": 1, "mode": "0644"},
            {"path": "/opt/note", "url": url("txt")},
        ]});
        images.set(&worker);
        online(project, &["fetch"]).succeeds();
        worker
    };
    let earlier = worker("1", "etc/agent/deep/old");
    let later = worker("2", "etc/agent/new");
    rehearsal::stop_before("the bakes");
    images.bake(&earlier, "node.raw");

    let verdict = |options: &str| {
        let outcome = project.run(&words(&format!("verify --json node.raw {options}")));
        let checks = json(&outcome.stdout)["checks"].take();
        let mut checks = checks.as_array().unwrap().iter();
        checks.find(|check| check["name"] == "spec").unwrap()["status"].clone()
    };
    assert_eq!(verdict(""), "passed");
    assert_eq!(verdict("--cache cold"), "incomplete");
    images.set(&later);
    assert_eq!(verdict(""), "failed");
    assert_eq!(verdict("--cache cold"), "failed");
    for (setting, code) in [
        ("[0].owner=root", 0),
        ("[0].owner=7", 1),
        ("[0].stripComponents=2", 1),
    ] {
        let diff = format!("diff --exit-code --cache cold --to nodes.w1.files{setting}");
        let outcome = project.run(&words(&diff));
        assert_eq!(outcome.code, Some(code), "{setting}: {outcome}");
    }

    let over = images.try_bake("node.raw", "over.raw", &[]);
    assert_eq!(over.code, Some(0), "{over}");
    images.update("node.raw", &later, &[]);
    assert_has(&images.calls(), &["restart agent.service"]);
    images.assert_is_as_baked("node.raw", &later);
    assert_same(&images.listing("over.raw"), &images.listing("node.raw"), "");
}
