//! The flags that govern downloads.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use nodebake_core::error::bad_input;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Downloads")]
pub struct FetchOptions {
    /// Use no network, and fail with a list of any downloads that are not in the cache; NODEBAKE_OFFLINE=true does the same
    #[arg(long)]
    pub offline: bool,

    /// The lock file, which several specs may share [default: nodebake.lock beside the spec]
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,

    /// Refuse anything that would change nodebake.lock
    #[arg(long)]
    pub locked: bool,

    /// Take downloads from this bundle, which `fetch --output` wrote, and use no network
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,

    /// The folder for downloads and prepared bases (bases with packages and container images installed) [default: $NODEBAKE_CACHE, or nodebake in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

impl FetchOptions {
    pub fn is_offline(&self) -> bool {
        // Any value but a clear "false" means offline, so a misspelt value never allows the
        // network.
        let is_on = |value: String| nodebake_core::values::switch(&value) != Some(false);
        self.offline || self.bundle.is_some() || env_text("NODEBAKE_OFFLINE").is_some_and(is_on)
    }

    pub fn cache_dir(&self) -> Result<PathBuf> {
        let under = |name, rest| Some(env_path(name)?.join(rest));
        self.cache
            .clone()
            .or_else(|| env_path("NODEBAKE_CACHE"))
            .or_else(|| under("XDG_CACHE_HOME", "nodebake"))
            .or_else(|| under("HOME", ".cache/nodebake"))
            .ok_or_else(|| bad_input!("HOME is not set; name a folder for downloads with --cache"))
    }
}

/// Reads an environment variable. An empty variable counts as unset.
pub fn env_text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads an environment variable as a path, which need not be UTF-8. An empty one counts as unset.
pub fn env_path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}
