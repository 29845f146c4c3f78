//! Gets one download: from the cache where it can, and from the network where it may.

use std::cell::{Cell, OnceCell};

use anyhow::{Context, Result, anyhow};
use nodebake_core::digest::Digest;
use nodebake_core::error::refuse;
use nodebake_core::oci::{Descriptor, ImageName};
use nodebake_core::plan::{PackageFile, PackageSet};

use super::cache::{Cache, PendingDownload, WrongDigest};
use super::fetched::Fetched;
use super::http::{Call, Http, Refused};
use super::image::{Parts, PulledImage};
use super::registry::Repository;
use super::released::ReleasedFile;
use super::retry::retrying;
use super::{Download, NeededDownload, Pull, Remote, archive, lock, unpack, url};
use crate::spec::{Checksum, Registry, Spec};

const MAX_FILE_BYTES: u64 = 256 << 30;

/// Why a released file is not pinned anew, and the remedy.
pub const RELEASES_STAY: &str = "a released file never changes; check the server or the mirror, and only if you trust the new file, remove its entry from the lock file";

/// A download is not in the cache, and the network may not be used.
#[derive(Debug, derive_more::Display)]
#[display("it is not in the cache")]
pub struct Missing;

pub struct Session<'a> {
    needed: &'a NeededDownload,
    cache: &'a Cache<'a>,
    /// This is `None` when nodebake is offline.
    http: Option<&'a Http<'a>>,
    spec: &'a Spec,
    is_announced: Cell<bool>,
    /// An image's repository, which is opened once the network is needed.
    repository: OnceCell<Repository<'a>>,
}

impl<'a> Session<'a> {
    pub fn new(
        needed: &'a NeededDownload,
        cache: &'a Cache<'a>,
        http: Option<&'a Http<'a>>,
        spec: &'a Spec,
    ) -> Self {
        Self {
            needed,
            cache,
            http,
            spec,
            is_announced: Cell::new(false),
            repository: OnceCell::new(),
        }
    }

    /// Makes this a session that only asks questions, and so announces no download.
    pub fn unannounced(self) -> Self {
        self.is_announced.set(true);
        self
    }

    /// Gets the download. Without a `pinned` digest, the server says which digest to expect.
    pub fn get(&self, pinned: Option<Digest>) -> Result<Fetched> {
        let is_pinned = pinned.is_some();
        let name = self.needed.name();
        let recalled = || self.cache.recall(name).filter(|_| self.http.is_none());
        let known = self.needed.stated().or(pinned).or_else(recalled);
        let fetched = match self.needed {
            NeededDownload::File(download) => self.file(download, known, is_pinned),
            NeededDownload::Image(pull) => self.image(pull, known),
            NeededDownload::Addon(remote) => self.addon(remote, known),
            NeededDownload::Packages(set) => self.packages(set),
        };
        let fetched = fetched.with_context(|| self.needed.to_string())?;
        if self.is_announced.get() {
            self.cache.remember(name, &fetched.digest)?;
        }
        Ok(fetched)
    }

    /// Returns the HTTP client, and announces the download on first use. Offline, it fails with
    /// [`Missing`].
    fn network(&self) -> Result<&'a Http<'a>> {
        let http = self.http.ok_or_else(|| anyhow!(Missing))?;
        if !self.is_announced.replace(true) {
            http.report.stage(&format!("Downloading {}", self.shown()));
        }
        Ok(http)
    }

    /// Describes the download for a message, with the server that is really asked.
    fn shown(&self) -> String {
        let needed = self.needed;
        let mirrors = &self.spec.artifacts.mirrors;
        let mirror = match needed {
            NeededDownload::File(download) => return url::shown(&download.url).to_owned(),
            NeededDownload::Image(pull) => {
                let registry = Registry(ImageName(pull.name.clone()).registry().into());
                mirrors.registries.get(&registry).map(ToString::to_string)
            }
            NeededDownload::Packages(set) => set
                .files
                .iter()
                .map(|file| (mirrors.for_packages(&file.url), &file.url))
                .find(|(mirrored, own)| mirrored != *own)
                .and_then(|(mirrored, _)| {
                    Some(url::parse(&mirrored).ok()?.origin().ascii_serialization())
                }),
            NeededDownload::Addon(_) => None,
        };
        mirror.map_or_else(
            || needed.to_string(),
            |mirror| format!("{needed} from {}", url::shown(&mirror)),
        )
    }

