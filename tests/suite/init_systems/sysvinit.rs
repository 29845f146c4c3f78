//! These tests run the Debian init script with Debian's own start-stop-daemon and LSB functions.

use std::process::Command;

use serde_json::{Value, json};

use super::guest::Guest;
use crate::support::Run;

const AWKWARD: &str = r#"lab://it's "$HOME" `id` \n %n; # *"#;

/// The kubelet is swapped for a program that only waits, as a real one would need a runtime.
fn guest(mut node: Value) -> Guest {
    node["initSystem"] = json!("sysvinit");
    let guest = Guest::new(node);
    let source = "fn main() { loop { std::thread::park() } }";
    Command::new("rustc")
        .arg(guest.0.write("wait.rs", source))
        .arg("-o")
        .arg(guest.0.path("root/usr/local/bin/kubelet"))
        .succeeds();
    guest
}

#[test(needs = [Guest::NEEDS])]
fn the_debian_script_starts_reports_and_stops() {
    let extra = json!({"extraArgs": {"provider-id": AWKWARD}});
    let guest = guest(json!({"address": "10.77.0.21", "kubelet": extra}));
    let report = guest.succeeds(
        r#"try() {
            code=0
            /etc/rc2.d/S95kubelet "$1" >/dev/null 2>&1 || code=$?
            echo "$1: exit $code, $(pgrep --count --exact --runstates R,S,D kubelet) running"
        }
        try status
        try start
        try status
        first=$(cat /run/kubelet.pid)
        tr '\0' '\n' <"/proc/$first/cmdline" >/arguments
        try start
        [ "$(cat /run/kubelet.pid)" = "$first" ]
        try restart
        [ "$(cat /run/kubelet.pid)" != "$first" ]
        try stop
        try status
        try stop
        try dance"#,
    );
    let expected = [
        "status: exit 3, 0 running",
        "start: exit 0, 1 running",
        "status: exit 0, 1 running",
        "start: exit 0, 1 running",
        "restart: exit 0, 1 running",
        "stop: exit 0, 0 running",
        "status: exit 3, 0 running",
        "stop: exit 0, 0 running",
        "dance: exit 2, 0 running",
    ];
    assert_eq!(report.lines().collect::<Vec<_>>(), expected);

    let arguments = guest.0.read("root/arguments");
    for expected in [
        &*format!("--provider-id={AWKWARD}"),
        "--hostname-override=n",
        "--node-ip=10.77.0.21",
        "--config=/etc/kubernetes/kubelet-config.yaml",
    ] {
        assert!(
            arguments.lines().any(|line| line == expected),
            "{arguments}"
        );
    }
}

#[test(needs = [Guest::NEEDS])]
fn a_clone_takes_a_name_and_its_address_at_start() {
    let guest = guest(json!({}));
    let found = guest.succeeds(
        r#"hostname localhost
        echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        ip link add eth0 up type veth peer name switch
        ip link set switch up
        ip address add 10.77.0.31/24 dev eth0
        /etc/init.d/kubelet start >/dev/null
        hostname
        tr '\0' '\n' <"/proc/$(cat /run/kubelet.pid)/cmdline" | grep -e --node-ip -e --hostname
        hostname from-dhcp
        /etc/init.d/kubelet restart >/dev/null
        hostname"#,
    );
    assert_eq!(found, "n-01234567\n--node-ip=10.77.0.31\nfrom-dhcp\n");
}

#[test(needs = [Guest::NEEDS])]
fn images_and_first_boot_work_come_before_the_kubelet() {
    let node = json!({"roles": ["control-plane"], "address": "10.77.0.12"});
    let guest = guest(node);
    for name in ["modprobe", "sysctl", "nodebake-images", "nodebake-apply"] {
        let recorder = format!("#!/bin/sh\necho {name} \"$@\" >>/calls\n");
        guest.install(&format!("/usr/local/bin/{name}"), recorder);
    }
    let order = guest.succeeds(
        r#"cd /etc/rc2.d
        echo S9*
        ./S94nodebake-prepare start
        timeout 60 sh -c 'until grep -q nodebake-apply /calls; do sleep 0.1; done'"#,
    );
    assert_eq!(order, "S94nodebake-prepare S95kubelet\n");
    let expected = [
        "modprobe -a overlay br_netfilter nf_conntrack",
        "sysctl -q -e -p /etc/sysctl.d/zz-nodebake.conf",
        "nodebake-images",
        "nodebake-apply",
    ];
    let calls = guest.0.read("root/calls");
    assert_eq!(calls.lines().collect::<Vec<_>>(), expected);
}
