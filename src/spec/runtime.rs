//! The settings of container runtimes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodebake_core::document::OneOrMore;
use nodebake_core::platform::keywords;
use nodebake_core::values::{checked_text, only, web_url};

use super::overrides::Config;
use super::section::section;
use crate::release::Version;

checked_text!(
    MirroredRegistry,
    "a registry's host, such as docker.io or registry.example.org:5000, or `_default`",
    |text| text == "_default" || is_host(text)
);
checked_text!(
    MirrorUrl,
    "a mirror's URL with no password or query, such as https://mirror.example.org",
    |text| text.starts_with("http") && only(text, "-.:[]_/~") && web_url(text).is_some()
);

fn is_host(text: &str) -> bool {
    only(text, "-.:[]") && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
}

keywords! {
    #[derive(Default)]
    PreloadTime {
        #[default]
        FirstBoot = "firstBoot",
        Bake = "bake",
    }
}

section! {
    Containerd {
        /// Installs containerd, runc, crictl and the CNI plugins from the artifacts. With `bootstrap: kubeadm` the default is true, unless the base has containerd and `version` is not set. With `static` it is true only in a bake whose base has no containerd, if programs are downloaded. On Windows it installs containerd alone, and the default is whether `containerd.exe` is among the binaries.
        install: Option<bool>,
        /// The release to install, or else the release that the base has. From 2.0 on, `config.toml` is in format 3, and from 2.3 on in format 4. Before that, or when the version is not known, it is in format 2, which containerd 2 reads too.
        version: Option<Version>,
        /// For each registry, such as `docker.io`, the URLs to try before it, in order. `_default` stands for every other registry, from containerd 1.7.
        mirrors: BTreeMap<MirroredRegistry, OneOrMore<MirrorUrl>>,
        /// When the container images go into containerd's store. With `bake`, first boot unpacks nothing, and only the pause image's archive is kept. That runs the image's own containerd, so it needs libguestfs. Overlays and updates always import at boot.
        preload: PreloadTime,
        /// A TOML file in format 2, 3 or 4, merged into `config.toml` key by key.
        config_file: Option<PathBuf>,
        /// Merged into `config.toml`, after `configFile`. The keys of any format work.
        config: Config,
    }
}

section! {
    RuntimeConfig {
        /// Merged into the runtime's configuration.
        config: Config,
    }
}
