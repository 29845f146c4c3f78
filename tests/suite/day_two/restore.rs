//! This test takes etcd snapshots, and restores them in both ways.

use std::fs;

use serde_json::json;

use super::clients::Writer;
use super::fleet::{self, CONTROL_PLANE, Etcd, Fleet};
use crate::boot::roots;
use crate::boot::site::TestNetwork;

const NEWEST: &str = "ls /var/lib/etcd/snapshots/scheduled-*.db | tail -n 1";

/// Waits for a snapshot of `cp2` that begins after this call, and returns its bytes.
fn next_scheduled_snapshot(fleet: &Fleet) -> Vec<u8> {
    let now = fleet.run("cp2", "date -u +%Y%m%dT%H%M%SZ");
    let later = format!("{NEWEST} | awk -F - '$2 > \"{}z\"' | grep .", now.trim());
    let snapshot = fleet.until("cp2", "has a later snapshot", &later);
    let modes = "stat -c %a /var/lib/etcd/snapshots/*.db | tr '\\n' ' ' | grep -x '600 600 '";
    fleet.until("cp2", "keeps two private snapshots", modes);
    fs::read(fleet.node("cp2").path(snapshot.trim())).unwrap()
}

/// Gives every member an empty disk, and restores the snapshot on `cp1`. The others stay off.
fn destroy_and_restore(fleet: &mut Fleet, saved: &[u8]) {
    CONTROL_PLANE
        .iter()
        .for_each(|name| fleet.replace_disk(name));
    fleet.start("cp1");
    fleet.await_log("cp1", "nodebake-etcd", "waiting: no answer");
    let place = |name, bytes| fs::write(fleet.node("cp1").path(name), bytes).unwrap();
    place("/root/saved.db", saved);
    place("/root/cut.db", &saved[..saved.len() / 2]);
    fleet.refuses(
        "cp1",
        "nodebake-etcd restore /root/cut.db --force",
        "not a complete etcd snapshot",
    );
    fleet.refuses(
        "cp1",
        "nodebake-etcd restore /root/saved.db",
        "no answer from",
    );
    fleet.run("cp1", "nodebake-etcd restore /root/saved.db --force");
}

/// Takes a snapshot, deletes every ConfigMap, and restores the snapshot on the running cluster.
fn undo_a_mistake(fleet: &Fleet) {
    fleet.run("cp3", "nodebake-etcd snapshot /root/good.db");
    (fleet.api).wait("a mistake", "delete configmaps --all --wait=false", |_| {
        true
    });
    fleet.refuses(
        "cp3",
        "nodebake-etcd restore /root/good.db",
        "another member has data",
    );
    for name in ["cp1", "cp2"] {
        fleet.run(name, "nodebake-etcd await-restore");
        fleet.await_log(name, "nodebake-etcd", "is waiting for a restored cluster");
    }
    // The restore is refused until both of the other members answer again.
    fleet.until("cp3", "restores", "nodebake-etcd restore /root/good.db");
}

#[test(tier = DayTwo, needs = [Fleet::NEEDS])]
fn a_destroyed_cluster_and_a_running_one_go_back_to_a_snapshot() {
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    roots::amend(&project, |spec| {
        spec["cluster"]["etcd"]["snapshots"] = json!({"every": "10s", "keep": 2})
    });
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    let mut before = Writer::start(&fleet);
    let first = fleet.until("cp2", "has a snapshot", &format!("{NEWEST} | grep ."));
    fleet.until(
        "cp2",
        "has pruned it",
        &format!("[ ! -e {} ]", first.trim()),
    );
    // A snapshot holds only what was written before it began.
    before.stop();
    let saved = next_scheduled_snapshot(&fleet);

    destroy_and_restore(&mut fleet, &saved);
    let mut after = Writer::start(&fleet);
    fleet.start("cp2");
    fleet.start("cp3");
    fleet.await_members(&CONTROL_PLANE);
    before.check(&fleet, &CONTROL_PLANE);

    after.stop();
    undo_a_mistake(&fleet);
    fleet.await_members(&CONTROL_PLANE);
    before.check(&fleet, &CONTROL_PLANE);
    after.check(&fleet, &CONTROL_PLANE);
}
