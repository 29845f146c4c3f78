//! The real Ansible judges hosts, groups, precedence, types and templates.
//!
//! Each inventory puts the values under test into `kubelet_config_extra_args`, which the spec shows
//! unchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::{Files, VERSION, project, spec};
use crate::support::{Project, Run};

const PROBE: &str = r#"
kubelet_config_extra_args:
  probe: ["{{ group_names }}", "{{ a | default('-') }}", "{{ b | default('-') }}", "{{ c | default('-') }}"]
"#;

/// The first file of each entry is the inventory.
#[rustfmt::skip]
const INVENTORIES: &[Files] = &[
    // Host names have ranges and ports.
    &[("hosts", "[kube_node]\nw[1:3]\nx[08:11].example.org:2222 a=1\n[a:c]y[0:4:2]z\nz[:1]\n10.0.0.[7:8]\nv[a:e:2]:22\n")],
    // Hosts come before any section, sections repeat, and a host has variables in several places.
    &[("hosts.ini", "; note\nw1 a=top b=top\nlone\n[kube_node] # note\nw1 b=node\n\n[other]\nw1 c=other\nw2 a=1\n[kube_node]\n  w2 a=2\n")],
    // Host lines have quotes and Python's literals.
    &[("hosts", r#"[kube_node]
w1 a="two words" b='"5"' c=5 # note
w2 a=True b=true c=1.5
w3 a="[1, 'x', {'k': False}]" b=[x,y] c=x=y
w4 a=007 b=-3 c=one#two
w5 a="x\"y\z" b=x\ y c="it's"
w6 a=10.0.0.1 b=1e3 c="'a#b'"
"#)],
    // Quotes and literals also appear under :vars, where a line is not split into words.
    &[("hosts", "[kube_node]\nw1\n[g]\nw1\n[kube_node:vars]\na = two words # kept\nb=\"quoted\" # dropped\n[g:vars]\nc={'k': [1, 2,], \"l\": 'm'}\n")],
    // A child beats its parent, and groups may be declared late.
    &[("hosts", "[all:vars]\na=all\nb=all\nc=all\n[kube_node:vars]\na=node\nb=node\n[kube_node:children]\nmid # note\n[mid:children]\nleaf\n[leaf:vars]\na=leaf\n[leaf]\nw1\n[mid]\nw2\n")],
    // Among equals, priority and then the name decide. Depth is the longest path.
    &[("hosts", "[kube_node]\nw[1:3]\n[p]\nw[1:3]\n[q]\nw[1:3]\n[o]\nw2\n[deep]\nw3\n[x:children]\ndeep\ny\n[y:children]\ndeep\n[z]\nw3\n[x:children]\nz\n\
        [q:vars]\na=q\n[p:vars]\na=p\n[o:vars]\na=o\nansible_group_priority=5\n[deep:vars]\nb=deep\n[z:vars]\nb=z\n")],
    // group_vars/all beats a group's inline variables, but not a host's.
    &[
        ("hosts", "[kube_node]\nw1 c=inline\nw2 c=inline\n[kube_node:vars]\na=inline\nb=inline\n"),
        ("group_vars/all/b.yml", "a: all\nb: all\nc: all\n"),
        ("group_vars/kube_node.yaml", "b: node\nc: node\n"),
        ("host_vars/w2", "c: file\n"),
    ],
    // Only some files of a folder are read, in a fixed order. Maps replace each other.
    &[
        ("hosts", "[kube_node]\nw1\nw2.example.org\n"),
        ("group_vars/kube_node/10.yml", "a: {x: 1}\nb: first\nc: first\n"),
        ("group_vars/kube_node/9.json", "{\"a\": {\"y\": 2}}"),
        ("group_vars/kube_node/sub/deeper", "b: deeper\n"),
        ("group_vars/kube_node/sub.d/skipped.yml", "c: dotted\n"),
        ("group_vars/kube_node/z.txt", "c: text\n"),
        ("group_vars/kube_node/z~", "c: backup\n"),
        ("group_vars/kube_node/.z.yml", "a: hidden\nc: hidden\n"),
        ("group_vars/kube_node/empty.yml", "---\n# nothing\n"),
        ("group_vars/kube_node.yml", "c: shadowed\n"),
        ("host_vars/w2.example.org/main.yml", "b: [yes, off, 3, '4']\n"),
    ],
    // This YAML has nesting, ranges, anchors, and a host whose later entry wins.
    &[("hosts.yml", "
all:
  vars: {a: all}
  hosts:
    w1: &shared {b: top, c: top}
  children:
    zone:
      hosts:
        w2: {<<: *shared, c: zone}
    k8s_cluster:
      vars: {a: cluster}
      children:
        kube_node:
          hosts:
            w[1:3]:
            w2: {c: node}
        solo:
          hosts: w3
          vars: {a: solo}
        empty:
")],
    // This YAML file has no extension, and its groups are at the top level.
    &[("inventory", "# note\nkube_node:\n  children:\n    g:\ng:\n  hosts:\n    w1:\n    w2:2222:\n  vars:\n    a: [1, {b: c}]\n")],
    &[("hosts.json", "{\n\"kube_node\": {\"hosts\": {\"w1\": {\"a\": 1}, \"w2\": null},\n\"vars\": {\"a\": 2}}}")],
    // The groups have kubespray's old names.
    &[
        ("hosts", "[kube-master]\nm1 ip=10.0.0.1\n[kube-node]\nm1\nw1\n[etcd]\nm1\n[k8s-cluster:children]\nkube-master\nkube-node\n[kube-master:vars]\nb=master\n"),
        ("group_vars/k8s-cluster.yml", "a: old\n"),
    ],
    // The inventory is a folder of files.
    &[("site/10-hosts", "[g]\nw1 a=first\n"), ("site/20-roles.yml", "kube_node:\n  children: {g: }\n  hosts: {w1: {a: second}}\n"), ("site/group_vars/g.yml", "b: g\n")],
];

/// Groups that kubespray's playbooks add, and `ansible-inventory` knows nothing of.
const IMPLIED: [&str; 3] = ["k8s_cluster", "kube_control_plane", "kube_node"];

fn ansible(project: &Project, program: &str, args: &[&str]) -> String {
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(project.root())
        .stdin(Stdio::null());
    command.env("HOME", project.root()).env("LC_ALL", "C.UTF-8");
    command.env("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true");
    command.succeeds()
}

fn members(list: &Value, group: &str) -> BTreeSet<String> {
    let names = |key: &str| list[group][key].as_array().cloned().unwrap_or_default();
    let hosts = names("hosts");
    let children = names("children");
    let below = (children.iter()).flat_map(|child| members(list, child.as_str().unwrap()));
    (hosts.iter().map(|host| host.as_str().unwrap().to_owned()))
        .chain(below)
        .collect()
}

#[test(needs = [Tool("ansible-inventory")])]
fn hosts_groups_and_variables_agree_with_ansible_inventory() {
    for files in INVENTORIES {
        let project = project(files);
        let (first_path, first_text) = files[0];
        let (inventory, folder) = match first_path.split_once('/') {
            Some((folder, _)) => (folder, folder),
            None => (first_path, "."),
        };
        project.write(&format!("{folder}/group_vars/all/probe.yml"), PROBE);
        let list = ansible(&project, "ansible-inventory", &["--list", "-i", inventory]);
        let list: Value = serde_json::from_str(&list).unwrap();

        let mut expected = BTreeMap::new();
        for (role, groups) in [
            ("control-plane", ["kube_control_plane", "kube-master"]),
            ("worker", ["kube_node", "kube-node"]),
        ] {
            for host in groups.iter().flat_map(|group| members(&list, group)) {
                let groups: BTreeSet<_> = (list.as_object().unwrap().keys().map(String::as_str))
                    .filter(|group| *group != "all" && !IMPLIED.contains(group))
                    .filter(|group| members(&list, group).contains(&host))
                    .collect();
                let vars = &list["_meta"]["hostvars"][&host];
                let vars =
                    ["a", "b", "c"].map(|name| vars.get(name).cloned().unwrap_or("-".into()));
                let node = json!({"roles": [], "groups": groups, "vars": vars});
                let node = expected.entry(host).or_insert(node);
                node["roles"].as_array_mut().unwrap().push(role.into());
            }
        }

        let (spec, _) = spec(
            &project,
            &[
                "-i",
                inventory,
                VERSION[0],
                VERSION[1],
                "--set",
                "kubernetes.bootstrap=kubeadm",
            ],
        );
        let mut found = BTreeMap::new();
        for (name, node) in spec["nodes"].as_object().unwrap() {
            let probe = node["kubelet"]["config"]["probe"].as_array().unwrap();
            let mut groups = probe[0].as_array().unwrap().clone();
            groups.retain(|group| !IMPLIED.contains(&group.as_str().unwrap()));
            found.insert(
                name.clone(),
                json!({"roles": node["roles"], "groups": groups, "vars": probe[1..]}),
            );
        }
        assert!(!expected.is_empty());
        assert_eq!(found, expected, "{first_text}");
    }
}

#[test(needs = [Tool("ansible")])]
fn templates_agree_with_ansible() {
    let inventory = "[kube_control_plane]\ncp2 ip=10.0.0.2\ncp1 ip=10.0.0.1\ncp3 ip=10.0.0.3\n[kube_node]\nw7.example.org ip=10.0.0.7\n";
    let vars = r#"
base: /opt
nested: "{{ base }}/k8s"
count: 3
enabled: "yes"
words: [a, "{{ base }}"]
table: {key: "{{ count }}"}
kubelet_config_extra_args:
  probe:
    - "{{ nested }}/ssl"
    - "{{ count }}"
    - "n{{ count * 2 + 1 }}"
    - "{{ words }}"
    - "{{ words + ['z'] }}"
    - "{{ table.key }}-{{ table['key'] }}"
    - "{{ missing | default(base) }}"
    - "{{ '' | default('empty', true) }}"
    - "{{ enabled | bool }}"
    - "is {{ 'no' | bool }}"
    - "{{ (count > 2) | ternary('many', 'few') }}"
    - "{{ inventory_hostname_short | upper }}"
    - "{{ inventory_hostname.split('.') | last }}"
    - "{{ 'x' if inventory_hostname.startswith('w') else 'y' }}"
    - "{{ groups['kube_control_plane'] | join(',') }}"
    - "{{ hostvars[groups.kube_control_plane[0]].ip }}"
    - "{{ 'kube_node' in group_names }}"
    - "[{% for host in groups.kube_control_plane %}'{{ hostvars[host]['ip'] }}',{% endfor %}]"
    - "{% if missing is defined %}\nyes\n{% else %}\nno{% endif %}"
    - "{{ '{{' }} text }}"
"#;
    let project = project(&[("hosts", inventory), ("group_vars/all.yml", vars)]);
    let message = "msg={{ kubelet_config_extra_args.probe }}";
    let args = [
        "kube_node",
        "-i",
        "hosts",
        "-c",
        "local",
        "-m",
        "debug",
        "-a",
        message,
    ];
    let output = ansible(&project, "ansible", &args);
    let (_host, answer) = output.split_once("=>").unwrap();
    let expected: Value = serde_json::from_str(answer).unwrap();
    let (spec, _) = spec(&project, &["-i", "hosts", VERSION[0], VERSION[1]]);
    assert_eq!(
        spec["nodes"]["w7.example.org"]["kubelet"]["config"]["probe"],
        expected["msg"]
    );
}
