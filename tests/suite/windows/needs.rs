//! A base that lacks what a Windows node needs.

use serde_json::json;

use super::disk::Base;
use super::site;
use crate::cli::{assert_has, with_settings};

const BAKE: [&str; 5] = ["bake", "--base", "base.raw", "-o", "out.raw"];

#[test(tier = Bases, needs = [Base::NEEDS])]
fn a_base_on_which_the_node_cannot_work_is_refused_unless_the_user_takes_over() {
    let project = site::node("v1.33.4", "kubeadm", json!({}));
    let base = Base::with_services(1, &[]);
    base.software("IMAGE_STATE_COMPLETE");
    base.build(&project.path("base.raw"));
    let lacks = [
        "the service containerd",
        "all clones have one name",
        "Cloudbase-Init",
        "the Containers feature",
    ];
    assert_has(&project.refused(&BAKE), &lacks);
    assert!(!project.path("out.raw").exists());

    let outcome = project.run(&with_settings(
        &BAKE,
        &["defaults.osPackages.required=false"],
    ));
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(&outcome.stderr, &lacks);
}

#[test(tier = Bases, needs = [Base::NEEDS])]
fn a_node_whose_addresses_are_set_at_first_boot_needs_a_generalized_base() {
    let settings =
        json!({"address": "10.77.0.31", "network": {"interface": "Ethernet", "prefixLength": 24}});
    let project = site::node("v1.33.4", "kubeadm", settings);
    let base = Base::new(1);
    base.software("IMAGE_STATE_GENERALIZE_RESEAL_TO_AUDIT");
    base.build(&project.path("base.raw"));
    assert_has(
        &project.refused(&BAKE),
        &["sets the node's addresses", "sysprep /generalize /oobe"],
    );
}