    /// Makes sure that the cache has a blob. Offline, this only looks, so it takes no lock and
    /// creates no folder.
    fn ensure(
        &self,
        digest: &Digest,
        fill: impl FnOnce(&mut PendingDownload) -> Result<()>,
    ) -> Result<()> {
        match self.http {
            Some(_) => self.cache.ensure(digest, fill),
            None if self.cache.has(digest)? => Ok(()),
            None => Err(anyhow!(Missing)),
        }
    }

    fn file(&self, download: &Download, known: Option<Digest>, is_pinned: bool) -> Result<Fetched> {
        let digest = known.map_or_else(|| self.expected_digest(download), Ok)?;
        let advice = match download.checksum {
            Some(Checksum::Stated(_)) if download.is_in_files => {
                "check its `url` and its `checksum`".to_owned()
            }
            Some(Checksum::Stated(_)) => {
                "check the URL, and base.checksum or --base-checksum".to_owned()
            }
            _ if is_pinned && ReleasedFile::parse(&download.name).is_some() => {
                format!(
                    "it differs from what {} records, and {RELEASES_STAY}",
                    lock::FILE
                )
            }
            _ if is_pinned => changed_since_locked(),
            _ => "it differs from its published checksum; try another mirror".to_owned(),
        };
        self.ensure(&digest, |draft| {
            self.download(&download.url, draft, MAX_FILE_BYTES)
        })
        .map_err(|error| {
            if error.is::<WrongDigest>() {
                anyhow!("{error}; {advice}")
            } else {
                error
            }
        })?;
        let mut path = self.cache.path(&digest);
        if download.is_archive && download.is_in_files {
            let key = Digest::of(format!("the tree of {digest}"));
            let unpack = |dir: &_| archive::unpack(&path, dir, self.cache.cancellation);
            path = self.cache.derive("unpacked", &key, unpack)?;
        } else if download.is_archive {
            path = self
                .cache
                .derive("unpacked", &digest, |dir| unpack::unpack(&path, dir))?;
        }
        Ok(Fetched {
            blobs: [digest.clone()].into(),
            digest,
            path: Some(path),
        })
    }

    fn addon(&self, remote: &Remote, known: Option<Digest>) -> Result<Fetched> {
        let ca = self
            .spec
            .artifacts
            .ca
            .as_ref()
            .map(|path| self.spec.host_path(path));
        let download = || remote.download(self.network()?, ca.as_deref());
        let digest = match known {
            Some(digest) => {
                let ensured = self.ensure(&digest, |draft| draft.write(&download()?));
                ensured.map_err(
                    |error| match (error.is::<WrongDigest>(), &remote.checksum) {
                        (true, Some(_)) => anyhow!("{error}; check its `url` and its `checksum`"),
                        (true, None) => anyhow!("{error}; {}", changed_since_locked()),
                        (false, _) => error,
                    },
                )?;
                digest
            }
            None => {
                let bytes = download()?;
                let digest = Digest::of(&bytes);
                self.cache.store(&digest, &bytes[..])?;
                digest
            }
        };
        Ok(Fetched {
            path: Some(self.cache.path(&digest)),
            blobs: [digest.clone()].into(),
            digest,
        })
    }

    fn packages(&self, set: &PackageSet) -> Result<Fetched> {
        for PackageFile {
            name,
            version,
            url,
            size,
            digest,
        } in &set.files
        {
            let url = self.spec.artifacts.mirrors.for_packages(url);
            let ensured = self.ensure(digest, |draft| self.download(&url, draft, *size));
            let ensured = ensured.map_err(|error| match Refused::status_of(&error) {
                Some(404 | 410) => anyhow!(
                    "{error}; the repository has dropped this file, probably because a newer version replaced it. Take the file from a bundle, or from a snapshot named in artifacts.mirrors.packages, or run `nodebake fetch --update --base IMAGE`"
                ),
                _ => error,
            });
            ensured.with_context(|| format!("{name} {version}"))?;
        }
        let digest = set.digest();
        Ok(Fetched {
            path: self.cache.path(&digest).parent().map(Into::into),
            blobs: set.files.iter().map(|file| file.digest.clone()).collect(),
            digest,
        })
    }

    /// The digest that the spec or the publisher gives a file. One of `files` that has no checksum is
    /// downloaded to learn its digest.
    pub fn expected_digest(&self, download: &Download) -> Result<Digest> {
        match &download.checksum {
            Some(Checksum::Stated(digest)) => Ok(digest.clone()),
            Some(Checksum::Listed(list)) => self.published(download, list),
            None if download.is_in_files => {
                self.network()?;
                (self.cache).receive(|draft| self.download(&download.url, draft, MAX_FILE_BYTES))
            }
            None => self.published_beside(download),
        }
    }

