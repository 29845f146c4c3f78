//! Add-ons that are plain manifests: files, folders and URLs.

use std::path::Path;

use anyhow::Result;
use nodebake_core::error::Faults;
use nodebake_core::report::Warning;

use super::item::Item;
use crate::fetch::Remote;
use crate::node::inputs::host::{file_name, unreadable};
use crate::node::inputs::manifests::Addon;
use crate::spec::Url;

const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

pub fn at_url(item: &Item, url: &Url) -> Result<Addon> {
    let remote = Remote::manifest(url, item.source.checksum.clone());
    let name = remote
        .name
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned();
    match item.download(&remote)? {
        Some(file) => item.parsed(&name, &remote.name, item.text(&file)?),
        None => Ok(item.absent(&name, remote)),
    }
}

/// Reads the manifests at or below `root`. Hidden files and folders are left out, which also leaves
/// out the state.
pub fn at_path(item: &Item, root: &Path) -> Result<Vec<Addon>> {
    let walk = walkdir::WalkDir::new(root)
        .follow_links(true)
        .sort_by_file_name();
    let entries = walk
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !file_name(entry.path()).starts_with('.'));
    let mut files = entries.collect::<Result<Vec<_>, _>>().map_err(|error| {
        let path = error.path().unwrap_or(root);
        match error.io_error() {
            Some(cause) => unreadable(&item.place, path, cause),
            None => unreadable(&item.place, path, &error),
        }
    })?;
    files.retain(|entry| {
        let ending = entry.path().extension().unwrap_or_default();
        let is_manifest = entry.depth() == 0
            || ENDINGS
                .iter()
                .any(|known| ending.eq_ignore_ascii_case(known));
        is_manifest && !entry.file_type().is_dir()
    });
    let read = |file: &walkdir::DirEntry| {
        let path = file.path();
        item.parsed(
            &file_name(path),
            &path.display().to_string(),
            item.text(path)?,
        )
    };
    let mut addons = Faults::gather(files.iter().map(read))?;
    // kubectl fails on a file with nothing to apply.
    addons.retain(|addon| !addon.objects.is_empty());
    if addons.is_empty() {
        let cause = format!("{} holds no Kubernetes object", root.display());
        let remedy = "put .yaml, .yml or .json manifests there, or remove this add-on";
        item.report.warn(Warning::new(&item.place, cause, remedy));
    }
    Ok(addons)
}
