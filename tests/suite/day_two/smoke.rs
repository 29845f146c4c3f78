//! This test updates one member and replaces another. It is short enough for `.ci/run`.

use serde_json::{Value, json};

use super::clients::Writer;
use super::fleet::{self, CONTROL_PLANE, Etcd, Fleet};
use crate::boot::roots;
use crate::boot::site::TestNetwork;

/// A node applies these settings only by restarting its kubelet, its API server and its etcd
/// member.
fn change_settings(spec: &mut Value) {
    let defaults = &mut spec["defaults"];
    defaults["kubelet"]["config"]["maxPods"] = json!(77);
    defaults["apiServer"]["extraArgs"]["event-ttl"] = json!("2h");
    defaults["etcd"]["extraArgs"]["snapshot-count"] = json!("7777");
}

/// Asks the running programs, as a changed file does not show that its program restarted.
#[track_caller]
fn assert_settings(fleet: &Fleet, name: &str, are_changed: bool) {
    let expected = if are_changed { "77" } else { "110" };
    let capacity = format!("get node {name} --output=jsonpath={{.status.capacity.pods}}");
    let milestone = format!("{name} takes {expected} pods");
    fleet
        .api
        .wait(&milestone, &capacity, |pods| pods == expected);
    for (program, flag) in [
        ("kube-apiserver", "--event-ttl=2h"),
        ("etcd", "--snapshot-count=7777"),
    ] {
        let running = fleet.run(name, &format!("pgrep --list-full --exact {program}"));
        assert_eq!(running.contains(flag), are_changed, "{name}: {running}");
    }
}

#[test(tier = Smoke, needs = [Fleet::NEEDS])]
fn one_member_is_updated_and_another_is_replaced_and_no_write_is_lost() {
    let project = fleet::project("1.34", Etcd::Current, &CONTROL_PLANE);
    fleet::check_later_specs(&project, &[change_settings]);
    let site = TestNetwork::create();
    let mut fleet = Fleet::found(&site, &project, &CONTROL_PLANE);
    fleet.await_members(&CONTROL_PLANE);
    let mut writer = Writer::start(&fleet);

    roots::amend(&project, change_settings);
    fleet.make_bundles();
    fleet.update("cp1");
    assert_settings(&fleet, "cp1", true);
    assert_settings(&fleet, "cp2", false);
    writer.await_writes();

    fleet.reimage("cp2");
    fleet.await_log("cp2", "nodebake-etcd", "joined the cluster");
    fleet.await_members(&CONTROL_PLANE);
    assert_settings(&fleet, "cp2", true);
    assert_settings(&fleet, "cp3", false);

    // The API server checks each kubelet's certificate, so this shows that each has a valid one.
    for name in CONTROL_PLANE {
        let health = format!("get --raw=/api/v1/nodes/{name}/proxy/healthz");
        let milestone = format!("{name}'s kubelet answers");
        fleet.api.wait(&milestone, &health, |text| text == "ok");
    }
    writer.await_writes();
    writer.check(&fleet, &CONTROL_PLANE);
}
