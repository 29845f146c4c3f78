//! These tests install packages by name, from signed repositories that each test builds and serves on loopback.

mod apt;
mod dnf;
mod kernels;
mod removal;
mod signatures;

use crate::cli::with_settings;
use crate::fetch::server::Server;
use crate::fetch::site::online;
use crate::stock::Stock;
use crate::support::Need::{self, All, Tool};
use crate::support::{Outcome, Run};

/// This script makes two signing keys, and exports them as `ours.asc` and `other.asc`.
const KEYS: &str = r#"
for name in ours other; do
    gpg --batch --passphrase '' --quick-generate-key "$name@example.org" rsa2048 sign
    gpg --armor --export "$name@example.org" >"$name.asc"
done"#;

/// Shell functions that build packages. `deb FOLDER NAME VERSION [FIELDS]` and `rpm_in` write into
/// `site/FOLDER`. `publish_debs FOLDER SUITE...` and `publish_rpms FOLDER` sign and index it.
pub const BUILDERS: &str = r#"
deb() {
    mkdir -p build/DEBIAN "site/$1/pool"
    printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: ours@example.org\nDescription: none\n%b' "$2" "$3" "${4:-}" >build/DEBIAN/control
    dpkg-deb --build build "site/$1/pool/$2_$3_amd64.deb"
}
publish_debs() (
    cd "site/$1"; shift
    for suite; do
        for part in main universe contrib; do
            mkdir -p "dists/$suite/$part/binary-amd64"; apt-ftparchive packages pool >"dists/$suite/$part/binary-amd64/Packages"
        done
        files=$(apt-ftparchive release "dists/$suite")
        printf 'Suite: %s\n%s\n' "$suite" "$files" | gpg --clearsign --local-user ours@example.org >"dists/$suite/InRelease"
    done
)
rpm_in() {
    printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: none\nLicense: none\n%b\n%%description\n%%install\ntouch %%{buildroot}/%s\n%%files\n/%s\n' \
        "$2" "$3" "${4:-}" "$2-$3" "$2-$3" >one.spec
    rpmbuild --quiet -bb --target x86_64 --define "_topdir $PWD/rpm" --define '__os_install_post %{nil}' one.spec
    mkdir -p "site/$1"; mv rpm/RPMS/x86_64/* "site/$1"
}
sign_rpms() { rpmsign --define "__gpg $(command -v gpg)" --define "_gpg_name $1@example.org" --addsign "${@:2}"; }
publish_rpms() { sign_rpms ours "site/$1"/*.rpm; createrepo_c --quiet "site/$1"; }
"#;

/// A shell function for a base's tree, which marks the RPM files that it is given as installed.
pub const HAS_RPMS: &str = r#"
has_rpms() { rpm --root "$PWD" --dbpath /var/lib/rpm --install --justdb --nosignature --nodeps --noscripts "$@"; }
"#;

/// A base image, and a server that serves the project's folder `site`.
pub struct PackageServer {
    pub stock: Stock,
    pub server: Server,
}

impl PackageServer {
    pub const NEEDS: Need = All(&[Stock::NEEDS, Tool("gpg")]);

    pub fn new() -> Self {
        let stock = Stock::new("");
        let server = Server::of_folder(stock.0.path("site"));
        let site = Self { stock, server };
        site.signing(KEYS);
        site
    }

    /// Runs a script that may use the signing keys, and then stops gpg-agent.
    #[track_caller]
    pub fn signing(&self, script: &str) {
        let set_up = "export GNUPGHOME=$PWD/gnupg; mkdir -pm 700 gnupg; trap 'gpgconf --kill gpg-agent' EXIT";
        self.stock.sh(&format!("{set_up}\n{script}"));
    }

    pub fn run(&self, words: &str, settings: &[&str]) -> Outcome {
        let words: Vec<_> = words.split(' ').collect();
        online(&self.stock.0, &with_settings(&words, settings)).outcome()
    }

    /// Locks anew with these settings. Returns the URL of each chosen package, and stderr.
    #[track_caller]
    pub fn lock(&self, settings: &[&str]) -> (Vec<String>, String) {
        let outcome = self.run("fetch --update --base base.raw", settings);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        let lock: serde_json::Value = toml::from_str(&self.stock.0.read("nodebake.lock")).unwrap();
        let sets = lock["packages"].as_array().unwrap().iter();
        let files = sets.flat_map(|set| set["files"].as_array().unwrap());
        let urls = files.map(|file| file["url"].as_str().unwrap().to_owned());
        (urls.collect(), outcome.stderr)
    }

    /// Locks anew with these `osPackages`, and returns each chosen package as `NAME=VERSION`.
    #[track_caller]
    fn choose(&self, packages: &str) -> String {
        let outcome = self.run(
            "fetch --update --base base.raw --json",
            &[&format!("defaults.osPackages={packages}")],
        );
        assert_eq!(outcome.code, Some(0), "{outcome}");
        let listed: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
        let listed = listed["artifacts"].as_array().unwrap().iter();
        let chosen: Vec<_> = listed
            .map(|package| format!("{}={}", package["name"], package["version"]))
            .collect();
        chosen.join(" ").replace('"', "")
    }

    /// Asserts that nodebake refuses these `osPackages` with these words, and leaves the lock file as it was.
    #[track_caller]
    fn assert_refused(&self, packages: &str, words: &[&str]) {
        let lock = || std::fs::read(self.stock.0.path("nodebake.lock")).ok();
        let before = lock();
        let outcome = self.run(
            "fetch --update --base base.raw",
            &[&format!("defaults.osPackages={packages}")],
        );
        assert!(outcome.code == Some(2) && lock() == before, "{outcome}");
        crate::cli::assert_has(&outcome.stderr, words);
    }
}
