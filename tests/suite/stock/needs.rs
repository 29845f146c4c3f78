//! These tests cover what a node needs of its base when nodebake cannot install packages.

use std::collections::BTreeSet;

use super::Stock;
use crate::cli::assert_has;
use crate::support::{Run, lab, offline, rehearsal};
use crate::verify::{findings, program};

const KUBEADM: &str = "kubernetes.bootstrap=kubeadm";
const NO_IMAGES: &str = "artifacts.images=[]";
const ROCKY_8: &str =
    r#"put usr/lib/os-release 'ID=rocky\nID_LIKE="rhel centos fedora"\nVERSION_ID=8.10'"#;

fn with_kubeadm(changes: &str) -> Stock {
    let stock = Stock::new(changes);
    for name in ["kubeadm", "crictl"] {
        stock.0.write(&format!("bin/{name}"), program("v1.34.3"));
    }
    stock
}

#[test(needs = [Stock::NEEDS])]
fn each_missing_thing_is_named_with_its_package_by_bake_and_verify() {
    let script = "rm usr/bin/{iptables,mount,losetup,conntrack,cloud-init}; sed -i /xt_nat/d usr/lib/modules/*/modules.dep";
    let stock = with_kubeadm(script);
    let named = ["iptables", "package mount", "losetup", "modules xt_nat"];
    assert_has(
        &stock.refusal("w1", "", &[]),
        &["iptables, without which no pod starts"],
    );
    let said = stock.bake("w1", "", &["cluster.networkPlugin=none"]);
    assert_has(&said, &named);
    assert!(
        !said.contains("conntrack") && !said.contains("cloud-init"),
        "{said}"
    );
    for args in [
        &["--no-spec", "out.raw"][..],
        &[
            "-n",
            "w1",
            "--set=cluster.kubeletServing=selfSigned",
            "out.raw",
        ],
    ] {
        let found = findings(&stock.0, args);
        assert_eq!(found.keys().collect::<Vec<_>>(), ["other-needs"]);
        assert_has(&found["other-needs"], &named);
    }
    assert_has(
        &stock.bake("w1", "", &["defaults.kubeProxy.mode=ipvs"]),
        &["ip_vs ip_vs_rr"],
    );

    let old = [KUBEADM, NO_IMAGES, "kubernetes.version=v1.30.3"];
    assert_has(
        &stock.refusal("pool", "", &old),
        &[
            "pool cannot start",
            "package conntrack",
            "package cloud-init",
        ],
    );
    assert!(!stock.refusal("pool", "", &[KUBEADM]).contains("conntrack"));
    stock.bake("pool", "", &[KUBEADM, "defaults.osPackages.required=false"]);
    assert_has(
        &findings(&stock.0, &["--no-spec", "out.raw"])["vital-needs"],
        &["mount: ", "losetup: "],
    );

    stock.change("rm -r usr/lib/modules");
    assert_has(&stock.bake("w1", "", &[]), &["kernel modules, without"]);
}

#[test(needs = [Stock::NEEDS])]
fn a_node_with_no_runtime_is_refused_unless_its_programs_are_skipped() {
    let stock = Stock::new(&(Stock::package("bash", "5.2") + "rm usr/bin/containerd"));
    assert_has(
        &stock.refusal("w1", "", &[]),
        &["package containerd", "--engine guestfs"],
    );
    assert!(!stock.0.path(".nodebake/state.json").exists());
    assert_has(
        &stock.bake("w1", "--skip-tags artifacts", &[]),
        &["package containerd", "left out"],
    );
    assert_has(
        &stock.bake("w1", "", &["defaults.containerd.install=false"]),
        &["containerd"],
    );
    let own = "defaults.files=[{path: /usr/local/bin/containerd, source: bin/kubelet}]";
    assert_eq!(stock.bake("w1", "", &[own]), "");
}

#[test(needs = [Stock::NEEDS])]
fn a_base_with_no_runtime_gets_the_makers_build_that_its_glibc_can_run() {
    for (glibc, build) in [
        ("2.31-13+deb11u11", "containerd-static-2"),
        ("2.41-12", "containerd-2"),
    ] {
        let stock = Stock::new(&(Stock::package("libc6", glibc) + "rm usr/bin/containerd"));
        // Offline, nodebake lists what it would download.
        assert_has(
            &stock.refusal("w1", "", &["artifacts=null"]),
            &[&format!("/{build}"), "/runc.amd64", "/cni-plugins"],
        );
    }
}

