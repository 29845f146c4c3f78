//! These tests cover settings that depend on the base, and what becomes of the base's own settings.

use serde_json::{Value, json};

use super::Stock;
use crate::cli::{CLUSTER, assert_has};
use crate::support::{Project, Run, offline};
use crate::verify::{findings, program};

const CRI: &str = "io.containerd.grpc.v1.cri";
const NETWORKD: &str = "put usr/lib/systemd/system/systemd-networkd.service '[Unit]'";
const NETWORK: &str = "nodes.w1.network={interface: eth0, addresses: 10.77.0.21/24, gateway: 10.77.0.1, nameservers: [10.77.0.53]}";

fn containerd(stock: &Stock) -> Value {
    toml::from_str(&stock.text("/etc/containerd/config.toml")).unwrap()
}

#[test(needs = [Stock::NEEDS, Tool("unshare"), Tool("shellcheck")])]
fn dhcp_is_turned_on_only_when_nothing_else_configures_the_network() {
    let stock = Stock::new(NETWORKD);
    stock.bake("w1", "", &[NETWORK]);
    stock.assert_gone("/etc/systemd/system/nodebake-dhcp.service");
    stock.bake("w1", "", &[]);
    stock.assert_there("/etc/systemd/system/multi-user.target.wants/nodebake-dhcp.service");
    stock.sh("shellcheck out/usr/local/bin/nodebake-dhcp; printf '#!/bin/sh\\necho \"$@\"' >bin/systemctl; chmod +x bin/systemctl");
    let boot = |before: &str| {
        let script = format!(
            "mount -t tmpfs none /run; mount -t tmpfs none /etc/systemd; mkdir -p /run/systemd/network /etc/systemd/network
            {before}
            PATH=$PWD/bin:$PATH out/usr/local/bin/nodebake-dhcp; cat /run/systemd/network/zz-* 2>/dev/null || true"
        );
        offline("sh")
            .args(["-ec", &script])
            .current_dir(stock.0.root())
            .succeeds()
    };
    assert_has(&boot(""), &["DHCP=yes", "restart systemd-networkd"]);
    for other in [
        "echo '[Match]' >/run/systemd/network/10-netplan-ens3.network",
        "echo '[Match]' >/etc/systemd/network/20-own.network",
        "ip link add eth0 type veth peer name peer; ip address add 192.0.2.2/24 dev eth0",
    ] {
        assert_eq!(boot(other), "", "{other}");
    }
}

#[test(needs = [Stock::NEEDS])]
fn name_servers_reach_the_resolver_on_a_base_without_systemd_resolved() {
    let stock = Stock::new(&format!("{NETWORKD}; touch etc/resolv.conf"));
    stock.bake("w1", "", &[NETWORK]);
    assert_eq!(stock.text("/etc/resolv.conf"), "nameserver 10.77.0.53\n");
    stock.sh("debugfs -w -R 'rm /etc/resolv.conf' out.raw");
    assert_has(
        &findings(&stock.0, &["--no-spec", "out.raw"])["resolver"],
        &["names no server"],
    );

    stock.change(
        "put usr/lib/systemd/system/systemd-resolved.service '[Unit]'; mkdir -p etc/systemd/system/sysinit.target.wants
        ln -s /lib/systemd/system/systemd-resolved.service etc/systemd/system/sysinit.target.wants",
    );
    stock.bake("w1", "", &[NETWORK]);
    assert_eq!(stock.text("/etc/resolv.conf"), "");
}

#[test(needs = [Stock::NEEDS])]
fn the_version_of_the_bases_containerd_decides() {
    let default_mirror = ["defaults.containerd.mirrors._default=https://mirror.example.org"];
    let stock = Stock::new(&Stock::package("containerd", "1.6.20~ds1-1+b1"));
    assert_has(
        &stock.refusal("w1", "", &default_mirror),
        &["1.6.20 would ignore this"],
    );
    stock.change(&format!(
        "rm var/lib/dpkg/status; {}",
        Stock::package("containerd.io", "2.1.5-1~debian.13~trixie")
    ));
    stock.bake("w1", "", &default_mirror);
    assert_eq!(containerd(&stock)["version"], 3);
}

