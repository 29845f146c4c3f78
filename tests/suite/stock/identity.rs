//! No machine gets another machine's identity, or keeps data from the base's earlier use.

use serde_json::json;

use super::Stock;
use crate::cli::assert_has;
use crate::init_systems::guest::Guest;
use crate::verify::findings;

const IDENTITY: &str =
    "/etc/ssh/ssh_host_ed25519_key /etc/ssh/ssh_host_ed25519_key.pub /var/lib/systemd/random-seed
    /etc/iscsi/initiatorname.iscsi /etc/nvme/hostid /etc/nvme/hostnqn";

fn with_files(paths: &str, more: &str) -> Stock {
    let paths = paths.replace('\n', " ");
    Stock::new(&format!(
        "for path in {paths}; do put .$path old; done\n{more}"
    ))
}

#[test(needs = [Stock::NEEDS])]
fn no_node_keeps_the_bases_host_keys_seed_or_storage_names() {
    let stock = with_files(IDENTITY, "");
    for node in ["w1", "cp1", "pool"] {
        assert_eq!(stock.bake(node, "", &[]), "");
        stock.assert_gone(IDENTITY);
        for unit in ["host-keys", "storage-ids"] {
            stock.assert_there(&format!(
                "/etc/systemd/system/multi-user.target.wants/nodebake-{unit}.service"
            ));
        }
    }
    for path in [
        "/etc/iscsi/initiatorname.iscsi",
        "/etc/nvme/hostid",
        "/etc/nvme/hostnqn",
    ] {
        stock.plant("out.raw", path);
        assert_has(
            &findings(&stock.0, &["--no-spec", "out.raw"])["generic-identity"],
            &[path],
        );
    }

    let own = "nodes.w1.files=[{path: /etc/iscsi/initiatorname.iscsi, content: mine}]";
    stock.bake("w1", "", &[own]);
    assert_eq!(stock.text("/etc/iscsi/initiatorname.iscsi"), "mine");
}

#[test(needs = [Stock::NEEDS])]
fn host_keys_and_storage_names_go_from_linked_folders() {
    let files = "/keep/ssh/ssh_host_rsa_key /keep/iscsi/initiatorname.iscsi /keep/nvme/hostid";
    let links = "for name in ssh iscsi nvme; do rm -rf etc/$name; ln -s ../keep/$name etc/; done";
    let stock = with_files(files, links);
    stock.bake("pool", "", &[]);
    stock.assert_gone(files);
}

#[test(needs = [Guest::NEEDS])]
fn storage_names_are_made_once_on_each_machine() {
    let guest = Guest::new(json!({}));
    let said = guest.succeeds(
        "nodebake-storage-ids; [ ! -e /etc/iscsi ]; mkdir /etc/iscsi /etc/nvme
        show() { nodebake-storage-ids; cat /etc/iscsi/* /etc/nvme/* | xargs; }
        show; show; rm /etc/iscsi/* /etc/nvme/*; show",
    );
    let machines: Vec<Vec<_>> = said.lines().map(|line| line.split(' ').collect()).collect();
    assert_eq!(machines[0], machines[1]);
    assert!(
        (0..3).all(|index| machines[0][index] != machines[2][index]),
        "{said}"
    );
    assert!(machines[0][0].starts_with("InitiatorName=iqn."), "{said}");
    assert_eq!(
        machines[0][2],
        format!("nqn.2014-08.org.nvmexpress:uuid:{}", machines[0][1])
    );
}

#[test(needs = [Stock::NEEDS])]
fn a_generic_image_loses_what_the_build_machine_left_unless_it_is_kept() {
    const LEFT: &str =
        "/swap.img /swapfile /var/lib/systemd/coredump/core.sshd.zst /var/crash/x.crash";
    const NETPLAN: &str = "/etc/netplan/01-netcfg.yaml";
    let more = format!(
        "put etc/hosts '127.0.0.1 localhost\\n127.0.1.1\\tbuildhost'
        put .{NETPLAN} 'network: {{ethernets: {{eth0: {{addresses: [192.0.2.9/24]}}}}}}'"
    );
    let stock = with_files(LEFT, &more);
    stock.bake("pool", "", &[]);
    stock.assert_gone(&format!("{LEFT} {NETPLAN}"));
    assert_eq!(stock.text("/etc/hosts"), "127.0.0.1 localhost\n");

    stock.bake(
        "pool",
        "",
        &["defaults.sysprep.keep=[swapFile, coreDumps, network]"],
    );
    stock.assert_there(&format!("{LEFT} {NETPLAN}"));
    assert_has(&stock.text("/etc/hosts"), &["buildhost"]);

    stock.change(&format!(
        "put .{NETPLAN} 'network: {{ethernets: {{eth0: {{dhcp4: true}}}}}}'"
    ));
    stock.bake("pool", "", &[]);
    stock.assert_there(NETPLAN);
}

#[test(needs = [Stock::NEEDS])]
fn only_its_own_member_keeps_the_data_on_a_control_planes_disk() {
    const DATA: &str = "/var/lib/etcd/member/snap/db /var/lib/etcd/snapshots/1.db /var/lib/kubelet/pki/kubelet-client-current.pem";
    let stock = Stock::new("");
    let second = "nodes={cp2: {roles: [control-plane], address: 10.77.0.12}, cp3: {roles: [control-plane], address: 10.77.0.13}}";
    stock.bake("cp1", "", &[second]);
    stock.sh("mv out.raw cp1.raw");
    DATA.split(' ')
        .for_each(|path| stock.plant("cp1.raw", path));

    stock.bake("cp1", "--base cp1.raw", &[second]);
    stock.assert_there(DATA);
    for node in ["cp2", "pool", "w1"] {
        stock.bake(node, "--base cp1.raw", &[second]);
        stock.assert_gone(DATA);
    }
    assert_eq!(
        findings(&stock.0, &["--no-spec", "out.raw"]),
        Default::default()
    );
    stock.plant("out.raw", "/var/lib/etcd/member/snap/db");
    assert_has(
        &findings(&stock.0, &["--no-spec", "out.raw"])["etcd-data"],
        &["/var/lib/etcd/member"],
    );
}
