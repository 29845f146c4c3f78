//! These tests cover what a base keeps of the machine that it was built on.

use crate::stock::Stock;

const DEVICES: &str =
    "/etc/lvm/devices/system.devices /etc/lvm/devices/backup/system.devices-1 /etc/blkid.tab";
const ENROLLMENTS: &str = "/etc/pki/consumer/key.pem /etc/pki/entitlement/1-key.pem /etc/krb5.keytab
    /etc/sysconfig/rhn/systemid /etc/ipa/default.conf /var/lib/sss/db/cache.ldb /var/lib/samba/private/secrets.tdb
    /var/lib/puppet/ssl/private_keys/a.pem /etc/salt/pki/minion/minion.pem
    /var/lib/ubuntu-advantage/private/machine-token.json";
const HISTORY: &str = "/etc/shadow- /var/mail/root /root/initial-setup-ks.cfg /var/lib/rpm/__db.001 /var/lib/yum/uuid";
const SETTINGS: &str =
    "/etc/lvm/lvm.conf /etc/pki/rhui/key.pem /etc/krb5.conf /var/spool/cron/root";
const IFCFG: &str = "/etc/sysconfig/network-scripts/ifcfg-eth0";
const PROFILE: &str = "/etc/NetworkManager/system-connections/eth0.nmconnection";

#[test(needs = [Stock::NEEDS])]
fn clones_keep_the_bases_settings_and_nothing_of_its_machine() {
    let paths = [DEVICES, ENROLLMENTS, HISTORY, SETTINGS]
        .join(" ")
        .replace('\n', " ");
    let stock = Stock::new(&format!(
        r"for path in {paths}; do put .$path old; done
        put .{IFCFG} 'DEVICE=eth0\nHWADDR=52:54:00:00:00:01\nDHCP_HOSTNAME=builder'
        put .{PROFILE} '[ethernet]\nmac-address=52:54:00:00:00:01\ncloned-mac-address=stable'"
    ));
    stock.bake("pool", "", &[]);
    stock.assert_gone(&[DEVICES, ENROLLMENTS, HISTORY].join(" "));
    stock.assert_there(SETTINGS);
    assert_eq!(stock.text(IFCFG), "DEVICE=eth0\n");
    assert_eq!(
        stock.text(PROFILE),
        "[ethernet]\ncloned-mac-address=stable\n"
    );

    stock.bake("pool", "", &["defaults.sysprep.keep=[enrollment, network]"]);
    stock.assert_there(ENROLLMENTS);
    assert!(stock.text(IFCFG).contains("HWADDR"));

    // An addressed node also boots from another disk than the one that the base was built on.
    stock.bake("w1", "", &[]);
    stock.assert_gone(DEVICES);
    stock.assert_there(ENROLLMENTS);
}