#[test(needs = [Stock::NEEDS])]
fn the_bases_settings_for_containerd_stay_where_ours_do_not_contradict_them() {
    let theirs = format!(
        r#"version = 2
        root = "/data/containerd"
        disabled_plugins = ["cri"]
        [plugins."{CRI}"]
        sandbox_image = "pause:1"
        max_concurrent_downloads = 9
        containerd.runtimes.runc.options.SystemdCgroup = false
        containerd.runtimes.nvidia.runtime_type = "io.containerd.runc.v2"
        registry.mirrors."docker.io".endpoint = ["https://old.example.org"]"#
    );
    let stock = Stock::new(&format!("put etc/containerd/config.toml '{theirs}'"));
    assert_eq!(stock.bake("w1", "", &[]), "");
    let config = containerd(&stock);
    let cri = &config["plugins"][CRI];
    assert_eq!(
        (&config["root"], &config["disabled_plugins"]),
        (&json!("/data/containerd"), &Value::Null)
    );
    assert_eq!(
        (&cri["sandbox_image"], &cri["max_concurrent_downloads"]),
        (&json!("registry.k8s.io/pause:3.10.1"), &json!(9))
    );
    for runtime in ["runc", "nvidia"] {
        assert_eq!(
            cri["containerd"]["runtimes"][runtime]["options"]["SystemdCgroup"],
            true
        );
    }
    assert!(cri["registry"]["mirrors"].is_object());
    let same_spec = [
        "-n",
        "w1",
        "--set=cluster.kubeletServing=selfSigned",
        "out.raw",
    ];
    assert_eq!(findings(&stock.0, &same_spec), Default::default());

    stock.bake(
        "w1",
        "",
        &["defaults.containerd.mirrors={docker.io: 'https://new.example.org'}"],
    );
    assert_eq!(
        containerd(&stock)["plugins"][CRI]["registry"],
        json!({"config_path": "/etc/containerd/certs.d"})
    );
}

#[test(needs = [Stock::NEEDS])]
fn the_bases_other_interfaces_and_options_stay() {
    let stock = Stock::new(
        r"touch usr/sbin/ifup
        put etc/network/interfaces 'auto lo eth0 eth1\niface lo inet loopback\niface eth0 inet static\n address 192.0.2.9/24\n mtu 9000\niface eth1 inet dhcp\n metric 5'
        put etc/sysconfig/network-scripts/ifcfg-eth0 'DEVICE=eth0\nBOOTPROTO=dhcp\nMTU=9000'",
    );
    stock.bake("w1", "", &[NETWORK]);
    let text = stock.text("/etc/network/interfaces");
    assert_has(
        &text,
        &[
            "gateway 10.77.0.1\n    mtu 9000\n",
            "auto eth1\niface eth1 inet dhcp\n metric 5\n",
        ],
    );
    assert!(
        !text.contains("192.0.2.9") && text.matches("iface lo").count() == 1,
        "{text}"
    );
    stock.bake(
        "w1",
        "",
        &[NETWORK, "nodes.w1.network.manager=network-scripts"],
    );
    let text = stock.text("/etc/sysconfig/network-scripts/ifcfg-eth0");
    assert!(
        text.contains("MTU=9000") && !text.contains("dhcp"),
        "{text}"
    );
}

#[test(needs = [Stock::NEEDS])]
fn containerd_looks_where_add_ons_install_and_finds_the_packages_plugins_there() {
    let stock = Stock::new("rm -r opt/cni/bin/bridge; put usr/lib/cni/bridge x");
    assert_eq!(stock.bake("w1", "", &[]), "");
    assert_eq!(
        containerd(&stock)["plugins"][CRI]["cni"]["bin_dir"],
        "/opt/cni/bin"
    );
    assert_eq!(stock.link("/opt/cni/bin/bridge"), "/usr/lib/cni/bridge");
}

#[test(needs = [Stock::NEEDS])]
fn a_packaged_containerd_is_replaced_only_by_a_stated_version() {
    let stock = Stock::new("put usr/bin/containerd packaged; put usr/bin/runc packaged");
    for name in "containerd containerd-shim-runc-v2 ctr runc crictl cni/bridge".split(' ') {
        stock.0.write(&format!("bin/{name}"), program("ours"));
    }
    let settings = [
        "defaults.paths.bin=/usr/bin",
        "defaults.containerd.install=true",
        "defaults.containerd.version=1.7.29",
    ];
    stock.bake("w1", "", &settings[..2]);
    assert_eq!(stock.text("/usr/bin/containerd"), "packaged\n");
    stock.assert_gone("/usr/bin/ctr /etc/systemd/system/containerd.service");
    stock.bake("w1", "", &settings);
    assert!(stock.text("/usr/bin/containerd").contains("ours"));
    assert_eq!(stock.text("/usr/bin/runc"), "packaged\n");
}

#[test(needs = [Stock::NEEDS])]
fn swap_stays_on_where_the_kubelet_allows_it() {
    let stock = Stock::new("put etc/fstab '/swap.img none swap sw'; touch swap.img");
    stock.0.write("hosts.ini", "[kube_node]\npool\n[all:vars]\nkubelet_fail_swap_on=false\nkubelet_swap_behavior=LimitedSwap\n");
    let limited =
        "defaults.kubelet.config={failSwapOn: false, memorySwap: {swapBehavior: LimitedSwap}}";
    for (words, settings) in [("", &[limited][..]), ("--inventory hosts.ini", &[])] {
        stock.bake("pool", words, settings);
        assert_eq!(stock.text("/etc/fstab"), "/swap.img none swap sw\n");
        assert_has(
            &stock.text("/etc/kubernetes/kubelet-config.yaml"),
            &["LimitedSwap"],
        );
        stock.assert_there("/swap.img");
        stock.assert_gone("/etc/systemd/system/swap.target");
    }
}