    fn published(&self, download: &Download, list: &str) -> Result<Digest> {
        let found = self.listed(download, list);
        let found = found.map_err(|error| match Refused::status_of(&error) {
            Some(404) => anyhow!(
                "{error}; check that this release exists, and that a mirror holds its checksums too"
            ),
            _ => error,
        })?;
        let file = download.file_name();
        found.with_context(|| format!("{} holds no checksum for {file}", url::shown(list)))
    }

    /// Finds the checksum in the lists that Ubuntu, Debian, Rocky, AlmaLinux and others keep beside
    /// their images.
    fn published_beside(&self, download: &Download) -> Result<Digest> {
        let (folder, file) = download.name.rsplit_once('/').unwrap_or_default();
        let own = [".CHECKSUM", ".sha256"].map(|suffix| format!("{file}{suffix}"));
        let mut lists = vec!["SHA256SUMS", "SHA512SUMS", "CHECKSUM"];
        lists.extend(own.iter().map(String::as_str));
        for list in &lists {
            match self.listed(download, &format!("{folder}/{list}")) {
                Ok(Some(digest)) => return Ok(digest),
                Err(error) if !matches!(Refused::status_of(&error), Some(403 | 404)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        refuse!(
            "no checksum for this file was found in {} in the same folder; check the URL, or give --base-checksum or base.checksum",
            lists.join(", ")
        )
    }

    /// Returns the file's digest in the list of checksums at the URL `list`.
    pub fn listed(&self, download: &Download, list: &str) -> Result<Option<Digest>> {
        let http = self.network()?;
        let bytes = retrying(http.report, || http.send(Call::get(list))?.bytes())?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Ok(Digest::listed(&text, download.file_name()))
    }

    fn download(&self, url: &str, draft: &mut PendingDownload, limit: u64) -> Result<()> {
        let http = self.network()?;
        http.download(url, draft, limit, |call| http.send(call))
    }

    fn image(&self, pull: &Pull, known: Option<Digest>) -> Result<Fetched> {
        let name = ImageName(pull.name.clone());
        if !name.can_be_pulled() {
            refuse!(
                "this is not an image's name; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, with the name in lower case"
            );
        }
        let digest = match known {
            Some(digest) => digest,
            None => {
                let bytes = self.repository()?.manifest(name.tag_or_digest())?;
                let digest = Digest::of(&bytes);
                self.cache.store(&digest, &bytes[..])?;
                digest
            }
        };
        let image = PulledImage::gather(pull, &digest, self, self.cache)?;
        let key = Digest::of(format!("{} {} {digest}", pull.name, pull.platform()));
        let write = |path: &_| image.write_archive(&pull.name, path, self.cache);
        let path = self.cache.derive("images", &key, write)?;
        let mut blobs = image.blobs();
        blobs.insert(digest.clone());
        Ok(Fetched {
            digest,
            path: Some(path),
            blobs,
        })
    }

    fn repository(&self) -> Result<&Repository<'a>> {
        if let Some(repository) = self.repository.get() {
            return Ok(repository);
        }
        let name = ImageName(self.needed.name().to_owned());
        let repository = Repository::new(self.network()?, &name, &self.spec.artifacts.mirrors)?;
        Ok(self.repository.get_or_init(|| repository))
    }
}

fn changed_since_locked() -> String {
    format!(
        "it differs from what {} records; if you trust the change, run `nodebake fetch --update`",
        lock::FILE
    )
}

impl Parts for Session<'_> {
    fn manifest(&self, digest: &Digest) -> Result<()> {
        self.ensure(digest, |draft| {
            draft.write(&self.repository()?.manifest(&digest.to_string())?)
        })
    }

    fn blob(&self, blob: &Descriptor) -> Result<()> {
        let size = blob
            .size
            .context("the image's manifest gives no size for a layer or config")?
            .min(MAX_FILE_BYTES);
        let elsewhere = blob.urls.iter().flatten().next();
        let ensured = self.ensure(&blob.digest, |draft| {
            match (
                self.repository()?.blob(&blob.digest, size, draft),
                elsewhere,
            ) {
                (Err(error), Some(url)) if error.is::<Refused>() => self.download(url, draft, size),
                (result, _) => result,
            }
        });
        ensured.context("downloading a layer or config")
    }
}