#[test(needs = [Stock::NEEDS])]
fn red_hats_missing_modules_are_in_the_package_for_its_newest_kernel() {
    let script = format!(
        "{}; rm -r usr/lib/modules/6.1.0
        put usr/lib/modules/6.12.0-9.el10.x86_64/modules.dep kernel/br_netfilter.ko.xz:
        put usr/lib/modules/6.12.0-55.el10.x86_64/modules.dep 'kernel/overlay.ko.xz:\\nkernel/veth.ko.xz:'
        put usr/lib/modules/6.12.0-55.el10.x86_64/modules.builtin kernel/nf_conntrack.ko",
        ROCKY_8.replace("8.10", "10.0")
    );
    let stock = Stock::new(&script);
    let named = [
        "modules br_netfilter, ",
        "xt_comment",
        "package kernel-modules-extra-6.12.0-55.el10.x86_64",
    ];
    assert_has(&stock.bake("w1", "", &[]), &named);
    assert_has(
        &findings(&stock.0, &["--no-spec", "out.raw"])["other-needs"],
        &named[1..],
    );
}

#[test(needs = [Stock::NEEDS])]
fn on_a_base_that_boots_with_cgroup_v1_a_new_kubelet_works_or_is_refused() {
    let stock = with_kubeadm(ROCKY_8);
    let new = ["kubernetes.version=v1.35.0", NO_IMAGES];
    let allows_v1 = || {
        stock
            .text("/etc/kubernetes/kubelet-config.yaml")
            .contains("failCgroupV1: false")
    };
    stock.bake("w1", "", &new);
    assert!(allows_v1());
    let kubeadm = [&new[..], &[KUBEADM]].concat();
    assert_has(
        &stock.refusal("pool", "", &kubeadm),
        &["cgroup v2", "systemd.unified_cgroup_hierarchy=1"],
    );

    stock.change(
        r#"put etc/default/grub 'GRUB_CMDLINE_LINUX="quiet systemd.unified_cgroup_hierarchy=1"'"#,
    );
    stock.bake("w1", "", &new);
    assert!(!allows_v1());
    stock.bake("pool", "", &kubeadm);
}

/// The programs that the real kubeadm insists on are those for which a bake is refused.
fn table_matches_kubeadm(minor: &str) {
    let script = "rm usr/bin/{iptables,mount,losetup,conntrack,nsenter,ip}";
    let stock = with_kubeadm(script);
    let version = format!("kubernetes.version={}", lab::version(minor));
    let refusal = stock.refusal("pool", "", &[KUBEADM, NO_IMAGES, &version]);
    rehearsal::stop_before("the release's own programs");
    let mut preflight = offline("env");
    preflight
        .arg("PATH=/nonexistent")
        .arg(lab::binaries(minor).join("kubeadm"));
    preflight.args([
        "join",
        "phase",
        "preflight",
        "192.0.2.1:6443",
        "--token=abcdef.0123456789abcdef",
    ]);
    preflight.args([
        "--discovery-token-unsafe-skip-ca-verification",
        "--cri-socket=unix:///nonexistent",
    ]);
    let said = preflight.outcome().to_string();
    let demanded = said
        .split("ERROR FileExisting-")
        .skip(1)
        .filter_map(|rest| rest.split(']').next());
    // nodebake installs crictl, and no system lacks cp.
    let demanded: BTreeSet<_> = demanded
        .filter(|tool| !["crictl", "cp"].contains(tool))
        .collect();

    let vital = refusal.lines().filter_map(|line| {
        line.trim()
            .split_once(", without which kubeadm's preflight")
    });
    let vital: BTreeSet<_> = vital.map(|(tool, _)| tool).collect();
    assert_eq!(vital, demanded, "{minor}: {said}");
}

#[test(needs = [Stock::NEEDS, Minors(&[24, 34])])]
fn the_table_matches_kubeadm() {
    ["1.24", "1.34"].into_iter().for_each(table_matches_kubeadm);
}

#[test(tier = Matrix, needs = [Stock::NEEDS, FullRun(&[Minors(&lab::MINORS)])])]
fn the_table_matches_kubeadm_on_every_minor() {
    for minor in lab::MINORS {
        rehearsal::part(|| table_matches_kubeadm(&format!("1.{minor}")));
    }
}
