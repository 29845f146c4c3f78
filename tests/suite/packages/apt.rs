//! These tests cover the Debian family. `make test-cloud` installs Debian's own packages.

use super::PackageServer;
use crate::cli::assert_has;
use crate::stock::Stock;
use crate::support::Need::{self, All, Tool};
use crate::support::rehearsal;

/// `site/main` has the base's packages, and `site/flat` has one more under the other key.
const REPOSITORIES: &str = r#"
deb() {
    mkdir -p build/DEBIAN "site/$1"
    printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: ours@example.org\nDescription: none\n%b' "$2" "$3" "${4:-}" >build/DEBIAN/control
    dpkg-deb --build build "site/$1/$2_$3_amd64.deb"
}
deb main/pool nfs-common 1.0 'Depends: rpcbind, libc6\nRecommends: extra\n'
deb main/pool nfs-common 2.0 'Depends: rpcbind, libc6\nRecommends: extra\n'
for name in rpcbind extra iptables; do deb main/pool $name 1.0; done
deb main/pool libc6 2.42
deb main/pool timesyncd 2.0
deb main/pool chrony 1.0 'Conflicts: timesyncd\n'
deb main/pool broken 1.0 'Depends: absent\n'
deb flat tool 3.0
mkdir -p site/main/dists/stable/main/binary-amd64
(cd site/main && apt-ftparchive packages pool >dists/stable/main/binary-amd64/Packages)
(cd site/flat && apt-ftparchive packages . | sed 's|\./||' >Packages)
"#;

const NFS: &str = "{install: [nfs-common]}";

impl PackageServer {
    pub const DEBIAN_NEEDS: Need = All(&[Self::NEEDS, Tool("apt-ftparchive"), Tool("dpkg-deb")]);

    pub fn debian() -> Self {
        let site = Self::new();
        site.stock.sh(REPOSITORIES);
        site.release("main/dists/stable", "ours", "");
        site.release("flat", "other", "");
        site.stock.change(&format!(
            "{}{}mkdir -p usr/share/keyrings; cp ../ours.asc usr/share/keyrings
            put etc/apt/mirrors/main.list '# ours\\n{}/main\\tpriority:1'
            put etc/apt/sources.list.d/main.sources 'Types: deb deb-src\\nURIs: mirror+file:///etc/apt/mirrors/main.list\\nSuites: stable\\nComponents: main\\nSigned-By: /usr/share/keyrings/ours.asc'",
            Stock::package("libc6", "2.41"),
            Stock::package("timesyncd", "1.0"),
            site.server.url(),
        ));
        site
    }

