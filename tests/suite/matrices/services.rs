//! These tests cover `services`. The real systemctl says what is enabled.

use std::process::Command;

use serde_json::json;

use super::{project, words};
use crate::cli::assert_has;
use crate::fetch::content::tar;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::laws::images::{Images, assert_same};
use crate::stock::Stock;
use crate::support::{Project, Run, lab, rehearsal};

/// This script adds units to a base's tree, of which the base enables two.
const UNITS: &str = r"
mkdir -p usr/lib/systemd/system etc/systemd/system/multi-user.target.wants
for unit in chrony.service ssh.service snapd.service motd-news.timer getty@.service hidden.service; do
    printf '[Install]\nWantedBy=multi-user.target\n' >usr/lib/systemd/system/$unit
done
for unit in ssh snapd; do ln -s /lib/systemd/system/$unit.service etc/systemd/system/multi-user.target.wants/; done
ln -s /lib/systemd/system/ssh.service etc/systemd/system/sshd.service
ln -s /dev/null etc/systemd/system/hidden.service
echo '[Service]' >etc/systemd/system/local.service
";

#[test(needs = [Stock::NEEDS, Tool("systemctl")])]
fn systemd_finds_the_units_enabled_and_masked() {
    let stock = Stock::new(UNITS);
    let warnings = stock.bake(
        "pool",
        "",
        &[
            "defaults.services={enable: [chrony, getty@tty2, own], disable: [snapd, motd-news.timer]}",
            r#"defaults.files=[{path: /etc/systemd/system/own.service, content: "[Install]\nWantedBy=multi-user.target\n"}]"#,
        ],
    );
    assert_eq!(warnings, "");
    let mut systemctl = Command::new("systemctl");
    systemctl.arg("--root").arg(stock.0.path("out"));
    systemctl.args(words(
        "is-enabled chrony getty@tty2 own ssh snapd motd-news.timer",
    ));
    assert_eq!(
        words(&systemctl.outcome().stdout),
        words("enabled enabled enabled enabled masked masked")
    );
}

#[test(needs = [Stock::NEEDS])]
fn a_setting_that_would_have_no_effect_on_the_image_is_reported() {
    let stock = Stock::new(UNITS);
    for (services, expected) in [
        (
            "{enable: [crony]}",
            "services.enable: the image has no unit crony.service",
        ),
        ("{enable: [hidden]}", "the image masks hidden.service"),
        ("{disable: [sshd]}", "only another name for ssh.service"),
        ("{disable: [local]}", "where a mask would replace it"),
    ] {
        let setting = format!("defaults.services={services}");
        assert_has(&stock.refusal("pool", "", &[&setting]), &[expected]);
    }
    let warnings = stock.bake("pool", "", &["defaults.services.disable=[snapt]"]);
    assert_has(
        &warnings,
        &["services.disable: the image has no unit snapt.service"],
    );
}

#[test]
fn a_list_that_no_base_could_obey_is_refused_with_its_place() {
    #[rustfmt::skip]
    let cases = [
        ("services: {enable: ['a b']}", "is not a unit's name"),
        ("services: {enable: [../a]}", "is not a unit's name"),
        ("services: {enable: [getty@]}", "is a template"),
        ("services: {enable: [a], disable: [a.service]}", "a.service is in `disable` too"),
        ("services: {disable: [containerd]}", "cannot run pods without containerd.service"),
        ("services: {enable: [apt-daily.timer]}, osPackages: {freeze: true}", "step `os-packages-freeze` masks"),
        ("services: {disable: [a]}, files: [{path: /etc/systemd/system/a.service, content: a}]", "step `files` writes"),
    ];
    for (settings, expected) in cases {
        let message = project(&format!("nodes: {{n: {{{settings}}}}}\n")).refused(&["plan"]);
        assert_has(&message, &["nodebake.yaml:4: nodes.n.services.", expected]);
    }
}

#[test(tier = Release, needs = [Images::NEEDS])]
fn every_way_to_a_node_and_every_comparison_agree_on_services() {
    let images = Images::within(Project::empty(), UNITS);
    let project = &images.0;
    // The base enables ssh itself, so it must stay enabled when the spec stops asking for that.
    let earlier = json!({"services": {"enable": ["ssh"], "disable": ["snapd"]}});
    let later = json!({"services": {"enable": ["chrony"], "disable": ["motd-news.timer"]}});
    rehearsal::stop_before("the bakes");
    images.bake(&earlier, "node.raw");
    let diff = words("diff --exit-code --to nodes.w1.services.enable=[ssh.service]");
    assert_eq!(project.run(&diff).code, Some(0));
    let diff = project.run(&words("diff --exit-code --to nodes.w1.services.disable=[]"));
    assert_eq!(diff.code, Some(1));

    images.set(&later);
    let verified = project.run(&["verify", "node.raw"]);
    assert_has(&verified.stdout, &["chrony.service", "snapd.service"]);
    let over = images.try_bake("node.raw", "over.raw", &[]);
    assert_eq!(over.code, Some(0), "{over}");
    images.update("node.raw", &later, &[]);
    assert_has(
        &images.calls(),
        &["\nrestart chrony.service", "\nrestart snapd.service"],
    );
    images.assert_is_as_baked("node.raw", &later);
    assert_same(&images.listing("over.raw"), &images.listing("node.raw"), "");
}

#[test(tier = Release, needs = [Images::NEEDS])]
fn a_unit_that_an_archive_may_bring_is_looked_for_once_the_disk_is_written() {
    let images = Images::new();
    let project = &images.0;
    let server = Server::of_folder(project.path("served"));
    project.write("served/a.tar", tar(&[("agent.service", Vec::new())]));
    let url = format!("{}/a.tar", server.url());
    let files = json!([{"path": "/usr/local/lib/systemd/system", "url": url, "unpack": true}]);
    images.set(&json!({"files": files, "services": {"enable": ["agent", "other"]}}));
    online(project, &["fetch"]).succeeds();
    rehearsal::stop_before("the bakes");
    let outcome = images.try_bake("base.raw", "node.raw", &[]);
    assert_has(&outcome.stderr, &["the image has no unit other.service"]);
    assert!(!outcome.stderr.contains("agent.service"), "{outcome}");
    assert!(outcome.code == Some(2) && !project.path("node.raw").exists());
}

#[test(tier = Release, needs = [Lab("base")])]
fn a_unit_that_a_script_may_bring_is_looked_for_once_it_has_run() {
    let project = project(
        "nodes:
  n:
    run: [{content: 'echo [Service] >/lib/systemd/system/made.service'}]
    services: {enable: [made, unmade]}
",
    );
    let mut bake = project.command(&words(
        "bake --engine auto --skip-tags artifacts -o n.qcow2",
    ));
    let outcome = bake.arg("--base").arg(lab::base("qcow2")).outcome();
    // A step that was left out might have brought the unit, so this is only a warning.
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(&outcome.stderr, &["the image has no unit unmade.service"]);
    assert!(
        !outcome.stderr.contains("no unit made.service"),
        "{outcome}"
    );
}
