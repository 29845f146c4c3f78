//! The downloads, opened: releases as folders of programs, and images as archives.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::plan::Effect;
use nodebake_core::plan::{Action, Entry, HostFile, Outline, PackageFile, Packages, Preload};

use super::folder::Folder;
use super::local::{narrowed, read_archive};
use crate::fetch::{Download, Downloads, Fetched, NeededDownload, Pull};

#[derive(Default)]
pub struct Downloaded {
    pub releases: BTreeMap<Download, Folder>,
    /// The digest of each release that is locked, whether or not the cache has it.
    pub pins: BTreeMap<Download, Digest>,
    pub images: BTreeMap<Pull, Preload>,
    packages: BTreeMap<Digest, HostFile>,
}

impl Downloaded {
    pub fn open(downloads: Downloads) -> Result<Self> {
        let mut opened = Self::default();
        for (needed, Fetched { path, digest, .. }) in downloads {
            if let NeededDownload::File(download) = &needed {
                opened.pins.insert(download.clone(), digest.clone());
            }
            match (needed, path) {
                (NeededDownload::File(download), Some(path)) => {
                    let name = program_name(&download);
                    let place = download.name.clone();
                    let folder = if download.is_archive {
                        Folder::read(&path, place)?
                    } else {
                        Folder::of([(name.to_owned(), path.clone())], &path, place)?
                    };
                    opened.releases.insert(download, folder);
                }
                (NeededDownload::Addon(_), _)
                | (NeededDownload::File(_) | NeededDownload::Packages(_), None) => {}
                (NeededDownload::Packages(set), Some(folder)) => {
                    for PackageFile { digest, .. } in set.files {
                        let path = folder.join(digest.hex());
                        opened
                            .packages
                            .insert(digest, HostFile::new(&path, &path.metadata()?));
                    }
                }
                (NeededDownload::Image(pull), None) => {
                    opened
                        .images
                        .insert(pull.clone(), Preload::Locked(pull.name, digest));
                }
                (NeededDownload::Image(pull), Some(path)) => {
                    let archive = read_archive(&path)
                        .and_then(|archive| narrowed(&archive, pull.os, Some(pull.arch)))
                        .with_context(|| format!("reading the download of {}", pull.name))?;
                    opened
                        .images
                        .insert(pull, Preload::Downloaded(archive, digest));
                }
            }
        }
        Ok(opened)
    }

    /// Moves the packages that were chosen into the Plan.
    pub fn place_packages(&self, Outline { plan, packages, .. }: &mut Outline) -> Result<()> {
        let Packages::Chosen { step, set } = packages else {
            return Ok(());
        };
        let mut files = Vec::new();
        for package in &set.files {
            let file = self.packages.get(&package.digest);
            let file = file.with_context(|| format!("{} was not downloaded", package.name))?;
            plan.packages.insert(file.path.clone(), package.clone());
            files.push(file.clone());
        }
        if !files.is_empty() {
            plan.entries.push(Entry {
                step,
                action: Action::Packages(files),
                on_change: Effect::NewImage.into(),
            });
        }
        Ok(())
    }
}

/// runc's file is named after its architecture.
fn program_name(download: &Download) -> &str {
    match download.file_name() {
        name if name.starts_with("runc.") => "runc",
        name => name,
    }
}
