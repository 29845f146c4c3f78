//! Each distribution that nodebake knows, on a stand-in base.

mod stand_ins;

use nodebake_core::facts::distributions::{DISTRIBUTIONS, Distribution};
use nodebake_core::rootfs::Directory;

use crate::cli::assert_has;
use crate::packages::{BUILDERS, HAS_RPMS, PackageServer};
use crate::stock::Stock;
use crate::support::{Project, rehearsal, repository};
use stand_ins::{Repository, STAND_INS, StandIn};

/// A metalink names the index of a repository, with its size and digest.
const METALINK: &str = r#"
metalink() {
    printf '<?xml version="1.0"?><metalink version="3.0" xmlns="http://www.metalinker.org/"><files><file name="repomd.xml"><size>%s</size><verification><hash type="sha256">%s</hash></verification><resources><url protocol="http" type="http" preference="100">%s/rpms/repodata/repomd.xml</url></resources></file></files></metalink>' \
        "$(stat -c %s site/rpms/repodata/repomd.xml)" "$(sha256sum <site/rpms/repodata/repomd.xml | cut -c -64)" "$1"
}
"#;

fn row_of(os_release: &str, other_file: Option<&str>) -> Option<&'static str> {
    let project = Project::empty();
    project.write("etc/os-release", os_release.replace(r"\n", "\n"));
    if let Some(path) = other_file {
        project.write(path, "");
    }
    let root = Directory::new(project.root());
    Distribution::of(&root).unwrap().map(|row| row.name)
}