fn far_gateway(prefix: u8, manager: &str) -> (Project, String) {
    let project = Project::new(CLUSTER);
    let network = format!(
        "--set=nodes.w1.network={{interface: eth0, addresses: 10.77.0.21/{prefix}, gateway: 198.51.100.1, manager: {manager}}}"
    );
    let outcome = project.run(&[
        "render",
        "-n",
        "w1",
        "--tags",
        "network",
        "-o",
        "out",
        "--skip-tags",
        "artifacts",
        &network,
    ]);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    (project, outcome.stderr)
}

#[test]
fn a_gateway_outside_the_subnet_is_on_the_link_in_each_network_manager() {
    for (manager, file, route) in [
        (
            "networkd",
            "systemd/network/05-nodebake.network",
            "Gateway=198.51.100.1\nGatewayOnLink=yes",
        ),
        (
            "network-manager",
            "NetworkManager/system-connections/nodebake.nmconnection",
            "gateway=198.51.100.1\nroute1=198.51.100.1/32",
        ),
        (
            "ifupdown",
            "network/interfaces",
            "default via 198.51.100.1 dev eth0 onlink",
        ),
        (
            "network-scripts",
            "sysconfig/network-scripts/route-eth0",
            "198.51.100.1 dev eth0\ndefault via 198.51.100.1",
        ),
    ] {
        for prefix in [32, 24] {
            let (project, said) = far_gateway(prefix, manager);
            assert_has(&project.read(&format!("out/etc/{file}")), &[route]);
            assert_eq!(
                said.contains("none of the interface's subnets"),
                prefix == 24,
                "{said}"
            );
        }
    }
}

#[test(needs = [Root, Tool("unshare"), Tool("networkctl")])]
fn the_real_networkd_adds_that_route() {
    // With /sys read-only, networkd takes itself to be in a container and waits for no udev.
    let script =
        "mount -t sysfs -o ro none /sys; mount -t tmpfs none /run; mkdir -p /run/systemd/network
        cp out/etc/systemd/network/* /run/systemd/network
        ip link add eth0 type veth peer name peer; ip link set peer up
        /lib/systemd/systemd-networkd >&2 &
        timeout 60 sh -c 'until ip route | grep default; do sleep 0.1; done'";
    let (project, _) = far_gateway(32, "networkd");
    let mut command = std::process::Command::new("unshare");
    command.args([
        "--net",
        "--mount",
        "--uts",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-ec",
        script,
    ]);
    assert_has(
        &command.current_dir(project.root()).succeeds(),
        &["default via 198.51.100.1 dev eth0"],
    );
}

#[test]
fn automatic_upgrades_are_frozen_by_the_kubeadm_starter_and_by_var_files() {
    let is_frozen = |project: &Project, more: &[&str]| {
        project.ok(&[
            &["render", "--force", "--skip-tags", "artifacts", "-o", "out"],
            more,
        ]
        .concat());
        let masks = [
            "apt-daily.timer",
            "apt-daily-upgrade.timer",
            "unattended-upgrades.service",
        ];
        masks.iter().all(|unit| {
            project
                .path(&format!("out/etc/systemd/system/{unit}"))
                .read_link()
                .is_ok_and(|target| target.ends_with("null"))
        })
    };
    let project = Project::empty();
    project.write("vars.json", r#"{"kubernetes_semver": "v1.34.3"}"#);
    assert!(is_frozen(&project, &["--var-file", "vars.json"]));
    project.ok(&["init", "--bootstrap", "kubeadm"]);
    assert!(is_frozen(&project, &[]));
    project.ok(&["init", "--force"]);
    assert!(!is_frozen(&project, &[]));
}

#[test(needs = [Stock::NEEDS])]
fn a_chain_of_too_many_links_names_the_limit() {
    let stock = Stock::new("mkdir l41; for n in $(seq 0 40); do ln -s l$((n + 1)) l$n; done");
    let refusal = stock.refusal("w1", "", &["nodes.w1.files=[{path: /l0/a, content: a}]"]);
    assert!(refusal.contains("the limit of 40"), "{refusal}");
}

#[test(needs = [Stock::NEEDS])]
fn with_a_containerd_in_the_base_only_what_is_lacking_is_asked_for() {
    let stock = Stock::new("");
    stock
        .0
        .write("bin/kubeadm", crate::verify::program("v1.34.3"));
    let refusal = stock.refusal("pool", "", &["kubernetes.bootstrap=kubeadm"]);
    assert!(
        refusal.contains("has no `crictl`") && !refusal.contains("`containerd`"),
        "{refusal}"
    );
}
