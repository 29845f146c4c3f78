//! The settings of container runtimes.

use super::Config;
use super::section::section;

section! {
    Containerd {
        /// Merged into `config.toml`.
        config: Config,
    }
}

section! {
    RuntimeConfig {
        /// Merged into the runtime's configuration.
        config: Config,
    }
}
