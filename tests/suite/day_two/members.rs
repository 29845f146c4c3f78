//! These tests replace, lose, add and remove etcd members.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::clients::Writer;
use super::fleet::{self, CONTROL_PLANE, Etcd, Fleet};
use crate::boot::roots;
use crate::boot::site::TestNetwork;

const UNIT: &str = "nodebake-etcd";

/// This wrapper runs the real program. It then kills its caller, once for each combination of a
/// command and the contents of etcd's directory.
const KILLER: &str = r#"#!/bin/sh
"/bin/${0##*/}" "$@" || exit
step="${0##*/} $* $(cd /var/lib/etcd && echo joinin[g] joining/* membe[r])"
grep -qsxF "$step" /var/tmp/kills && exit
echo "$step" >>/var/tmp/kills
kill -KILL "$PPID"
"#;

fn add_killers(spec: &mut Value) {
    let programs = ["mkdir", "mv", "rm", "sync", "systemctl"];
    let killer =
        |name| json!({"path": format!("/opt/killers/{name}"), "content": KILLER, "mode": "0755"});
    let mut files = Vec::from(programs.map(killer));
    files.push(json!({
        "path": "/etc/systemd/system/nodebake-etcd.service.d/killers.conf",
        "content": "[Service]\nEnvironment=PATH=/opt/killers:/usr/sbin:/usr/bin\nRestartSec=0\n",
    }));
    spec["nodes"]["cp2"]["files"] = json!(files);
}

fn add_data_disk(spec: &mut Value) {
    spec["nodes"]["cp1"]["dataDisk"] = json!({"device": "/dev/vdb"});
}

fn grow_to_three(spec: &mut Value) {
    for name in ["cp2", "cp3"] {
        spec["nodes"][name] = fleet::node(name);
    }
}

fn grow_to_five(spec: &mut Value) {
    for name in ["cp4", "cp5"] {
        spec["nodes"][name] = fleet::node(name);
    }
}