    fn release(&self, folder: &str, key: &str, fields: &str) {
        self.signing(&format!(
            "cd site/{folder}; rm -f InRelease; files=$(apt-ftparchive release .)
            printf 'Suite: stable\\n{fields}%s\\n' \"$files\" | gpg --clearsign --local-user {key}@example.org >InRelease"
        ));
    }
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn names_versions_holds_and_upgrades_are_chosen_against_the_bases_database() {
    let site = PackageServer::debian();
    for (packages, chosen) in [
        (NFS, "nfs-common=2.0 rpcbind=1.0"),
        (
            "{debs: [nfs-common=1.0], rpms: [nfs-utils]}",
            "nfs-common=1.0 rpcbind=1.0",
        ),
        ("{install: [libc6]}", ""),
        ("{upgrade: true}", "libc6=2.42 timesyncd=2.0"),
        (
            "{upgrade: true, hold: [libc6], install: [extra]}",
            "extra=1.0 timesyncd=2.0",
        ),
    ] {
        assert_eq!(site.choose(packages), chosen, "{packages}");
    }
    site.stock
        .bake("w1", "", &["defaults.osPackages.hold=[libc6]"]);
    let selections = site
        .stock
        .sh("dpkg --admindir=out/var/lib/dpkg --get-selections | xargs");
    assert_eq!(selections, "libc6 hold timesyncd install\n");
    assert_has(
        &site
            .stock
            .refusal("w1", "", &["defaults.osPackages.hold=[nano]"]),
        &["`nano`", "not installed"],
    );

    site.stock.change("rm usr/bin/iptables");
    assert_eq!(site.choose("{}"), "iptables=1.0");
    let said = site.run("fetch --update --base base.raw", &[]).stderr;
    assert_eq!(
        said.matches("so nodebake adds these packages: iptables\n")
            .count(),
        1,
        "{said}"
    );
    assert_eq!(site.choose("{required: false}"), "");
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn more_repositories_come_with_their_keys_also_from_var_files() {
    let site = PackageServer::debian();
    let project = &site.stock.0;
    let url = format!("{}/flat", site.server.url());
    let with = |repository: &str| format!("{{install: [tool], repositories: [{{{repository}}}]}}");
    assert_eq!(
        site.choose(&with(&format!("url: '{url}', key: other.asc"))),
        "tool=3.0"
    );
    site.assert_refused(
        &with(&format!("url: '{url}', key: ours.asc")),
        &["signature"],
    );

    // An editor on Windows saves files with a byte order mark and CRLF line ends.
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    project.write("key.asc", windows(&project.read("other.asc")));
    project.write(
        "flat.LIST",
        windows(&format!("# tools\ndeb [arch=amd64 trusted=yes] {url} /\n")),
    );
    assert_eq!(
        site.choose(&with("file: flat.LIST, key: key.asc")),
        "tool=3.0"
    );
    site.assert_refused(&with("file: flat.LIST"), &["signature"]);

    let key = project
        .read("other.asc")
        .replace("\n\n", "\n.\n")
        .replace('\n', "\n ");
    project.write(
        "flat.sources",
        format!("Types: deb\nURIs: {url}\nSuites: /\nSigned-By:\n {key}"),
    );
    project.write(
        "vars.json",
        r#"{"extra_debs": "\"tool\"", "extra_rpms": "other", "extra_repos": "flat.sources x.repo", "disable_public_repos": "true"}"#,
    );
    let asked = site.server.requests("stable/InRelease").len();
    let outcome = site.run("fetch --update --base base.raw --var-file vars.json", &[]);
    assert!(
        outcome.code == Some(0) && !outcome.stderr.contains("unsupported"),
        "{outcome}"
    );
    assert_has(&project.read("nodebake.lock"), &["flat/tool_3.0_amd64.deb"]);
    assert_eq!(site.server.requests("stable/InRelease").len(), asked);
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn a_mirror_takes_the_place_of_the_bases_and_the_lock_names_the_original() {
    let site = PackageServer::debian();
    site.stock
        .change("put etc/apt/mirrors/main.list https://packages.invalid/debian");
    let mirror = format!(
        "artifacts.mirrors.packages={{packages.invalid/debian: '{}/main/'}}",
        site.server.url()
    );
    let outcome = site.run(
        "fetch --base base.raw",
        &[&mirror, &format!("defaults.osPackages={NFS}")],
    );
    assert_eq!(outcome.code, Some(0), "{outcome}");
    assert_has(
        &site.stock.0.read("nodebake.lock"),
        &["https://packages.invalid/debian/pool/rpcbind_1.0_amd64.deb"],
    );
    assert_eq!(site.server.requests("rpcbind_1.0_amd64.deb").len(), 1);
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn nothing_of_the_base_runs_here_and_its_sources_name_no_file_of_this_machine() {
    let site = PackageServer::debian();
    let here = site.stock.0.root().display();
    site.stock.change(&format!(
        r#"put etc/apt/apt.conf.d/99hook 'APT::Update::Pre-Invoke {{"touch {here}/ran";}};'
        cp etc/apt/apt.conf.d/99hook etc/apt/apt.conf
        put etc/apt/mirrors/local.list file:{here}/site/flat
        put etc/apt/sources.list 'deb [trusted=yes] file:{here}/site/flat /\ndeb [trusted=yes] mirror+file:/etc/apt/mirrors/local.list /'"#
    ));
    site.assert_refused(
        "{install: [tool]}",
        &["a repository is skipped", "no package `tool`"],
    );
    site.stock.change(&format!(
        "put etc/apt/sources.list 'deb [signed-by={here}/other.asc] {}/flat /'",
        site.server.url()
    ));
    site.assert_refused("{install: [tool]}", &["signature"]);
    assert!(!site.stock.0.path("ran").exists());
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn each_fault_of_the_names_or_the_repository_has_its_own_message() {
    let site = PackageServer::debian();
    site.assert_refused(
        "{install: [nfs-comon]}",
        &[
            "osPackages",
            "no package `nfs-comon`",
            "nearest names are nfs-common",
        ],
    );
    site.assert_refused("{install: [nfs-common=9]}", &["but not `nfs-common=9`"]);
    site.assert_refused("{install: [chrony]}", &["conflict", "timesyncd"]);
    site.assert_refused("{install: [broken]}", &["conflict", "absent"]);
    site.assert_refused("{install: [./tool.deb]}", &["for a file, use `packages`"]);
    site.release("main/dists/stable", "other", "");
    site.assert_refused(NFS, &["signature"]);
    site.release(
        "main/dists/stable",
        "ours",
        "Valid-Until: Sat, 01 Jan 2022 00:00:00 UTC\\n",
    );
    site.assert_refused(NFS, &["has expired"]);
}

#[test(needs = [PackageServer::DEBIAN_NEEDS])]
fn the_lock_holds_its_versions_and_belongs_to_its_base() {
    let site = PackageServer::debian();
    let nfs = format!("defaults.osPackages={NFS}");
    let fetch = |words: &str, code, says: &str| {
        let outcome = site.run(&format!("fetch {words}"), &[&nfs]);
        assert!(
            outcome.code == Some(code) && outcome.to_string().contains(says),
            "{words}: {outcome}"
        );
    };
    fetch("--base base.raw --offline", 2, "offline, and cannot choose");
    assert_has(
        &site.stock.refusal("w1", "", &[&nfs]),
        &["--engine guestfs"],
    );
    fetch("--base base.raw", 0, "2 packages");
    let lock = site.stock.0.read("nodebake.lock");
    // With no base at hand, a bundle gets what is locked.
    fetch("--locked -o bundle.tar", 0, "2 packages");

    site.stock.sh("rm -r .cache site/main/pool/rpcbind*");
    fetch("--base base.raw --locked", 1, "has dropped this file");
    fetch(
        "--base base.raw --locked --bundle bundle.tar",
        0,
        "2 packages",
    );
    assert_eq!(site.server.requests("stable/InRelease").len(), 1);
    assert_eq!(site.stock.0.read("nodebake.lock"), lock);

    site.stock.change(&Stock::package("rpcbind", "1.0"));
    fetch("--base base.raw --locked", 2, "chosen for another base");
    fetch("--base base.raw", 0, "1 packages");
}

#[test(tier = Bases, needs = [PackageServer::DEBIAN_NEEDS])]
fn a_retired_suite_of_the_base_is_passed_over_but_a_wrong_address_is_not() {
    let site = PackageServer::debian();
    let url = site.server.url();
    site.stock.change(
        "sed -i 's/^Suites: .*/& stable-backports stable-security/' etc/apt/sources.list.d/*",
    );
    let (urls, said) = site.lock(&["defaults.osPackages={upgrade: true}"]);
    assert_eq!(urls.len(), 2);
    let (notices, warnings) = said.split_once("warning:").unwrap();
    assert_has(notices, &["the suite stable-backports is passed over"]);
    assert_has(warnings, &["the suite stable-security is passed over"]);
    rehearsal::stop_before("the wrong addresses");

    let own = format!(
        "{{install: [extra], repositories: [{{url: '{url}/main', suite: old, key: ours.asc}}]}}"
    );
    site.assert_refused(&own, &["does not have the suite old"]);
    site.stock
        .change(&format!("put etc/apt/mirrors/main.list {url}/typo"));
    site.assert_refused(NFS, &["does not have the suite stable;"]);
}
