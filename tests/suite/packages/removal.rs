//! These tests cover `osPackages.remove`.

use super::{BUILDERS, HAS_RPMS, PackageServer};
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::rehearsal;

/// `has NAME [FIELDS]` marks a package as installed, with one file.
const DEBIAN_BASE: &str = r#"
mkdir -p var/lib/dpkg/{info,updates,triggers}
has() {
    printf 'Package: %s\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1.0\nMaintainer: ours\nDescription: none\n%b\n' "$1" "${2:-}" >>var/lib/dpkg/status
    put "usr/share/$1" here; put "var/lib/dpkg/info/$1.list" "/usr/share/$1"
}
has snapd; has server 'Depends: snapd\n'; has rpcbind
has libxtables; has iptables 'Depends: libxtables\n'
has linux-image-6.1.0; has bash 'Essential: yes\n'
"#;

/// The real dpkg and rm, and stand-ins for the programs that dpkg only looks for.
const DPKG: &str = r#"
mkdir -p usr/lib64 var/tmp; ln -s usr/lib64 .; install /bin/sh /bin/rm /usr/bin/dpkg usr/bin
for library in $(ldd /usr/bin/dpkg /bin/sh /bin/rm | grep -o '/lib[^ ]*'); do install -D "$library" ".$library"; done
for name in tar diff dpkg-deb ldconfig start-stop-daemon; do install /dev/null usr/bin/$name; done"#;

/// The script of `stubborn` would stop its removal, if it ran on the machine that chooses.
const RPMS: &str = r#"
rpm_in own cockpit 1.0; rpm_in own cockpit-ws 1.0 'Requires: cockpit'; rpm_in own libmnl 1.0
rpm_in own iptables-nft 1.0 'Provides: iptables\nRequires: libmnl'
printf '%%preun -p <lua>\nerror("the script ran")\n' >>one.spec; sed -i 's/^Name:.*/Name: stubborn/; /^Provides\|^Requires/d' one.spec
rpmbuild --quiet -bb --target x86_64 --define "_topdir $PWD/rpm" one.spec; mv rpm/RPMS/x86_64/* site/own"#;

/// Bakes without `name`, which takes `dependent` with it, and checks all that describes the image.
fn assert_removed_everywhere(site: &PackageServer, name: &str, dependent: &str, kept: &str) {
    let stock = &site.stock;
    let bake = |words: &str, removed: &str| {
        let setting = format!("defaults.osPackages.remove=[{removed}, absent]");
        let outcome = site.run(&format!("bake -n w1 --base base.raw {words}"), &[&setting]);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        setting
    };
    let setting = bake("-o out.raw", name);
    let listed = |image: &str| {
        let sbom: serde_json::Value =
            serde_json::from_str(&stock.0.read(&format!("{image}.cdx.json"))).unwrap();
        let components = sbom["components"].as_array().unwrap();
        [name, dependent, kept].map(|name| components.iter().any(|part| part["name"] == name))
    };
    assert_eq!(listed("out.raw"), [false, false, true]);

    let verify = |image: &str| site.run(&format!("verify -n w1 {image}"), &[&setting]);
    assert_eq!(verify("out.raw").code, Some(0), "{}", verify("out.raw"));
    assert_has(
        &verify("base.raw").stdout,
        &[&format!("{name}: is still installed")],
    );
    let outcome = site.run("verify -n w1 out.raw", &[]);
    assert_eq!(outcome.code, Some(1), "{outcome}");
    assert_has(&outcome.stdout, &["osPackages"]);

    // A prepared base from the first bake must not stand in for another removal.
    bake("-o other.raw", dependent);
    assert_eq!(listed("other.raw"), [true, false, true]);
}

#[test(tier = Release, needs = [PackageServer::DEBIAN_NEEDS])]
fn a_removal_takes_dependents_and_makes_room_but_spares_what_the_node_needs() {
    let site = PackageServer::debian();
    site.stock.change(DEBIAN_BASE);
    let (urls, said) =
        site.lock(&["defaults.osPackages={remove: [snapd, timesyncd, absent], install: [chrony]}"]);
    assert!(
        urls.len() == 1 && urls[0].ends_with("chrony_1.0_amd64.deb"),
        "{urls:?}"
    );
    assert_has(&said, &["removed too: server\n"]);
    rehearsal::stop_before("the refusals");
    for (packages, words) in [
        (
            "{remove: [libxtables]}",
            "also removes `iptables`, which depends on one of these packages, and without it no pod starts",
        ),
        (
            "{remove: [linux-image-6.1.0], required: false}",
            "the machine does not boot",
        ),
        ("{remove: [bash]}", "the base cannot do without"),
        (
            "{remove: [snapd], hold: [server]}",
            "which osPackages installs or holds",
        ),
        (
            "{remove: [snapd], install: [snapd]}",
            "take it out of one list",
        ),
        (
            "{remove: [rpcbind], install: [nfs-common]}",
            "`rpcbind` would be installed again",
        ),
    ] {
        site.assert_refused(packages, &[words]);
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_removal_is_planned_compared_and_never_dropped() {
    const SNAPD: &str = "defaults.osPackages.remove=[snapd]";
    let stock = Stock::new(&Stock::package("snapd", "2.0"));
    assert_has(
        &stock.0.ok(&["plan", "-n", "w1", "--set", SNAPD]),
        &["-snapd"],
    );
    let outcome = stock.0.run(&["diff", "-n", "w1", "--to", SNAPD]);
    assert_has(&outcome.stdout, &["without snapd"]);
    assert_has(&stock.refusal("w1", "", &[SNAPD]), &["--engine guestfs"]);
    assert_eq!(
        stock.bake("w1", "", &["defaults.osPackages.remove=[absent]"]),
        ""
    );
}

#[test(tier = Release, needs = [PackageServer::DEBIAN_NEEDS, Tool("guestfish")])]
fn removed_debs_are_gone_from_the_image_and_all_that_describes_it() {
    let site = PackageServer::debian();
    site.stock.change(&format!("{DEBIAN_BASE}{DPKG}"));
    assert_removed_everywhere(&site, "snapd", "server", "rpcbind");
    site.stock.sh("mkdir out; debugfs -R 'rdump / out' out.raw");
    site.stock.assert_gone("/usr/share/snapd /usr/share/server");
    site.stock.assert_there("/usr/share/rpcbind");
}

#[test(tier = Release, needs = [PackageServer::ROCKY_NEEDS])]
fn removed_rpms_are_gone_from_the_image_and_all_that_describes_it() {
    let site = PackageServer::rocky();
    site.signing(&format!("{BUILDERS}{RPMS}"));
    site.stock
        .change(&format!("{HAS_RPMS}has_rpms ../site/own/*"));
    site.assert_refused(
        "{remove: [libmnl]}",
        &["also removes `iptables-nft`", "no pod starts"],
    );
    let (_, said) =
        site.lock(&["defaults.osPackages={remove: [libmnl, stubborn], required: false}"]);
    assert_has(&said, &["removed too: iptables-nft"]);
    assert_removed_everywhere(&site, "cockpit", "cockpit-ws", "libmnl");
}
