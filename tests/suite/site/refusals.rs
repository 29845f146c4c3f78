//! nodebake refuses bad input in the site's settings.

use super::{KEY, new_ca};
use crate::bake::sh;
use crate::cli::assert_has;
use crate::silent::{RENDER, assert_refused, assert_warned, project};

const NEW: &str = "v1.34.3";

#[test]
#[rustfmt::skip]
fn each_mistake_is_refused_at_its_place() {
    let cut_short = format!("defaults: {{users: {{ops: {{sshKeys: '{}'}}}}}}", &KEY[..60]);
    let network = |more: &str| format!("  w2: {{address: 10.77.0.22, network: {{interface: eth0, addresses: 10.77.0.22/24, {more}}}}}");
    assert_refused(&[
        (NEW, &cut_short, "6: defaults.users.ops.sshKeys: this is not a complete public key"),
        (NEW, "defaults: {users: {ops: {sshKeys: [~/.ssh/id_ed25519.pub]}}}", "not a complete public key"),
        (NEW, "defaults: {users: {'a b': {}}}", "the name of a user"),
        (NEW, "defaults: {users: {kube: {}}}", "nodebake's own account"),
        (NEW, "defaults: {users: {ops: {sshPassword: true}}}", "set passwordHash too"),
        (NEW, "defaults: {users: {a: {uid: 2000}, b: {uid: 2000}}}", "another user has this uid"),
        (NEW, "defaults: {proxy: {noProxy: [a]}}", "names no proxy"),
        (NEW, "defaults: {proxy: {https: 'proxy.example.org:3128'}}", "not a proxy's URL"),
        (NEW, "defaults: {initSystem: sysvinit, proxy: {https: 'http://p:1'}}", "which needs systemd"),
        (NEW, "defaults: {trustedCas: nodebake.yaml}", "holds no certificate"),
        (NEW, "defaults: {trustedCas: absent.pem}", "cannot read it"),
        (NEW, "defaults: {ntp: {servers: ['a.example.org iburst']}}", "a DNS name"),
        (NEW, "defaults: {kernelArgs: ['quiet splash']}", "give each its own item"),
        (NEW, "defaults: {kernelArgs: ['a=$(b)']}", "one kernel argument"),
        (NEW, "defaults: {disks: [{device: /dev/vdc, mount: /var}]}", "uses this folder before"),
        (NEW, "defaults: {disks: [{device: /dev/vdc, mount: /var/lib/etcd}]}", "use dataDisk"),
        (NEW, "defaults: {disks: [{device: /dev/vdc, mount: /a}, {device: /dev/vdc, mount: /b}]}", "named twice"),
        (NEW, &network("vlan: 4095"), "from 1 to 4094"),
        (NEW, &network("mtu: 100"), "too small"),
        (NEW, &network("bond: {interfaces: [eth0]}"), "part of a bond"),
        (NEW, &network("others: [{interface: eth0, addresses: 10.1.0.2/24}]"), "network.others[0].interface: this interface or VLAN is described twice"),
        (NEW, &network("routes: [{to: 'fd00::/8', via: 10.77.0.1}]"), "of the same IP family"),
        (NEW, &network("vlan: 7, manager: ifupdown"), "set `manager` to networkd"),
        (NEW, "cluster: {vip: {address: 10.77.0.21}}", "6: cluster.vip.address: 10.77.0.21 is the address of the node w1"),
        (NEW, "cluster: {vip: {address: 10.233.0.9}}", "lies in the cluster's subnet"),
        (NEW, "cluster: {vip: {address: 'fd00::1'}}", "no address of this IP family"),
        (NEW, "  w2: {groups: [storag]}\ngroups: {storage: {}}", "6: groups: there is no group `storag`; add it under `groups`; did you mean `storage`?"),
        (NEW, "  w2: {groups: [a, b]}\ngroups:\n  a: {labels: {disk: ssd}}\n  b: {labels: {disk: hdd}}", "9: groups.b.labels.disk: the group `a` has another value for this, at nodebake.yaml:8"),
        (NEW, "  w2: {groups: [a, b]}\ngroups: {a: {files: [{path: /a, content: a}]}, b: {files: [{path: /a, content: b}]}}", "groups.b.files"),
        (NEW, "groups: {a: {lables: {}}}", "groups.a"),
        (NEW, "groups: {a: {groups: [a]}}", "cannot be in another"),
        (NEW, "  pool: {labels: {node-role.kubernetes.io/edge: ''}}", "a static node with an address"),
        ("v1.22.4", "cluster: {podSecurity: {}}", "6: cluster.podSecurity: this needs Kubernetes >=1.23.0"),
        (NEW, "cluster: {podSecurity: {enforce: strict}}", "restricted"),
        (NEW, "cluster: {admission: {EventRateLimit: {}}}", "has no `limits`"),
        (NEW, "cluster: {admission: {AlwaysPullImage: {}}}", "did you mean `AlwaysPullImages`?"),
        (NEW, "cluster: {podSecurity: {}}\ndefaults: {apiServer: {extraArgs: {enable-admission-plugins: EventRateLimit}}}", "has no `limits`"),
        (NEW, "cluster: {audit: {policy: nodebake.yaml}}", "is not an audit policy"),
        (NEW, "cluster: {audit: {rules: [{level: All}]}}", "each with a `level`"),
        (NEW, "cluster: {audit: {}}\ndefaults: {apiServer: {extraArgs: {audit-policy-file: /a}}}", "cluster.audit also configures this"),
        (NEW, "cluster: {oidc: {issuer: 'http://id.example.org', clientId: a}}", "an https:// URL"),
        (NEW, "cluster: {encryption: {}}\ndefaults: {apiServer: {extraArgs: {encryption-provider-config: /a}}}", "replaces nodebake's encryption"),
        ("v1.34.3, bootstrap: kubeadm", "cluster: {encryption: {}}", "an image holds no secret"),
        ("v1.21.1, bootstrap: kubeadm", "cluster: {audit: {}}", "with kubeadm this needs Kubernetes"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_may_not_work_is_warned_of() {
    assert_warned(&[
        (NEW, "cluster: {audit: {rules: [{level: RequestResponse}]}}", "the content of Secrets"),
        (NEW, "cluster: {oidc: {issuer: 'https://id.example.org', clientId: a}}\ndefaults: {proxy: {https: 'http://a:b@p:1'}}", "the API server does not use the proxy"),
    ]);
}

#[test(needs = [Tool("openssl")])]
fn a_secret_in_the_wrong_place_is_not_shown() {
    let project = project(NEW, "");
    new_ca(&project, "ca");
    sh(&project, "mv ca.key only.key");
    let key = project.read("only.key");
    for (settings, secret, words) in [
        (
            serde_json::json!({"users": {"ops": {"sshKeys": [key]}}}),
            key.lines().nth(1).unwrap(),
            "this is a private key",
        ),
        (
            serde_json::json!({"users": {"ops": {"passwordHash": "hunter2"}}}),
            "hunter2",
            "not a password hash",
        ),
        (
            serde_json::json!({"proxy": {"http": "http://me:hunter2#@p"}}),
            "hunter2",
            "not a proxy's URL",
        ),
        (
            serde_json::json!({"trustedCas": "only.key"}),
            key.lines().nth(1).unwrap(),
            "holds no certificate",
        ),
    ] {
        let spec = self::project(NEW, &format!("defaults: {settings}"));
        project.write("nodebake.yaml", spec.read("nodebake.yaml"));
        let said = project.refused(&RENDER);
        assert_has(&said, &["nodebake.yaml:6: defaults.", words]);
        assert!(!said.contains(secret), "{said}");
    }
}