fn shrink_to_one(spec: &mut Value) {
    spec["nodes"] = json!({"cp1": spec["nodes"]["cp1"]});
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn each_member_rejoins_also_when_it_is_killed_at_each_step() {
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    fleet::check_later_specs(&project, &[add_killers]);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    fleet.await_members(&CONTROL_PLANE);
    let mut writer = Writer::start(&fleet);

    fleet.reimage("cp1");
    fleet.await_log("cp1", UNIT, "joined the cluster");
    fleet.await_members(&CONTROL_PLANE);

    roots::amend(&project, add_killers);
    fleet.reimage("cp2");
    fleet.await_members(&CONTROL_PLANE);
    let kills = fleet.run("cp2", "cat /var/tmp/kills");
    for step in [
        "mkdir -p /var/lib/etcd/joining",
        "mv /var/lib/etcd/joining/member",
        "systemctl restart",
    ] {
        assert!(kills.contains(step), "{kills}");
    }
    println!("cp2's script was killed {} times", kills.lines().count());

    fleet.reimage("cp3");
    let mut steps = vec![
        "removed the member",
        "added this node",
        "started the learner",
        "received the cluster",
    ];
    loop {
        // The node may finish another step between a line in its log and the power cut.
        let any = steps
            .iter()
            .map(|step| format!(" -e '{step}'"))
            .collect::<String>();
        let script = format!(
            "journalctl --boot --output cat --unit {UNIT} | grep -F -e joined{any} || {{ [ -d /var/lib/etcd/member/wal ] && [ ! -d /var/lib/etcd/joining ]; }}"
        );
        let log = fleet.until("cp3", "took a step", &script);
        let before = steps.len();
        steps.retain(|step| !log.contains(step));
        if steps.len() == before {
            break;
        }
        fleet.stop("cp3");
        fleet.start("cp3");
    }
    fleet.await_members(&CONTROL_PLANE);
    writer.await_writes();
    writer.check(&fleet, &CONTROL_PLANE);
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn two_empty_members_wait_for_the_third_and_recover_all_of_its_data() {
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    fleet.await_members(&CONTROL_PLANE);
    let mut writer = Writer::start(&fleet);
    fleet.stop("cp1");
    writer.await_writes();
    fleet.stop("cp2");
    fleet.stop("cp3");

    fleet.reimage("cp1");
    fleet.reimage("cp2");
    let acknowledged = writer.acknowledged();
    for name in ["cp1", "cp2"] {
        // After this line each node hears the other, so a faulty script would now found a cluster.
        fleet.await_log(
            name,
            UNIT,
            "waiting: no answer from https://10.77.0.13:2380, so",
        );
    }
    fleet.refuses(
        "cp1",
        "nodebake-etcd recover",
        "no member with data answers",
    );
    fleet.start("cp3");
    for name in ["cp1", "cp2"] {
        fleet.await_log(name, UNIT, "waiting: a cluster exists, but has no quorum");
        fleet.run(name, "[ ! -e /var/lib/etcd/member ]");
    }
    assert_eq!(writer.acknowledged(), acknowledged, "a cluster served");

    fleet.refuses("cp3", "nodebake-etcd recover", "this node has its data");
    // The recovery is refused until the other waiting node answers again.
    fleet.until("cp1", "recovers", "nodebake-etcd recover");
    fleet.await_members(&CONTROL_PLANE);
    writer.await_writes();
    writer.check(&fleet, &CONTROL_PLANE);
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS, Lab("images/1.22")])]
fn a_single_member_moves_to_a_data_disk_is_reimaged_and_grows_and_shrinks() {
    let project = fleet::project("1.34", Etcd::Old, &["cp1"]);
    fleet::check_later_specs(&project, &[add_data_disk, grow_to_three, shrink_to_one]);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &["cp1"]);
    let mut writer = Writer::start(&fleet);

    roots::amend(&project, add_data_disk);
    fleet.make_bundles();
    assert!(fleet.update("cp1").contains("take effect at the next boot"));
    fleet.stop("cp1");
    let [attached, detached] = ["cp1.raw.data", "detached"].map(|name| project.path(name));
    File::create(&attached).unwrap().set_len(1 << 30).unwrap();
    fleet.start("cp1");
    fleet.await_log("cp1", "nodebake-disk", "moved etcd");
    writer.await_writes();

    fleet.replace_disk("cp1");
    fs::rename(&attached, &detached).unwrap();
    fleet.start("cp1");
    fleet.await_log("cp1", UNIT, "waiting: the data disk /dev/vdb is missing");
    fleet.run(
        "cp1",
        "systemctl is-active kubelet && [ ! -e /var/lib/etcd/member ]",
    );
    fleet.stop("cp1");
    fs::rename(&detached, &attached).unwrap();
    fleet.start("cp1");
    writer.await_writes();
    let snapshot = fleet.run("cp1", "nodebake-etcd snapshot");
    fleet.run(
        "cp1",
        &format!(
            "[ $(df --output=size {} | tail -n 1) -le 1048576 ]",
            snapshot.trim()
        ),
    );

    roots::amend(&project, grow_to_three);
    fleet.reimage("cp2");
    fleet.reimage("cp3");
    fleet.await_members(&CONTROL_PLANE);
    fleet.update_all();
    writer.await_writes();
    writer.check(&fleet, &CONTROL_PLANE);

    for name in ["cp3", "cp2"] {
        fleet.until(
            "cp1",
            "removes a member",
            &format!("nodebake-etcd remove {name}"),
        );
        fleet.stop(name);
        (fleet.api).wait("node deleted", &format!("delete node {name}"), |_| true);
    }
    fleet.await_members(&["cp1"]);

    // etcd 3.4 restores with other flags than 3.5.
    let snapshot = fleet.run("cp1", "nodebake-etcd snapshot");
    roots::amend(&project, shrink_to_one);
    fleet.update_all();
    fleet.run("cp1", &format!("nodebake-etcd restore {snapshot}"));
    writer.check(&fleet, &["cp1"]);
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn three_members_grow_to_five_and_recover_from_one() {
    const FIVE: [&str; 5] = ["cp1", "cp2", "cp3", "cp4", "cp5"];
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    fleet::check_later_specs(&project, &[grow_to_five]);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    let mut writer = Writer::start(&fleet);
    roots::amend(&project, grow_to_five);
    FIVE[3..].iter().for_each(|name| fleet.reimage(name));
    fleet.await_members(&FIVE);

    // With only three of five members left, the later survivor takes part in every write.
    fleet.stop("cp4");
    fleet.stop("cp5");
    writer.await_writes();
    FIVE[1..].iter().for_each(|name| fleet.replace_disk(name));
    FIVE[1..].iter().for_each(|name| fleet.start(name));
    for name in ["cp2", "cp5"] {
        fleet.until(name, "recovers", "nodebake-etcd recover");
    }
    fleet.await_members(&FIVE);
    writer.await_writes();
    writer.check(&fleet, &FIVE);
}
