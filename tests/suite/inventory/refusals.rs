//! A wrong inventory is refused at its own file and line, without showing a secret.

use super::{VERSION, assert_says, project};

const START: &str = "[kube_control_plane]\ncp1 ip=10.0.0.1\n[kube_node]\n";

#[track_caller]
fn assert_refused(name: &str, inventory: &str, vars: &str, parts: &[&str]) {
    let project = project(&[(name, inventory), ("group_vars/all.yml", vars)]);
    let said = project.refused(&["plan", "--node", "cp1", "-i", name, VERSION[0], VERSION[1]]);
    assert_says(&said, parts);
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
fn mistakes_in_an_ini_file() {
    #[rustfmt::skip]
    let table: &[(&str, &[&str])] = &[
        ("w1 ip=10.0.0.1", &["hosts:", "10.0.0.1", "cp1"]),
        ("W_1 ip=10.0.0.2", &["hosts:4", "not a DNS name"]),
        ("w1 ip=10.0.0", &["hosts:4: ip:", "not an IP address"]),
        ("w1 kube_override_hostname=cp1", &["hosts:4", "node name `cp1`", "hosts:2"]),
        ("w[1:9]\n[all:vars]\nkube_pods_subnet=10.1.0.0/22", &["hosts:6", "podSubnet"]),
        ("w1 kube_pods_subnet=10.1.0.0/16", &["hosts:4: kube_pods_subnet", "`w1` (hosts:4) differs from `cp1` (not set)"]),
        ("w1 cluster_name=a\n[all:vars]\ncluster_name=b", &["hosts:4: cluster_name", "`cp1` (hosts:6)"]),
        ("w1\n[kube_control_plane:vars]\nkube_version=1.34.3", &["hosts:6: kube_version", "not for `w1`"]),
        ("w1\n[etcd]\ncp1\nw1", &["hosts:5", "differ in w1"]),
        ("w1 password='hunter2", &["hosts:4", "quote is not closed"]),
        ("w1 password hunter2", &["hosts:4", "word 2 is not NAME=VALUE"]),
        ("password=hunter2", &["hosts:4", "found a variable"]),
        ("[all:vars]\nhunter2", &["hosts:5", "NAME=VALUE"]),
        ("[kube_nodes:vars]", &["hosts:4", "did you mean `kube_node`"]),
        ("[g:children]\nmissing", &["hosts:5", "no group `missing`"]),
        ("[g:child]", &["hosts:4", "not a section"]),
        ("[ g ]", &["hosts:4", "not a section"]),
        ("[g", &["hosts:4", "not a section"]),
        ("[b:children]\nc\n[c:children]\nb\na\n[a]", &["is its own descendant"]),
        ("w[3:1]", &["hosts:4", "range is not valid"]),
        ("w[01:100]", &["hosts:4", "range is not valid"]),
        ("w[1:5:0]", &["hosts:4", "range is not valid"]),
        ("w[1-5]", &["hosts:4", "range is not valid"]),
    ];
    for (rest, parts) in table {
        assert_refused("hosts", &format!("{START}{rest}\n"), "", parts);
    }
}

#[test]
fn files_that_are_no_static_inventory() {
    #[rustfmt::skip]
    let table = [
        ("hosts", "", "no host is in the group"),
        ("hosts", "[web]\nw1\n", "no host is in the group"),
        ("hosts", "#!/bin/sh\necho '{}'\n", "does not run inventory scripts"),
        ("hosts", "$ANSIBLE_VAULT;1.1;AES256\n3031\n", "ansible-vault view"),
        ("aws.yml", "plugin: aws_ec2\n", "aws.yml:1: nodebake does not read dynamic inventories"),
        ("hosts.yml", "kube_node:\n  hosts:\n    - w1\n", "hosts.yml:2: expected a map of hosts"),
        ("hosts.yml", "kube_node:\n  hosts:\n    w1\n    w2\n", "hosts.yml:2: expected a map of hosts"),
        ("hosts.yml", "kube_node:\n  host:\n    w1:\n", "did you mean `hosts`"),
        ("hosts.yml", "kube_node:\n  hosts:\n    w1:\n    w1:\n", "hosts.yml:4"),
    ];
    for (name, text, part) in table {
        assert_refused(name, text, "", &[part]);
    }
}

#[test]
fn a_needed_value_that_cannot_be_had() {
    #[rustfmt::skip]
    let table: &[(&str, &[&str])] = &[
        ("bin_dir: '{{ ansible_env.HOME }}/bin'", &["all.yml:1: bin_dir", "`ansible_env` is not in the inventory"]),
        ("a: hunter2\nb: '{{ a | hash }}'\nbin_dir: '{{ b | default(1) }}'", &["all.yml:2: b", "hash", "needed by `bin_dir`"]),
        ("bin_dir: \"{{ lookup('env', 'HOME') }}\"", &["all.yml:1: bin_dir", "lookup"]),
        ("bin_dir: '{{ ['", &["all.yml:1: bin_dir", "cannot evaluate"]),
        ("bin_dir: '{{ a }}'\na: '{{ bin_dir }}'", &["refers to itself"]),
        ("bin_dir: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  3031", &["all.yml:1: bin_dir", "encrypted"]),
        ("kubelet_max_pods: many", &["all.yml:1: kubelet_max_pods", "whole number"]),
        ("kubelet_config_extra_args: {maxPods: many}", &["all.yml:1", "whole number"]),
        ("a:\u{a0}b\nc: d", &["line 1 has a no-break space"]),
        ("kube_feature_gates: [A]", &["all.yml:1: kube_feature_gates", "Name=true"]),
        ("kubelet_custom_flags: [hunter2]", &["all.yml:1: kubelet_custom_flags", "--name=value"]),
        ("\nkube_proxy_mode: userspace", &["all.yml:2", "userspace"]),
    ];
    for (vars, parts) in table {
        assert_refused("hosts", START, vars, parts);
    }
}

#[test]
fn each_limit_is_a_refusal() {
    let lines =
        |count: usize, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    for (rest, limit) in [
        ("w[0:99999999999999]".into(), "limit of 10000"),
        ("w[0:999]x[0:999]y[0:999]".into(), "limit of 10000"),
        ("w[1:6000]\nx[1:6000]".into(), "limit of 10000"),
        (
            "[g:children]\n".to_owned() + &"kube_node\n".repeat(20_001),
            "limit of 20000",
        ),
        ("w[1:9000]\n".repeat(60), "limit of 500000"),
        (lines(2001, &|n| format!("[g{n}]\n")), "limit of 2000"),
        (
            lines(40, &|n| format!("[g{n}:children]\ng{}\n", n + 1)) + "[g40]",
            "limit of 32",
        ),
    ] {
        assert_refused("hosts", &format!("{START}{rest}\n"), "", &[limit]);
    }
    let doubling = lines(14, &|n| {
        format!("v{n}: '{}'\n", format!("{{{{ v{} }}}}", n + 1).repeat(9))
    });
    for vars in [
        format!("{doubling}v14: x\nbin_dir: '{{{{ v0 }}}}'"),
        "bin_dir: '{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}'"
            .into(),
        "bin_dir: \"{{ 'x' * 99999999 }}\"".into(),
        "bin_dir: '{{ [[[1] * 999] * 999] * 999 }}'".into(),
        format!("bin_dir: '{{{{ 1{} }}}}'", "+1".repeat(9999)),
    ] {
        assert_refused("hosts", START, &vars, &["all.yml:", "limit"]);
    }
}
