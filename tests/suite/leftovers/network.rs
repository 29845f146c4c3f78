//! These tests cover the base's network manager, and the proxy under cloud-init.

use crate::cli::{CLUSTER, assert_has, with_settings};
use crate::stock::Stock;
use crate::support::{Project, Run, offline};

const NETWORK: &str = "nodes.w1.network={interface: eth0, prefixLength: 24}";

#[test(needs = [Stock::NEEDS])]
fn a_network_needs_a_manager_that_will_start() {
    let stock = Stock::new(
        "put usr/lib/systemd/system/systemd-networkd.service '[Unit]'
        mkdir -p etc/systemd/system; ln -s /dev/null etc/systemd/system/systemd-networkd.service",
    );
    let said = stock.refusal("w1", "", &[NETWORK]);
    assert_has(
        &said,
        &["network", "nothing would apply this", "osPackages.install"],
    );

    stock.change("put usr/lib/systemd/system/NetworkManager.service '[Unit]'");
    assert_eq!(stock.bake("w1", "", &[NETWORK]), "");
    let link = stock.link("/etc/systemd/system/multi-user.target.wants/NetworkManager.service");
    assert_eq!(link, "/lib/systemd/system/NetworkManager.service");
    let said = stock.bake("w1", "", &[NETWORK, "nodes.w1.network.manager=networkd"]);
    assert_has(&said, &["the base has no networkd that can start"]);
}

#[test(needs = [Stock::NEEDS, Tool("ip"), Tool("unshare")])]
fn under_ifupdown_only_its_own_interfaces_keep_listening_to_routers() {
    let stock =
        Stock::new("put etc/network/interfaces 'iface eth0 inet dhcp'; touch usr/sbin/ifup");
    stock.bake("pool", "--tags network", &["kubernetes.bootstrap=kubeadm"]);
    let script = "
        ip link add eth0 type veth peer name pod; ip link add eth1 type veth peer name other
        cd /proc/sys/net/ipv6/conf
        echo 1 >eth0/accept_ra; echo 1 >pod/accept_ra; echo 0 >eth1/accept_ra
        for name in eth0 eth1 --all; do IFACE=$name run-parts --exit-on-error $0/if-pre-up.d; done
        cat eth0/accept_ra; echo 1 >eth0/accept_ra; IFACE=eth0 run-parts $0/if-up.d
        cat eth0/accept_ra pod/accept_ra eth1/accept_ra";
    let hooks = stock.0.path("out/etc/network");
    assert_eq!(
        offline("sh").args(["-ec", script]).arg(hooks).succeeds(),
        "2\n2\n1\n0\n"
    );
}

#[test]
fn kubeadm_gets_the_proxy_from_either_process_of_cloud_init() {
    let project = Project::new(CLUSTER);
    project.ok(&with_settings(
        &["render", "--tags", "proxy", "-n", "pool", "-o", "out"],
        &[
            "kubernetes.bootstrap=kubeadm",
            "defaults.proxy.https=http://proxy.example.org:3128",
        ],
    ));
    for service in ["cloud-final", "cloud-init-main"] {
        let path = format!("out/etc/systemd/system/{service}.service.d/20-nodebake-proxy.conf");
        assert_has(&project.read(&path), &["EnvironmentFile=", "proxy.env"]);
    }
}
