//! Each network manager gets bonds, VLANs, the MTU and routes in its own format.

use crate::cli::assert_has;
use crate::silent::rendered;

const BONDED: &str = "interface: bond0, bond: {interfaces: [eth0, 52-54-00-AB-CD-EF], mode: 802.3ad}, vlan: 7,
      others: [{interface: bond0, vlan: 8, mtu: 9000, addresses: 10.8.0.22/24, routes: [{to: 10.9.0.0/16, via: 10.8.0.1, metric: 5}]}]";
const PLAIN: &str =
    "interface: eth0, mtu: 1400, routes: [{to: 10.9.0.0/16, via: 10.77.0.2, metric: 5}]";

#[test]
#[rustfmt::skip]
fn each_manager_gets_the_devices_in_its_own_form() {
    for (manager, links, folder, files) in [
        ("networkd", BONDED, "systemd/network", &[
            ("05-nodebake.netdev", "Name=vlan7\nKind=vlan\nMTUBytes=1500\n\n[VLAN]\nId=7"),
            ("05-nodebake.network", "Address=10.77.0.22/24\nGateway=10.77.0.1"),
            ("05-nodebake-bond0.netdev", "Kind=bond\nMTUBytes=9000\n\n[Bond]\nMode=802.3ad"),
            ("05-nodebake-bond0.network", "VLAN=vlan7\nVLAN=vlan8"),
            ("05-nodebake-525400abcdef.network", "PermanentMACAddress=52:54:00:ab:cd:ef\n\n[Link]\nMTUBytes=9000"),
            ("05-nodebake-eth0.network", "Bond=bond0"),
            ("05-nodebake-vlan8.network", "Destination=10.9.0.0/16\nGateway=10.8.0.1\nMetric=5"),
        ][..]),
        ("network-manager", BONDED, "NetworkManager/system-connections", &[
            ("nodebake.nmconnection", "[vlan]\nid=7\nparent=bond0"),
            ("nodebake-bond0.nmconnection", "mode=802.3ad"),
            ("nodebake-525400abcdef.nmconnection", "slave-type=bond\n\n[ethernet]\nmac-address=52:54:00:ab:cd:ef\nmtu=9000"),
            ("nodebake-vlan8.nmconnection", "route1=10.9.0.0/16,10.8.0.1,5"),
        ]),
        ("ifupdown", PLAIN, "network", &[("interfaces", "mtu 1400\n    up ip route replace 10.9.0.0/16 via 10.77.0.2 dev eth0 metric 5")]),
        ("network-scripts", PLAIN, "sysconfig/network-scripts", &[("ifcfg-eth0", "MTU=1400"), ("route-eth0", "10.9.0.0/16 via 10.77.0.2 dev eth0 metric 5")]),
    ] {
        let project = rendered(&format!("  w2: {{address: 10.77.0.22, network: {{manager: {manager}, addresses: 10.77.0.22/24, gateway: 10.77.0.1, {links}}}}}"));
        for (name, text) in files {
            assert_has(&project.read(&format!("out/w2/etc/{folder}/{name}")), &[text]);
        }
    }
}