impl StandIn {
    /// Makes this the base of `site`, with a repository that has the package `tool`.
    fn set_up(&self, site: &PackageServer) {
        let url = site.server.url();
        let (served, installed) = match self.repository {
            Repository::Apt(folder, suites) => (
                format!("deb {folder} tool 1.0; publish_debs {folder} {suites}"),
                Stock::package("base-files", "1.0"),
            ),
            Repository::Dnf { release, list } => (
                format!(
                    "rm -rf site/release; rpm_in release {release}; list='site/{list}'; mkdir -p \"${{list%/*}}\"
                    case $list in *metalink*) metalink {url} ;; *) echo {url}/rpms/ ;; esac >\"$list\""
                ),
                "has_rpms ../site/release/*\n".to_owned(),
            ),
            Repository::Unreadable => Default::default(),
        };
        site.signing(&format!(
            "{BUILDERS}{METALINK}{served}\nrm -r tree; cp -a plain tree"
        ));
        site.stock.change(&format!(
            "{HAS_RPMS}{installed}put usr/lib/os-release '{}'
            sed -i /br_netfilter/d usr/lib/modules/*/modules.dep; mv usr/lib/modules/* usr/lib/modules/{}\n{}",
            self.os_release,
            self.kernel,
            self.files.replace("SERVER", &url)
        ));
    }
}

#[test]
fn each_row_has_a_stand_in_and_a_line_of_the_support_matrix() {
    let page = std::fs::read_to_string(repository("docs/support.md")).unwrap();
    for row in DISTRIBUTIONS {
        assert!(
            STAND_INS.iter().any(|base| base.row == row.name),
            "{}",
            row.name
        );
        assert!(
            page.contains(&format!("\n| {} |", row.name)),
            "{}",
            row.name
        );
    }
    for base in STAND_INS {
        let marker = Some("etc/rpi-issue").filter(|path| base.files.contains(path));
        assert_eq!(row_of(base.os_release, marker), Some(base.row));
    }
}

#[test]
fn a_rebuild_or_a_derivative_has_the_row_of_its_parent() {
    for (os_release, row) in [
        (
            r"ID=ol\nID_LIKE=fedora\nVERSION_ID=9.5\nPLATFORM_ID=platform:el9",
            Some("Enterprise Linux 9"),
        ),
        (
            r"ID=acme\nID_LIKE=fedora\nVERSION_ID=40\nPLATFORM_ID=platform:el8",
            Some("Enterprise Linux 7 and 8"),
        ),
        (
            r"ID=acme\nVERSION_ID=1\nPLATFORM_ID=platform:el10",
            Some("Enterprise Linux 10"),
        ),
        (
            r"ID=pop\nID_LIKE='ubuntu debian'\nVERSION_ID=22.04",
            Some("Ubuntu 21 to 24"),
        ),
        (
            r"ID=debian\nVERSION_CODENAME=sid",
            Some("Debian 11 and later"),
        ),
        (r"ID=devuan\nID_LIKE=debian\nVERSION_ID=5", None),
        (r"ID=photon\nVERSION_ID=5.0", None),
    ] {
        assert_eq!(row_of(os_release, None), row, "{os_release}");
    }
}

#[test(needs = [Stock::NEEDS])]
fn a_distribution_with_no_row_bakes_with_a_warning() {
    let stock = Stock::new(r"put usr/lib/os-release 'ID=photon\nVERSION_ID=5.0'");
    let words = [
        "does not know photon 5.0",
        "what its packages are called",
        "cgroup v2",
    ];
    assert_has(&stock.bake("w1", "", &[]), &words);
}

#[test(needs = [Stock::NEEDS])]
fn a_distribution_without_a_package_of_cni_plugins_gets_the_upstream_release() {
    let stock = Stock::new(r"rm -r opt/cni; put usr/lib/os-release 'ID=rocky\nVERSION_ID=10.0'");
    // Offline, nodebake lists what it would download.
    let said = stock.refusal("w1", "", &["artifacts=null"]);
    assert!(
        said.contains("/cni-plugins-linux") && !said.contains("/runc"),
        "{said}"
    );
    assert!(
        !stock
            .refusal("w1", "", &[])
            .contains("containernetworking-plugins")
    );
    stock.change("sed -i s/10.0/9.6/ usr/lib/os-release");
    assert_has(
        &stock.refusal("w1", "", &["artifacts=null"]),
        &["package containernetworking-plugins"],
    );
}

#[test(needs = [Stock::NEEDS])]
fn each_family_is_told_its_guest_agents_package_and_red_hats_is_started() {
    let stock = Stock::new("touch usr/bin/chronyd");
    let wants = "/etc/systemd/system/multi-user.target.d/nodebake-agent.conf";
    assert_has(
        &stock.bake("w1", "", &["defaults.provider=gce"]),
        &["package google-guest-agent"],
    );
    stock.assert_gone(wants);
    stock.change(r"put usr/lib/os-release 'ID=rocky\nVERSION_ID=9.6'");
    assert_has(
        &stock.bake("w1", "", &["defaults.provider=azure"]),
        &["package WALinuxAgent"],
    );
    assert_has(&stock.text(wants), &["Wants=waagent.service"]);
}

#[test]
fn variable_files_upgrade_the_base_unless_the_spec_says_otherwise() {
    let project = Project::empty();
    project.write(
        "vars.json",
        r#"{"kubernetes_semver": "v1.34.3", "distribution": "Amazon Linux"}"#,
    );
    let spec = || project.ok(&["spec", "--var-file", "vars.json"]);
    assert_has(&spec(), &["upgrade: true", "osFamily: redhat"]);
    let own = "apiVersion: nodebake/v1\ndefaults: {osPackages: {upgrade: false}}\nnodes: {cp: {roles: [control-plane], address: 192.0.2.1}}";
    project.write("nodebake.yaml", own);
    assert!(!spec().contains("upgrade: true"));
}

#[test(tier = Bases, needs = [PackageServer::DEBIAN_NEEDS, PackageServer::ROCKY_NEEDS])]
fn each_stand_in_is_named_and_judged_by_its_row_and_gets_packages_from_its_repositories() {
    let site = PackageServer::new();
    let project = &site.stock.0;
    site.signing(&format!(
        "{BUILDERS}rpm_in rpms tool 1.0; publish_rpms rpms; gpg --export ours@example.org >ours.gpg; cp -a tree plain"
    ));
    for base in STAND_INS {
        base.set_up(&site);
        let words =
            "bake -n w1 --engine direct --skip-tags artifacts --force --base base.raw -o out.raw";
        let outcome = site.run(
            words,
            &["defaults.provider=vsphere", "kubernetes.version=v1.35.0"],
        );
        assert_eq!(outcome.code, Some(0), "{}: {outcome}", base.row);
        assert_has(&outcome.stderr, &[base.modules]);
        assert!(!outcome.stderr.contains("does not know"), "{outcome}");
        let name = format!("\"{}-kube-v1.35.0-w1\"", base.image);
        assert_has(&project.read("out.raw.manifest.json"), &[&name]);
        let kubelet = site
            .stock
            .sh("debugfs -R 'cat /etc/kubernetes/kubelet-config.yaml' out.raw");
        assert_eq!(
            kubelet.contains("failCgroupV1: false"),
            base.boots_with_cgroup_v1,
            "{}",
            base.row
        );

        let tool = ["defaults.osPackages={install: [tool], required: false}"];
        if let Repository::Unreadable = base.repository {
            let outcome = site.run("fetch --update --base base.raw", &tool);
            assert_eq!(outcome.code, Some(2), "{outcome}");
            assert_has(&outcome.stderr, &["rpm 4.16 or later"]);
        } else {
            let (urls, _) = site.lock(&tool);
            assert!(
                urls.len() == 1 && urls[0].contains("/tool"),
                "{}: {urls:?}",
                base.row
            );
        }
        rehearsal::stop_before("the other distributions");
    }
}
