//! Gets one want: from the cache where it can, and from the network where it may.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::cache::{Cache, Draft, WrongDigest};
use super::http::{Http, Refused, Request};
use super::image::{Descriptor, Image, Parts};
use super::registry::{Name, Repository};
use super::retry::retrying;
use super::{Download, NeededDownload, Pull, lock, unpack, url};
use crate::digest::Digest;
use crate::error::bad_input;
use crate::spec::{Checksum, Mirrors};

const MAX_FILE: u64 = 256 << 30;

#[derive(Clone)]
pub struct Fetched {
    /// What the lock file records.
    pub digest: Digest,
    /// The file, the folder that it unpacks to, or the image's archive. `None` for what was only
    /// looked for, and is not cached.
    pub path: Option<PathBuf>,
    /// What a bundle must hold for it.
    pub blobs: BTreeSet<Digest>,
}

/// The cache lacks it, and the network may not be used.
#[derive(Debug)]
pub struct Missing;

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it is not in the cache")
    }
}

pub struct Session<'a> {
    want: &'a NeededDownload,
    cache: &'a Cache<'a>,
    /// `None` when offline.
    http: Option<&'a Http<'a>>,
    mirrors: &'a Mirrors,
    is_announced: Cell<bool>,
}

struct ImageSource<'a> {
    session: &'a Session<'a>,
    name: Name<'a>,
    repository: OnceCell<Repository<'a>>,
}

impl<'a> Session<'a> {
    pub fn new(
        want: &'a NeededDownload,
        cache: &'a Cache<'a>,
        http: Option<&'a Http<'a>>,
        mirrors: &'a Mirrors,
    ) -> Self {
        Self {
            want,
            cache,
            http,
            mirrors,
            is_announced: Cell::new(false),
        }
    }

    /// Without a `pinned` digest, the server says which one to expect.
    pub fn get(&self, pinned: Option<Digest>) -> Result<Fetched> {
        let is_pinned = pinned.is_some();
        let recalled = || {
            self.cache
                .recall(self.want.name())
                .filter(|_| self.http.is_none())
        };
        let known = self.want.stated().or(pinned).or_else(recalled);
        let fetched = match self.want {
            NeededDownload::File(download) => self.file(download, known, is_pinned),
            NeededDownload::Image(pull) => self.image(pull, known),
        };
        let fetched = fetched.with_context(|| self.want.to_string())?;
        if self.is_announced.get() {
            self.cache.remember(self.want.name(), &fetched.digest)?;
        }
        Ok(fetched)
    }

    fn network(&self) -> Result<&'a Http<'a>> {
        let http = self.http.ok_or_else(|| anyhow!(Missing))?;
        if !self.is_announced.replace(true) {
            http.report.stage(&format!("Downloading {}", self.want));
        }
        Ok(http)
    }

    /// Offline, this takes no lock and makes no folder.
    fn ensure(&self, digest: &Digest, fill: impl FnOnce(&mut Draft) -> Result<()>) -> Result<()> {
        match self.http {
            Some(_) => self.cache.ensure(digest, fill),
            None if self.cache.has(digest)? => Ok(()),
            None => Err(anyhow!(Missing)),
        }
    }

    fn file(&self, download: &Download, known: Option<Digest>, is_pinned: bool) -> Result<Fetched> {
        let digest = match (known, &download.checksum) {
            (Some(digest), _) => digest,
            (None, Checksum::Stated(digest)) => digest.clone(),
            (None, Checksum::Listed(list)) => self.published(download, list)?,
        };
        let advice = match download.checksum {
            Checksum::Stated(_) => "check base.url and base.checksum".to_owned(),
            Checksum::Listed(_) if is_pinned => format!(
                "it differs from what {} records; if you trust the change, run `nodebake fetch --update`",
                lock::FILE
            ),
            Checksum::Listed(_) => {
                "it differs from its published checksum; try another mirror".to_owned()
            }
        };
        self.ensure(&digest, |draft| {
            self.download(&download.url, draft, MAX_FILE)
        })
        .map_err(|error| match error.is::<WrongDigest>() {
            true => anyhow!("{error}; {advice}"),
            false => error,
        })?;
        let mut path = self.cache.path(&digest);
        if download.is_archive {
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

    fn published(&self, download: &Download, list: &str) -> Result<Digest> {
        let http = self.network()?;
        let bytes = retrying(http.report, || http.send(Request::get(list))?.bytes());
        let bytes = bytes.map_err(|error| match Refused::status_of(&error) {
            Some(404) => anyhow!(
                "{error}; check that this release exists, and that a mirror holds its checksums too"
            ),
            _ => error,
        })?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let file = download.file_name();
        Digest::listed(&text, file)
            .with_context(|| format!("{} holds no checksum for {file}", url::shown(list)))
    }

    fn download(&self, url: &str, draft: &mut Draft, limit: u64) -> Result<()> {
        let http = self.network()?;
        retrying(http.report, || {
            let request = Request {
                offset: draft.size,
                ..Request::get(url)
            };
            http.receive(http.send(request)?, draft, limit)
        })
    }

    fn image(&'a self, pull: &'a Pull, known: Option<Digest>) -> Result<Fetched> {
        let name = Name::parse(&pull.name).ok_or_else(|| {
            bad_input!("this is not an image's name; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, with the name in lower case")
        })?;
        let source = ImageSource {
            session: self,
            name,
            repository: OnceCell::new(),
        };
        let digest = match known {
            Some(digest) => digest,
            None => {
                let bytes = source.repository()?.manifest(source.name.reference)?;
                let digest = Digest::of(&bytes);
                self.cache.store(&digest, &bytes[..])?;
                digest
            }
        };
        let image = Image::gather(pull, &digest, &source, self.cache)?;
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
}

impl<'a> ImageSource<'a> {
    fn repository(&self) -> Result<&Repository<'a>> {
        if let Some(repository) = self.repository.get() {
            return Ok(repository);
        }
        let repository =
            Repository::new(self.session.network()?, &self.name, self.session.mirrors)?;
        Ok(self.repository.get_or_init(|| repository))
    }
}

impl Parts for ImageSource<'_> {
    fn manifest(&self, digest: &Digest) -> Result<()> {
        self.session.ensure(digest, |draft| {
            draft.write(&self.repository()?.manifest(&digest.to_string())?)
        })
    }

    fn blob(&self, blob: &Descriptor) -> Result<()> {
        let size = blob.size.min(MAX_FILE);
        let ensured = self.session.ensure(&blob.digest, |draft| {
            match (
                self.repository()?.blob(&blob.digest, size, draft),
                blob.urls.first(),
            ) {
                (Err(error), Some(url)) if error.is::<Refused>() => {
                    self.session.download(url, draft, size)
                }
                (result, _) => result,
            }
        });
        ensured.context("one of its parts")
    }
}
