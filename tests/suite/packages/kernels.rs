//! A node gets the modules of the kernel that it will boot, and its platform's agents and firmware.

use super::{BUILDERS, HAS_RPMS, PackageServer};
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::rehearsal;

/// `firewall` needs the new kernel's modules, and the new kernel needs the new shell, so neither
/// can be installed first.
const RPM_KERNELS: &str = r#"
for version in 6.12.9 6.12.10; do
    shell=$([ $version = 6.12.9 ] || echo 'Requires: shell >= 2.0')
    rpm_in rocky/9/x86_64 kernel-core $version "Provides: installonlypkg(kernel)\n$shell"
    rpm_in rocky/9/x86_64 kernel-modules-extra $version "Provides: installonlypkg(kernel-module)\nRequires: kernel-core = $version"
done
rpm_in rocky/9/x86_64 firewall 1.0 'Requires: kernel-modules-extra = 6.12.10'
sign_rpms ours site/rocky/9/x86_64/{kernel,firewall}-*; createrepo_c --quiet site/rocky/9/x86_64"#;

const RPM_BASE: &str = r#"
has_rpms ../site/rocky/9/x86_64/kernel-core-6.12.9-*; touch kernel-core-6.12.9
mv usr/lib/modules/6.1.0 usr/lib/modules/6.12.9-1.x86_64; sed -i /br_netfilter/d usr/lib/modules/*/modules.dep"#;

const UBUNTU_PACKAGES: &str = r#"
for abi in 87 100; do
    deb ubuntu linux-image-6.8.0-$abi-generic 6.8.0-$abi
    deb ubuntu linux-modules-extra-6.8.0-$abi-generic 6.8.0-$abi
done
deb ubuntu linux-image-virtual 6.8.0-100 'Depends: linux-image-6.8.0-100-generic\n'
for name in linux-firmware google-guest-agent; do deb ubuntu $name 1.0; done
deb ubuntu walinuxagent 1.0 'Conflicts: rival\n'
publish_debs ubuntu noble"#;

/// The drivers that Ubuntu's cloud image has.
const UBUNTU_BASE: &str = r#"
put usr/lib/os-release 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"'
touch usr/bin/{growpart,chronyd,mount.nfs}; mkdir -p etc/apt/trusted.gpg.d; cp ../ours.asc etc/apt/trusted.gpg.d
printf 'kernel/%s.ko:\n' ahci megaraid_sas nvme virtio_{pci,scsi,net} hv_{vmbus,storvsc,netvsc} vfat udf >>usr/lib/modules/6.1.0/modules.dep
mv usr/lib/modules/6.1.0 usr/lib/modules/6.8.0-87-generic
"#;

fn file_names(urls: &[String]) -> String {
    let names: Vec<_> = urls
        .iter()
        .filter_map(|url| url.rsplit('/').next())
        .collect();
    names
        .join(" ")
        .replace("_amd64.deb", "")
        .replace("-1.x86_64.rpm", "")
}

fn with_rpm_kernels() -> PackageServer {
    let site = PackageServer::rocky();
    site.signing(&format!("{BUILDERS}{RPM_KERNELS}"));
    site.stock.change(&format!("{HAS_RPMS}{RPM_BASE}"));
    site
}

#[test(tier = Bases, needs = [PackageServer::ROCKY_NEEDS])]
fn enterprise_linux_gets_the_modules_of_the_kernel_that_will_boot() {
    let site = with_rpm_kernels();
    let chosen =
        |packages: &str| file_names(&site.lock(&[&format!("defaults.osPackages={packages}")]).0);
    assert_eq!(chosen("{}"), "kernel-modules-extra-6.12.9");
    rehearsal::stop_before("the other choices");
    assert_eq!(
        chosen("{upgrade: true}"),
        "kernel-core-6.12.10 kernel-modules-extra-6.12.10 shell-2.0"
    );
    assert_eq!(
        chosen("{upgrade: true, hold: [kernel-core]}"),
        "kernel-modules-extra-6.12.9 shell-2.0"
    );
    assert_has(
        &chosen("{install: [kernel-core=6.12.10]}"),
        &["kernel-modules-extra-6.12.10"],
    );
    site.stock
        .sh("cd site/rocky/9/x86_64; rm kernel-*-6.12.9-*; createrepo_c --quiet .");
    site.assert_refused(
        "{}",
        &[
            "kernel-modules-extra-6.12.9-1.x86_64",
            "set osPackages.upgrade",
        ],
    );
}

#[test(tier = Bases, needs = [PackageServer::ROCKY_NEEDS])]
fn a_new_kernel_is_installed_beside_the_old_one() {
    let site = with_rpm_kernels();
    let packages = ["defaults.osPackages={upgrade: true, install: [firewall]}"];
    let outcome = site.run("bake -n w1 --base base.raw -o out.raw", &packages);
    assert_eq!(outcome.code, Some(0), "{outcome}");
    let stock = &site.stock;
    stock.sh("mkdir out; debugfs -R 'rdump / out' out.raw");
    assert_eq!(
        stock.sh("rpm --dbpath $PWD/out/var/lib/rpm -qa --qf '%{NAME}-%{VERSION}\\n' | LC_ALL=C sort | xargs"),
        "firewall-1.0 kernel-core-6.12.10 kernel-core-6.12.9 kernel-modules-extra-6.12.10 shell-2.0\n"
    );
    stock.assert_there("/kernel-core-6.12.9 /kernel-core-6.12.10");
}

#[test(tier = Bases, needs = [PackageServer::DEBIAN_NEEDS])]
fn ubuntu_gets_the_drivers_firmware_and_agent_of_its_platform() {
    let site = PackageServer::new();
    site.signing(&format!("{BUILDERS}{UBUNTU_PACKAGES}"));
    site.stock.change(&format!(
        "{UBUNTU_BASE}{}{}put etc/apt/sources.list 'deb {}/ubuntu noble main'",
        Stock::package("linux-image-virtual", "6.8.0-87"),
        Stock::package("linux-image-6.8.0-87-generic", "6.8.0-87"),
        site.server.url()
    ));
    let lock = |settings: &str| site.lock(&[&format!("defaults={settings}")]);
    let chosen = |settings: &str| file_names(&lock(settings).0);
    let old_modules = "linux-modules-extra-6.8.0-87-generic_6.8.0-87";
    assert_eq!(
        chosen("{provider: metal}"),
        format!("linux-firmware_1.0 {old_modules}")
    );
    rehearsal::stop_before("the other platforms");
    assert_eq!(
        chosen("{provider: gce}"),
        format!("google-guest-agent_1.0 {old_modules}")
    );
    assert_eq!(chosen("{provider: azure}"), "walinuxagent_1.0");
    let new_kernel = "linux-image-6.8.0-100-generic_6.8.0-100 linux-image-virtual_6.8.0-100 linux-modules-extra-6.8.0-100-generic_6.8.0-100";
    assert_eq!(
        chosen("{provider: metal, osPackages: {upgrade: true}}"),
        format!("linux-firmware_1.0 {new_kernel}")
    );

    // A platform's package that cannot be had does not stop the bake, unless the spec names it.
    site.stock.change(&Stock::package("rival", "1.0"));
    let (urls, said) = lock("{provider: azure, osPackages: {install: [linux-firmware]}}");
    assert_eq!(file_names(&urls), "linux-firmware_1.0");
    assert_has(&said, &["conflict with the base's"]);
    assert_has(
        &site.stock.0.read("nodebake.lock"),
        &["unavailable = [\"walinuxagent\"]"],
    );
    let named =
        ["defaults={provider: azure, osPackages: {install: [linux-firmware, walinuxagent]}}"];
    let outcome = site.run("fetch --base base.raw", &named);
    assert_eq!(outcome.code, Some(2), "{outcome}");
    assert_has(&outcome.stderr, &["could not supply `walinuxagent`"]);

    site.stock.change(&Stock::package(
        "linux-modules-extra-6.8.0-87-generic",
        "6.8.0-87",
    ));
    assert_eq!(chosen("{osPackages: {upgrade: true}}"), new_kernel);
}
