//! Small bases with real package databases, and copies of one Go program.

use crate::bake::{sh, small};
use crate::support::Project;

/// The copies that scanners judge by their modules: one that no package has, and one from a vendor's
/// package. A third copy, `/usr/bin/own`, is from the distribution.
pub const FOREIGN_PROGRAMS: [&str; 2] = ["/opt/agent/bin/agent", "/usr/bin/vendors"];

const PROGRAMS: &str = "
for path in opt/agent/bin/agent usr/bin/vendors usr/bin/own; do install -D program tree/$path; done
";

const DEBIAN: &str = r#"
printf 'ID=debian\nVERSION_ID="12"\n' >tree/usr/lib/os-release
echo 12.5 >tree/etc/debian_version
mkdir -p tree/var/lib/dpkg/info
package() {
    printf 'Package: %s\nStatus: install ok installed\nMaintainer: %s\nArchitecture: amd64\n' "$1" "${4:-Team <team@lists.debian.org>}"
    [ -z "$3" ] || echo "Source: $3"
    printf 'Version: %s\n\n' "$2"
}
{
    package bash 5.2.15-2 ''
    package libssl3 3.0.11-1~deb12u1 openssl
    package bsdutils 1:2.38.1-5+b1 'util-linux (2.38.1-5)'
    package zlib1g 1:1.2.13.dfsg-1 zlib
    package linux-image-6.1.0-18-cloud-amd64 6.1.76-1 linux
    package own 1.0-1 ''
    package vendors 1.0-1 '' 'Docker <support@docker.com>'
} >tree/var/lib/dpkg/status
for name in own:amd64 vendors; do
    echo /usr/bin/${name%:*} >tree/var/lib/dpkg/info/$name.list
    (cd tree; md5sum usr/bin/${name%:*}) >tree/var/lib/dpkg/info/$name.md5sums
done
"#;

/// `build SOURCE PACKAGE VERSION TAGS FILE` builds a package whose source has another name.
const RPMS: &str = r#"
build() {
    printf 'Name: %s\nVersion: %s\nRelease: 3.el9\nSummary: s\nLicense: MIT\nBuildArch: noarch\n%b\n%%description\nd\n' "$1" "$3" "$4" >package.spec
    printf '%%package -n %s\nSummary: s\n%%description -n %s\nd\n' "$2" "$2" >>package.spec
    printf '%%install\ninstall -D /dev/null %%{buildroot}%s\n%%files -n %s\n%s\n' "$5" "$2" "$5" >>package.spec
    HOME=$PWD rpmbuild -bb --quiet --define '__os_install_post %{nil}' package.spec
}
build openssl openssl-libs 3.0.7 "Epoch: 1\nVendor: $vendor" /usr/bin/own
build nodejs npm 18.1.0 "Vendor: $vendor\nModularityLabel: nodejs:18:9040:abc" /usr/bin/npm
build linux kernel-core 5.14.0 "Vendor: $vendor" /boot/vmlinuz
build tools vendors 1.0 'Vendor: Docker' /usr/bin/vendors
HOME=$PWD rpm --dbpath "$PWD/tree/var/lib/rpm" -i --justdb --nodeps rpmbuild/RPMS/noarch/*.rpm
"#;

/// Makes `base.raw`, a Debian 12. `program` is the Go program.
pub fn debian(project: &Project, program: &[u8]) {
    make(project, program, DEBIAN);
}

/// Makes `base.raw` with an rpm database, as the distribution whose `os-release` has these values.
pub fn with_rpms(project: &Project, program: &[u8], id: &str, release: &str) {
    let (vendor, file, text) = match id {
        "almalinux" => ("AlmaLinux", "almalinux-release", "AlmaLinux release"),
        "amzn" => ("Amazon Linux", "system-release", "Amazon Linux release"),
        _ => ("VMware, Inc.", "photon-release", "VMware Photon OS"),
    };
    let script = format!(
        "printf 'ID={id}\\nVERSION_ID={release}\\n' >tree/usr/lib/os-release
        echo '{text} {release} (Test)' >tree/etc/{file}
        vendor='{vendor}'
        {RPMS}"
    );
    make(project, program, &script);
}

fn make(project: &Project, program: &[u8], script: &str) {
    small::tree(project);
    project.write("program", program);
    // The disk has room for real programs only if the Go program is a real one.
    let size = if program.len() > 1 << 20 { 400 } else { 32 };
    sh(
        project,
        &format!("{PROGRAMS}{script}\nmke2fs -q -t ext4 -b 4096 -d tree base.raw {size}M"),
    );
}
