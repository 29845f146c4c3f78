//! These tests check the site's settings on Windows, under real PowerShell.

use serde_json::{Value, json};

use super::powershell::{self, run};
use super::site;
use crate::cli::assert_has;
use crate::site::{KEY, new_ca};
use crate::support::Project;

const SSHD_CONFIG: &str =
    "#PasswordAuthentication yes\r\nMatch Group administrators\r\n  AuthorizedKeysFile theirs\r\n";

/// The node has its own certificates, and neither the node nor the state has a bootstrap token.
fn assert_joins_by_certificate(project: &Project, state: &Value) {
    assert!(
        !state["machine"]["services"]
            .to_string()
            .contains("bootstrap-kubeconfig")
    );
    assert_has(
        &project.read("out/etc/kubernetes/kubelet.conf"),
        &["C:/etc/kubernetes/pki/node-win.key"],
    );
    assert_has(
        &project.read("out/var/lib/kubelet/config.yaml"),
        &["tlsCertFile: C:/etc/kubernetes/pki/kubelet-server.crt"],
    );
    let subject = "cd out/etc/kubernetes/pki; openssl verify -CAfile ca.crt node-win.crt kube-proxy.crt; openssl x509 -noout -subject -in node-win.crt";
    assert_has(
        &crate::bake::sh(project, subject),
        &["system:nodes", "system:node:win"],
    );
    assert!(
        !project
            .read(".nodebake/state.json")
            .contains("\"token\": {")
    );
}

#[test(needs = [powershell::NEEDS])]
fn first_boot_carries_them_out_and_the_node_joins_by_its_certificate() {
    let node = json!({
        "address": "10.77.0.41",
        "join": "certificate",
        "network": {
            "interface": "52:54:00:ab:cd:ef", "mtu": 1400, "addresses": "10.77.0.41/24", "gateway": "10.77.0.1",
            "nameservers": ["10.77.0.2"], "routes": [{"to": "10.9.0.0/16", "via": "10.77.0.3", "metric": 5}],
        },
        "users": {"Ops": {"sshKeys": KEY, "sudo": true, "groups": ["on-call"]}},
        "proxy": {"https": "http://proxy.example.org:3128"},
        "trustedCas": "ca.pem",
        "ntp": {"servers": ["a.example.org", "b.example.org"]},
    });
    let project = site::cluster("v1.34.3", "static", json!({"win": node}));
    new_ca(&project, "ca");
    project.ok(&["render", "-o", "out"]);
    project.write("out/ProgramData/ssh/sshd_config", SSHD_CONFIG);
    let script = r"$env:ProgramData = 'C:\ProgramData'; & C:\nodebake\apply.ps1; Remove-Item C:\nodebake\first-boot.done; & C:\nodebake\apply.ps1; Write-State";
    let state = run(&project, script).remove(0);
    assert_has(
        &state["calls"].to_string(),
        &[
            "-Dhcp Disabled -NlMtuBytes 1400",
            "-IPAddress 10.77.0.41 -PrefixLength 24",
            "-DestinationPrefix 0.0.0.0/0 -NextHop 10.77.0.1",
            "10.9.0.0/16 -NextHop 10.77.0.3 -RouteMetric 5",
            "-InterfaceIndex 7 -ServerAddresses 10.77.0.2",
            "Rename-Computer -NewName win",
            "Import-Certificate",
            "/manualpeerlist:a.example.org,0x8 b.example.org,0x8",
            "-Group S-1-5-32-544 -Member Ops",
            "New-LocalGroup -Name on-call",
        ],
    );
    assert_eq!(
        project.read("out/ProgramData/ssh/sshd_config").replace('\r', ""),
        "# BEGIN nodebake\nPasswordAuthentication no\n# END nodebake\n#PasswordAuthentication yes\n# BEGIN nodebake\nMatch User ops
    AuthorizedKeysFile C:/nodebake/ssh-keys/Ops.keys\n# END nodebake\nMatch Group administrators\n  AuthorizedKeysFile theirs\n"
    );
    let registry = &state["machine"]["registry"];
    let variables =
        registry[r"HKLM:\SYSTEM\CurrentControlSet\Services\containerd"]["Environment"].to_string();
    assert_has(
        &variables,
        &[
            "MultiString HTTPS_PROXY=http://proxy.example.org:3128 NO_PROXY=",
            "api.example.org",
        ],
    );
    assert_eq!(
        registry[r"HKLM:\SOFTWARE\Policies\Microsoft\Windows\WindowsUpdate\AU"]["NoAutoUpdate"],
        "DWord 1"
    );

    assert_joins_by_certificate(&project, &state);
}

#[test]
fn what_has_no_meaning_there_is_refused() {
    for (settings, key) in [
        (json!({"kernelArgs": ["a"]}), "kernelArgs"),
        (
            json!({"disks": [{"device": "/dev/vdb", "mount": "/a"}]}),
            "disks",
        ),
        (
            json!({"users": {"ops": {"shell": "/bin/sh"}}}),
            "users.ops.shell",
        ),
        (json!({"proxy": {"http": "http://a:b@c"}}), "proxy"),
        (
            json!({"address": "10.77.0.41", "network": {"interface": "a", "vlan": 7, "addresses": "10.77.0.41/24"}}),
            "network",
        ),
    ] {
        let said = site::node("v1.34.3", "static", settings).refused(&["plan"]);
        assert_has(&said, &[&format!("{key}: this is for Linux nodes only")]);
    }
}
