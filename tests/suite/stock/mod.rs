//! These tests cover the common kinds of base. Each is a small ext4 filesystem that the direct engine bakes and debugfs reads.

mod again;
mod containerd;
mod formats;
mod identity;
mod needs;
mod settings;

use crate::bake::{sh, small};
use crate::cli::with_settings;
use crate::support::Need::{self, All, Tool};
use crate::support::{Outcome, Project};
use crate::verify;

/// The cluster of `cp1`, `w1` and `pool`, with stand-ins for its artifacts, and `base.raw`.
pub struct Stock(pub Project);

impl Stock {
    pub const NEEDS: Need = All(&[Tool("mke2fs"), Tool("debugfs"), Tool("e2fsck")]);

    /// `changes` is a script that runs in the tree of a Debian which has all that a node needs.
    pub fn new(changes: &str) -> Self {
        let stock = Self(verify::project());
        small::tree(&stock.0);
        stock.change(changes);
        stock
    }

    /// Makes the base again. `put PATH TEXT` writes a file.
    pub fn change(&self, script: &str) {
        self.sh(&format!(
            r#"put() {{ mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }}
            umask 022; (cd tree; true
            {script}
            ); rm -f base.raw; mke2fs -q -t ext4 -b 4096 -d tree base.raw 64M"#
        ));
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&self.0, script)
    }

    /// If `settings` choose a Kubernetes release, writes stand-ins for its programs and returns the setting that uses them.
    fn programs_for(&self, settings: &[&str]) -> Option<String> {
        let mut words = (settings
            .iter()
            .filter(|setting| setting.starts_with("kubernetes")))
        .flat_map(|setting| setting.split(['=', ' ', ',']));
        let version = words.find(|word| word.starts_with("v1."))?;
        for entry in self.0.path("bin").read_dir().unwrap() {
            let name = entry.unwrap().file_name();
            let path = format!("{version}/{}", name.display());
            self.0.write(&path, verify::program(version));
        }
        Some(format!("artifacts.binaries={version}"))
    }

    /// Bakes `out.raw`, with `words` as further arguments. The base is `base.raw` unless `words` name another.
    pub fn try_bake(&self, node: &str, words: &str, settings: &[&str]) -> Outcome {
        let base = if words.contains("--base") {
            ""
        } else {
            "--base base.raw"
        };
        let words = format!(
            "bake --engine direct --no-provenance --force -n {node} -o out.raw {base} {words}"
        );
        let programs = self.programs_for(settings);
        let mut settings = settings.to_vec();
        settings.extend(programs.as_deref());
        settings.push("cluster.kubeletServing=selfSigned");
        let words: Vec<_> = words.split_whitespace().collect();
        self.0.run(&with_settings(&words, &settings))
    }

    /// Bakes `out.raw`, copies its files to `out/`, and returns the warnings.
    #[track_caller]
    pub fn bake(&self, node: &str, words: &str, settings: &[&str]) -> String {
        let outcome = self.try_bake(node, words, settings);
        assert_eq!(outcome.code, Some(0), "{outcome}");
        self.sh("e2fsck -fn out.raw; rm -rf out; mkdir out; debugfs -R 'rdump / out' out.raw");
        let start = outcome.stderr.find("warning:");
        start
            .map_or("", |start| &outcome.stderr[start..])
            .to_owned()
    }

    /// Asserts exit status 2 and that there is no output, and returns stderr.
    #[track_caller]
    pub fn refusal(&self, node: &str, words: &str, settings: &[&str]) -> String {
        self.sh("rm -f out.raw");
        let outcome = self.try_bake(node, words, settings);
        assert!(
            outcome.code == Some(2) && !self.0.path("out.raw").exists(),
            "{outcome}"
        );
        outcome.stderr
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        self.0.read(&format!("out{path}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0
            .path(&format!("out{path}"))
            .symlink_metadata()
            .is_ok()
    }

    /// Asserts that the last bake has none of the space-separated `paths`.
    #[track_caller]
    pub fn assert_gone(&self, paths: &str) {
        let left: Vec<_> = paths
            .split_whitespace()
            .filter(|path| self.has(path))
            .collect();
        assert!(left.is_empty(), "{left:?}");
    }

    #[track_caller]
    pub fn assert_there(&self, paths: &str) {
        let gone: Vec<_> = paths
            .split_whitespace()
            .filter(|path| !self.has(path))
            .collect();
        assert!(gone.is_empty(), "{gone:?}");
    }

    pub fn link(&self, path: &str) -> String {
        let target = self.0.path(&format!("out{path}")).read_link();
        target.unwrap_or_default().display().to_string()
    }

    /// Puts a file into an image, as the running node would have.
    pub fn plant(&self, image: &str, path: &str) {
        let parents: Vec<_> = std::path::Path::new(path).ancestors().skip(1).collect();
        for dir in parents.iter().rev().map(|parent| parent.display()) {
            self.sh(&format!("debugfs -R 'stat {dir}' {image} | grep Inode: || debugfs -w -R 'mkdir {dir}' {image}"));
        }
        self.sh(&format!(
            "debugfs -w -R 'write nodebake.yaml {path}' {image}"
        ));
    }

    /// Returns a script that marks a package as installed.
    pub fn package(name: &str, version: &str) -> String {
        format!(
            "mkdir -p var/lib/dpkg; printf 'Package: {name}\\nStatus: install ok installed\\nArchitecture: amd64\\nVersion: {version}\\n\\n' >>var/lib/dpkg/status\n"
        )
    }
}
