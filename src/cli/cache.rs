//! `nodebake cache`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{HumanBytes, HumanDuration};
use nodebake_core::cache::{LAYOUT, PreparedCache};
use nodebake_core::report::Reporter;
use nodebake_disk::Size;
use serde_json::json;

use super::printing::{Printing, print_json};
use crate::fetch::FetchOptions;

/// The folders that nodebake makes in its cache.
const SUBFOLDERS: [&str; 9] = [
    "blobs", "digests", "images", "locks", "names", "prepared", "programs", "tmp", "unpacked",
];

#[derive(clap::Args)]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,

    /// The cache folder [default: $NODEBAKE_CACHE, or nodebake in $XDG_CACHE_HOME or ~/.cache]
    #[arg(long, value_name = "DIR", global = true)]
    cache: Option<PathBuf>,

    #[command(flatten)]
    printing: Printing,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove the prepared bases (bases with packages and container images installed), which a bake can recreate
    Prune {
        /// Keep the most recently used prepared bases, up to this total size, such as 2G
        #[arg(long, value_name = "SIZE")]
        keep: Option<Size>,

        /// Also remove the downloads, which an offline bake needs
        #[arg(long, conflicts_with = "keep")]
        all: bool,
    },
}

impl Cache {
    pub fn run(self, report: &dyn Reporter, out: &mut dyn Write) -> Result<()> {
        let dir = FetchOptions {
            cache: self.cache,
            ..Default::default()
        }
        .cache_dir()?;
        let prepared = PreparedCache::within(&dir, u64::MAX);
        let root = dir.join(LAYOUT);
        match self.action {
            // Only nodebake's own subfolders are removed, as the user's folder may hold other
            // files.
            Some(Action::Prune { all: true, .. }) => {
                for part in SUBFOLDERS
                    .map(|name| root.join(name))
                    .iter()
                    .filter(|part| part.exists())
                {
                    std::fs::remove_dir_all(part)
                        .with_context(|| format!("removing {}", part.display()))?;
                }
            }
            Some(Action::Prune { keep, .. }) => {
                prepared.shrink_to(keep.map_or(0, |size| size.0))?
            }
            None => {}
        }
        let entries = prepared.entries();
        let others = SUBFOLDERS.iter().filter(|name| **name != "prepared");
        let downloads: u64 = others.map(|name| size_of(&root.join(name))).sum();
        if self.printing.json {
            let entries = entries.iter().map(|entry| {
                let used = humantime::format_rfc3339_seconds(entry.used).to_string();
                json!({"path": entry.path, "size": entry.size, "used": used})
            });
            return print_json(
                out,
                "cache",
                json!({"path": dir, "downloads": downloads, "prepared": entries.collect::<Vec<_>>()}),
                report,
            );
        }
        writeln!(
            out,
            "{}\n{:>11}  downloads, and what is unpacked from them",
            dir.display(),
            HumanBytes(downloads).to_string()
        )?;
        for entry in entries {
            let age = HumanDuration(entry.used.elapsed().unwrap_or_default());
            writeln!(
                out,
                "{:>11}  a prepared base, used {age} ago",
                HumanBytes(entry.size).to_string()
            )?;
        }
        Ok(())
    }
}

fn size_of(dir: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
    entries
        .filter_map(|entry| entry.metadata().ok().filter(|metadata| metadata.is_file()))
        .map(|metadata| metadata.len())
        .sum()
}
