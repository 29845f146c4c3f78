//! These tests cover the Red Hat family. The base holds this machine's own rpm and shell, and is never booted.

use std::process::Command;

use super::PackageServer;
use crate::cli::assert_has;
use crate::support::Need::{self, All, Tool};
use crate::support::Run;

const REPOSITORY: &str = r#"
build() {
    printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: none\nLicense: none\n%b\n%%description\n%%install\nmkdir -p %%{buildroot}/usr/share; echo %s >%%{buildroot}/usr/share/%s\n%%post\necho configured >/etc/%s\n%%files\n/usr/share/%s\n' \
        "$1" "$2" "${3:-}" "$2" "$1" "$1" "$1" >one.spec
    rpmbuild --quiet -bb --target x86_64 --define "_topdir $PWD/rpm" one.spec
}
build shell 1.0 'Provides: /bin/sh'
build shell 2.0 'Provides: /bin/sh'
build nfs-utils 1.0 'Requires: rpcbind'
build nfs-utils 2.0 'Requires: rpcbind\nRecommends: extra'
for name in rpcbind extra unsigned; do build $name 1.0; done
build rival 1.0 'Conflicts: shell'
mkdir -p site/rocky/9/x86_64; cd site/rocky/9/x86_64; mv "$OLDPWD"/rpm/RPMS/x86_64/* .
rpmsign --define "__gpg $(command -v gpg)" --define '_gpg_name ours@example.org' --addsign [!u]*.rpm
createrepo_c --quiet ."#;

const BASE: &str = r#"
put usr/lib/os-release 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\nPLATFORM_ID="platform:el9"'
put etc/dnf/vars/contentdir rocky
put etc/dnf/dnf.conf '[main]'
put etc/rpm/macros '%_dbpath /var/lib/rpm'
mkdir -p etc/pki/rpm-gpg var/tmp usr/lib64; ln -s usr/lib64 .
cp ../ours.asc etc/pki/rpm-gpg/KEY-9
install /bin/sh /usr/bin/rpm usr/bin; cp -rL /usr/lib/rpm/{macros,rpmrc,platform} "$(mkdir usr/lib/rpm; echo usr/lib/rpm)"
for library in $(ldd /usr/bin/rpm /bin/sh | grep -o '/lib[^ ]*'); do install -D "$library" ".$library"; done
rpm --root "$PWD" --dbpath /var/lib/rpm --install --justdb --nosignature ../site/rocky/9/x86_64/shell-1.0-*
"#;

impl PackageServer {
    pub const ROCKY_NEEDS: Need = All(&[
        Self::NEEDS,
        Tool("dnf"),
        Tool("rpmbuild"),
        Tool("rpmsign"),
        Tool("createrepo_c"),
        Tool("guestfish"),
    ]);

    pub fn rocky() -> Self {
        let site = Self::new();
        site.signing(REPOSITORY);
        site.stock.change(&format!(
            r"{BASE}put etc/yum.repos.d/rocky.repo '[baseos]\nbaseurl={}/$contentdir/$releasever/${{basearch}}/\ngpgcheck=0\ngpgkey=file:///etc/pki/rpm-gpg/KEY-$releasever\n\n[local]\nbaseurl=file://{}/site\n\n[off]\nenabled=0\nbaseurl=http://off.invalid'",
            site.server.url(),
            site.stock.0.root().display(),
        ));
        site
    }
}

fn assert_choices_and_refusals(site: &PackageServer) {
    assert_eq!(
        site.choose("{rpms: [nfs-utils=1.0], upgrade: true}"),
        "nfs-utils=1.0-1 rpcbind=1.0-1 shell=2.0-1"
    );
    assert_eq!(site.choose("{upgrade: true, hold: [shell]}"), "");
    site.assert_refused("{install: [nfs-util]}", &["nearest names are nfs-utils"]);
    site.assert_refused("{install: [rival], hold: [shell]}", &["conflict"]);
    // nodebake checks signatures even though the base sets `gpgcheck=0`.
    site.assert_refused("{install: [unsigned]}", &["signature"]);
    let other_key = format!(
        "{{install: [extra], baseRepositories: false, repositories: [{{url: '{}/rocky/9/x86_64', key: other.asc}}]}}",
        site.server.url()
    );
    site.assert_refused(&other_key, &["signature"]);
    assert_eq!(
        site.choose(&other_key.replace("other.asc", "ours.asc")),
        "extra=1.0-1"
    );
}

/// nodebake detects a root that is too small before it installs anything.
fn assert_a_full_root_is_refused(site: &PackageServer, packages: &str) {
    let project = &site.stock.0;
    site.stock.sh("truncate -s 100M big");
    let too_much = [packages, "defaults.files=[{path: /big, source: big}]"];
    let outcome = site.run(
        "bake -n w1 --base base.raw -o small.raw --offline",
        &too_much,
    );
    assert!(
        outcome.code == Some(2) && !project.path("small.raw").exists(),
        "{outcome}"
    );
    assert_has(&outcome.stderr, &["MiB free", "--size"]);
    assert_eq!(
        outcome.stderr.matches("Writing the files").count(),
        1,
        "{outcome}"
    );
}

#[test(needs = [PackageServer::ROCKY_NEEDS])]
fn rpms_are_chosen_from_a_signed_repository_and_installed_from_a_bundle() {
    let site = PackageServer::rocky();
    assert_choices_and_refusals(&site);

    let packages = ["defaults.osPackages={install: [nfs-utils], hold: [rpcbind]}"];
    let stock = &site.stock;
    let project = &stock.0;
    assert_eq!(
        site.run("fetch --base base.raw -o bundle.tar", &packages)
            .code,
        Some(0)
    );
    stock.sh("rm -r .cache site");
    let outcome = site.run(
        "bake -n w1 --base base.raw -o out.raw --bundle bundle.tar --locked",
        &packages,
    );
    assert_eq!(outcome.code, Some(0), "{outcome}");
    stock.sh("e2fsck -fn out.raw; mkdir out; debugfs -R 'rdump / out' out.raw");
    let mut query = Command::new("rpm");
    query
        .arg("--dbpath")
        .arg(project.path("out/var/lib/rpm"))
        .args(["--query", "nfs-utils", "rpcbind"]);
    assert_eq!(
        query.succeeds(),
        "nfs-utils-2.0-1.x86_64\nrpcbind-1.0-1.x86_64\n"
    );
    assert_eq!(stock.text("/etc/nfs-utils"), "configured\n");
    assert_has(&stock.text("/etc/dnf/dnf.conf"), &["excludepkgs=rpcbind"]);
    assert_has(
        &project.read("out.raw.cdx.json"),
        &[
            "pkg:rpm/rocky/nfs-utils@2.0-1",
            "/rocky/9/x86_64/rpcbind-1.0-1.x86_64.rpm",
        ],
    );

    let verify = |image: &str| site.run(&format!("verify -n w1 {image}"), &packages);
    assert_eq!(verify("out.raw").code, Some(0), "{}", verify("out.raw"));
    assert_has(&verify("base.raw").stdout, &["nfs-utils: is not installed"]);

    assert_a_full_root_is_refused(&site, packages[0]);
}
