//! These tests cover how a matrix becomes nodes, and how a bad one is refused.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{json, project, words};
use crate::cli::assert_has;
use crate::support::Project;

const MATRIX: &str = "\
groups:
  k133: {kubernetes: {version: v1.33.7}}
  k134: {}
  aws: {provider: aws}
  vsphere: {provider: vsphere}
  site: {labels: {site: north}}
defaults: {groups: [site]}
nodes:
  plain: {}
  capi:
    matrix: [[k133, k134], [aws, vsphere]]
    image: {name: 'acme-{series}-{machine}-{group2}', size: 20G, formats: [auto, qcow2]}
";

fn nodes(project: &Project) -> Vec<Value> {
    let summary = json(&project.ok(&words("plan --summary --json --strict")));
    summary["nodes"].as_array().unwrap().clone()
}

#[test]
fn a_matrix_makes_a_node_for_each_choice_and_plan_lists_their_images() {
    let project = project(MATRIX);
    let nodes = nodes(&project);
    let names: Vec<_> = nodes.iter().map(|node| &node["name"]).collect();
    let expected = "capi-k133-aws capi-k133-vsphere capi-k134-aws capi-k134-vsphere plain";
    assert_eq!(names, words(expected));
    assert_eq!(nodes[1]["kubernetesVersion"], "v1.33.7");
    assert_eq!(nodes[1]["provider"], "vsphere");
    assert_eq!(nodes[1]["groups"], json!(["k133", "vsphere", "site"]));
    let name = "acme-v1.33-x86_64-vsphere";
    let files = [format!("{name}.ova"), format!("{name}.qcow2")];
    assert_eq!(
        nodes[1]["image"],
        json!({"name": name, "size": 20u64 << 30, "formats": ["ova", "qcow2"], "files": files})
    );
    assert_eq!(nodes[4]["image"]["files"], json!(["plain.qcow2"]));

    // The effective spec has no matrix, and reads back as the same nodes.
    let effective = project.ok(&["spec"]);
    assert!(!effective.contains("matrix"), "{effective}");
    assert_eq!(self::nodes(&Project::new(&effective)), nodes);
}

#[test]
fn limits_and_shards_choose_among_the_nodes_of_a_matrix() {
    let command = "render --all --skip-tags artifacts --limit *-aws --shard 2/2 -o out";
    assert_eq!(project(MATRIX).ok(&words(command)), "out/capi-k134-aws\n");
    let summary = project(MATRIX).ok(&words("plan --summary --set nodes.capi-k133-aws=null"));
    assert!(summary.contains("capi-k134-aws") && !summary.contains("capi-k133-aws"));
}

#[test]
fn a_bad_matrix_or_image_is_refused_once_with_its_place() {
    let groups = "groups: {a: {}, b: {}, Big: {}, fixed: {address: 10.0.0.9}}\n";
    #[rustfmt::skip]
    let cases = [
        ("nodes: {n: {matrix: [[a, bb]]}}", "nodes.n.matrix: there is no group `bb`"),
        ("nodes: {n: {matrix: [a, b]}}", "nodes.n.matrix: expected lists of groups"),
        ("nodes: {n: {matrix: [[a], []]}}", "nodes.n.matrix: a list is empty"),
        ("nodes: {n: {matrix: [[{arch: arm64}]]}}", "expected the name of a group"),
        ("nodes: {n: {matrix: [[Big]]}}", "n-Big, which is not a DNS name"),
        ("nodes: {n: {matrix: [[a, a]]}}", "this makes a node named n-a, and so does"),
        ("nodes: {n: {matrix: [[a]]}, n-a: {}}", "this makes a node named n-a, and so does"),
        ("defaults: {matrix: [[a]]}\nnodes: {n: {}}", "defaults.matrix: only a node can"),
        ("nodes: {n: {matrix: [[a, b]], address: 10.0.0.1}}", "nodes.n.address: an address belongs to one machine"),
        ("nodes: {n: {matrix: [[a, b]], image: {name: 'x-{arc}'}}}", "nodes.n.image.name: there is no placeholder {arc}"),
        ("nodes: {n: {image: {name: 'x-{arch'}}}", "nodes.n.image.name: a `{` is not closed"),
        ("nodes: {n: {image: {name: '{provider}'}}}", "the node n has no provider"),
        ("nodes: {n: {image: {name: '{group1}'}}}", "the node n has no such group"),
        ("nodes: {n: {image: {name: ../x}}}", "nodes.n.image.name: this does not give a plain name"),
        ("nodes: {n: {matrix: [[a, b]], image: {name: 'x-{arch}'}}}", "n-a and n-b are both named x-amd64"),
        ("nodes: {m: {image: {name: N}}, n: {}}", "nodes.m.image.name: the images of m and n are both named"),
        ("nodes: {n: {image: {size: '20'}}}", "is not a disk size"),
        ("nodes: {n: {image: {formats: [iso]}}}", "is not a format of images; use auto, raw"),
        ("nodes: {n: {provider: gce, image: {name: 1st}}}", "gce does not take the name 1st"),
        ("nodes: {n: {provider: gce, image: {tags: {Team: a}}}}", "gce does not take this label"),
        ("base: {url: 'https://a.example/{cpu}.img'}\nnodes: {n: {}}", "base.url: there is no placeholder {cpu}"),
    ];
    for (rest, expected) in cases {
        let message = project(&format!("{groups}{rest}\n")).refused(&["plan"]);
        assert_has(&message, &["nodebake.yaml:5: ", expected]);
        assert_eq!(message.matches("error:").count(), 1, "{message}");
    }
    let through_group = format!("{groups}nodes: {{n: {{matrix: [[a, fixed]]}}}}\n");
    assert_has(
        &project(&through_group).refused(&["plan"]),
        &["nodebake.yaml:4: groups.fixed.address: an address belongs to one machine"],
    );
}

#[test]
fn a_matrix_past_the_limit_is_refused_before_it_is_expanded() {
    // The product of the larger one does not fit in 64 bits.
    for lists in [14, 200] {
        let matrix = vec!["[a, b]"; lists].join(", ");
        let spec = format!("groups: {{a: {{}}, b: {{}}}}\nnodes: {{n: {{matrix: [{matrix}]}}}}\n");
        let started = Instant::now();
        assert_has(
            &project(&spec).refused(&["plan"]),
            &["nodebake.yaml:5: nodes.n.matrix: ", "the limit of 10000"],
        );
        assert!(started.elapsed() < Duration::from_secs(10));
    }
}
