//! Asks the servers for anything newer than a release, an image or a base. Nothing is stored.

use anyhow::{Result, ensure};
use nodebake_core::digest::Digest;
use nodebake_core::error::refuse;
use nodebake_core::oci::ImageName;

use super::cache::Cache;
use super::fetcher::{CacheMode, Fetcher};
use super::http::{Http, Refused};
use super::lock::Pins;
use super::needed::{Download, NeededDownload};
use super::registry::Repository;
use super::released::ReleasedFile;
use super::session::Session;
use super::url;
use crate::release::Version;
use crate::spec::Spec;

/// Projects sometimes skip a patch number, so the search ends only after this many in a row are missing.
const MAX_MISSING_PATCHES: u64 = 3;
/// This ends the search on a server that has an answer for every URL.
const MAX_PATCHES: u64 = 200;

pub struct Servers<'a> {
    http: Http<'a>,
    cache: Cache<'a>,
    spec: &'a Spec,
    pins: Pins,
}

/// A tag that is a version, such as `v1.12.1`, `3.10` or `1.30.1-alpine`.
struct VersionTag<'a> {
    /// All but the patch number: the text up to the minor, and what follows the numbers.
    series: (&'a str, Option<&'a str>),
    patch: u64,
}

impl<'a> Servers<'a> {
    pub fn new(fetcher: &'a Fetcher<'a>) -> Result<Self> {
        if fetcher.options.is_offline() {
            refuse!(
                "`outdated` needs the network; leave out --offline and --bundle, and unset NODEBAKE_OFFLINE"
            );
        }
        Ok(Self {
            http: Http::new(fetcher.private_roots()?, fetcher.report),
            cache: fetcher.cache(CacheMode::Use)?,
            spec: &fetcher.cluster.spec,
            pins: Pins::read(&fetcher.lock_path())?,
        })
    }

    pub fn pinned(&self, needed: &NeededDownload) -> Option<Digest> {
        self.pins.get(needed)
    }

    pub fn pinned_releases(&self) -> impl Iterator<Item = ReleasedFile> {
        (self.pins.files.keys()).filter_map(|url| ReleasedFile::parse(url))
    }

    /// Returns the newest patch release that has this file, which may be the file's own `version`.
    ///
    /// Neither a mirror nor most upstream servers list their releases, so this asks for the checksum
    /// of one patch after another.
    pub fn newest_patch(&self, file: &ReleasedFile, version: &Version) -> Result<String> {
        let of_patch = |patch| format!("{}.{}.{patch}", version.major, version.minor);
        let mut newest = version.patch;
        for patch in (1..=MAX_PATCHES).map(|step| version.patch.saturating_add(step)) {
            if patch - newest > MAX_MISSING_PATCHES {
                break;
            }
            if self.has(&file.in_version(&of_patch(patch)))? {
                newest = patch;
            }
        }
        // A wrong mirror has no release at all, which must not pass for having no newer one.
        ensure!(
            newest > version.patch || self.has(file)?,
            "{} has no checksum of the present release either; check the version, and artifacts.mirrors",
            url::shown(&file.checksums(&self.spec.artifacts.mirrors))
        );
        Ok(format!("v{}", of_patch(newest)))
    }

    fn has(&self, file: &ReleasedFile) -> Result<bool> {
        let mirrors = &self.spec.artifacts.mirrors;
        let download = file.download(mirrors);
        let list = file.checksums(mirrors);
        match self.ask(&download, |session| session.listed(&download, &list)) {
            Ok(listed) => Ok(listed.is_some()),
            // A bucket that may not be listed answers 403 for a missing file.
            Err(error) if matches!(Refused::status_of(&error), Some(403 | 404)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Returns the digest that the file's publisher lists for it now.
    pub fn published_digest(&self, download: &Download) -> Result<Digest> {
        self.ask(download, |session| session.expected_digest(download))
    }

    fn ask<T>(&self, download: &Download, ask: impl FnOnce(&Session) -> T) -> T {
        let needed = NeededDownload::File(download.clone());
        ask(&Session::new(&needed, &self.cache, Some(&self.http), self.spec).unannounced())
    }

    /// Returns the tag of the image's series with the highest patch number, if that is not its own.
    pub fn newer_tag(&self, image: &ImageName) -> Result<Option<String>> {
        let Some(own) = image.tag().and_then(VersionTag::parse) else {
            return Ok(None);
        };
        let tags = self.repository(image)?.tags()?;
        let newer = tags.iter().filter_map(|tag| {
            let other = VersionTag::parse(tag)?;
            (other.series == own.series && other.patch > own.patch).then_some((other.patch, tag))
        });
        Ok(newer.max().map(|(_, tag)| tag.clone()))
    }

    /// Returns the digest that the image's tag names now.
    pub fn tagged_digest(&self, image: &ImageName) -> Result<Digest> {
        let manifest = self.repository(image)?.manifest(image.tag_or_digest())?;
        Ok(Digest::of(manifest))
    }

    fn repository(&self, image: &ImageName) -> Result<Repository<'_>> {
        ensure!(image.can_be_pulled(), "this is not an image's name");
        Repository::new(&self.http, image, &self.spec.artifacts.mirrors)
    }
}

impl<'a> VersionTag<'a> {
    fn parse(tag: &'a str) -> Option<Self> {
        let (numbers, variant) = tag.split_once('-').unzip();
        let numbers = numbers.unwrap_or(tag);
        let (minor, patch) = match numbers.matches('.').count() {
            1 => (numbers, "0"),
            2 => numbers.rsplit_once('.')?,
            _ => return None,
        };
        Some(Self {
            series: (minor, variant),
            patch: patch.parse().ok()?,
        })
    }
}
