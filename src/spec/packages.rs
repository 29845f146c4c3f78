//! Packages by name.

use std::path::PathBuf;

use nodebake_core::platform::OsFamily;
use nodebake_core::values::{checked_text, only};

use super::artifacts::Url;
use super::section::section;

checked_text!(PackageName, "a package's name, such as nfs-common", is_name);
checked_text!(
    WantedPackage,
    "a package's name or NAME=VERSION; for a file, use `packages`",
    |text| match text.split_once('=') {
        Some((name, version)) => is_name(name) && !version.is_empty() && only(version, "+-.:~^_"),
        None => is_name(text),
    }
);
checked_text!(
    Suite,
    "a suite or component, such as trixie or main",
    |text| { !text.is_empty() && only(text, "+-._/") }
);

/// Whether `text` is a package name. A trailing `-` is refused, as it tells apt to remove the
/// package.
fn is_name(text: &str) -> bool {
    let is_file = [".deb", ".rpm"].iter().any(|ending| text.ends_with(ending));
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && only(text, "+-._")
        && !text.ends_with('-')
        && !is_file
}

section! {
    OsPackages {
        /// Package names, each optionally with `=VERSION`. Their dependencies are installed too.
        install: Vec<WantedPackage>,
        /// More packages, only for a base of the Debian family.
        debs: Vec<WantedPackage>,
        /// More packages, only for a base of the Red Hat family.
        rpms: Vec<WantedPackage>,
        /// Packages to remove, together with those that depend on them. A name that is not installed is ignored.
        remove: Vec<PackageName>,
        /// Installs the packages that the node needs and that are missing from the base.
        required: bool = true,
        /// Upgrades the base's packages. The default is true with image-builder's variable files.
        upgrade: bool,
        /// Packages that neither `upgrade` nor the node's own package manager may upgrade.
        hold: Vec<PackageName>,
        /// Turns off the base's automatic upgrades, which could restart the container runtime. The default is true on Windows, where they restart the machine, and otherwise false.
        freeze: Option<bool>,
        /// More repositories to choose from. They are not written into the image.
        repositories: Vec<Repository>,
        /// Whether to choose from the base's own repositories too.
        base_repositories: bool = true,
    }
}

section! {
    Repository {
        /// The repository's URL. Give one of `url` and `file`.
        url: Option<Url>,
        /// The apt suite. Without one, the repository is a flat repository, like those of pkgs.k8s.io.
        suite: Option<Suite>,
        /// The apt components. With a `suite`, the default is `main`.
        components: Vec<Suite>,
        /// A `.list`, `.sources` or `.repo` file. A file for the other distribution family is ignored.
        file: Option<PathBuf>,
        /// A file with the OpenPGP key that signs the repository. A `url` needs one, unless the base trusts that key.
        key: Option<PathBuf>,
    }
}

/// The text must be the same on every machine, so a file is known by its name alone. A URL's query
/// is left out, as it may be a secret.
impl std::fmt::Display for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let url = self.url.iter().filter_map(|url| url.0.split('?').next());
        let file = self
            .file
            .iter()
            .filter_map(|path| path.file_name()?.to_str());
        let suites = self.suite.iter().chain(&self.components);
        let words: Vec<&str> = url
            .chain(file)
            .chain(suites.map(|suite| &**suite))
            .collect();
        f.write_str(&words.join(" "))
    }
}

impl OsPackages {
    pub fn wanted(&self, family: OsFamily) -> impl Iterator<Item = &WantedPackage> {
        let own: &[_] = match family {
            OsFamily::Debian => &self.debs,
            OsFamily::Redhat => &self.rpms,
            OsFamily::Other => &[],
        };
        self.install.iter().chain(own)
    }
}

impl WantedPackage {
    pub fn name(&self) -> &str {
        self.split('=').next().unwrap_or_default()
    }
}
