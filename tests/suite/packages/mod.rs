//! These tests install packages by name, from signed repositories that each test builds and serves on loopback.

mod apt;
mod dnf;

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

/// A base image, and a server that serves the project's folder `site`.
struct PackageServer {
    stock: Stock,
    server: Server,
}

impl PackageServer {
    const NEEDS: Need = All(&[Stock::NEEDS, Tool("gpg")]);

    fn new() -> Self {
        let stock = Stock::new("");
        let server = Server::of_folder(stock.0.path("site"));
        let site = Self { stock, server };
        site.signing(KEYS);
        site
    }

    /// Runs a script that may use the signing keys, and then stops gpg-agent.
    #[track_caller]
    fn signing(&self, script: &str) {
        let set_up = "export GNUPGHOME=$PWD/gnupg; mkdir -pm 700 gnupg; trap 'gpgconf --kill gpg-agent' EXIT";
        self.stock.sh(&format!("{set_up}\n{script}"));
    }

    fn run(&self, words: &str, settings: &[&str]) -> Outcome {
        let words: Vec<_> = words.split(' ').collect();
        online(&self.stock.0, &with_settings(&words, settings)).outcome()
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
