//! What can be downloaded.

use derive_more::Display;
use nodebake_core::digest::Digest;
use nodebake_core::oci::ImageName;
use nodebake_core::plan::{DownloadOrigin, PackageSet};
use nodebake_core::platform::{Arch, Os};

use super::remote::Remote;
use super::url;
use crate::spec::{Checksum, Url};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum NeededDownload {
    File(Download),
    Image(Pull),
    Addon(Remote),
    #[display("{} packages for {}", _0.files.len(), _0.request.system)]
    Packages(PackageSet),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{name}")]
pub struct Download {
    /// The upstream URL, which names the file in the lock file whichever mirror serves it.
    pub name: String,
    pub url: String,
    /// Without a checksum, nodebake looks for the publisher's list of checksums beside the file.
    pub checksum: Option<Checksum>,
    /// Whether it is a `.tar.gz` of programs, to be unpacked.
    pub is_archive: bool,
    /// Whether the spec's `files` name it. Such a download needs no checksum, and as an archive it keeps its folders.
    pub is_in_files: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{name} for {os}/{arch}")]
pub struct Pull {
    /// The image's full name, with its registry and its tag or digest.
    pub name: String,
    pub os: Os,
    pub arch: Arch,
}

impl NeededDownload {
    pub fn base(url: &Url, checksum: Option<Checksum>) -> Self {
        Self::File(Download {
            name: url::shown(&url.0).to_owned(),
            url: url.to_string(),
            checksum,
            is_archive: false,
            is_in_files: false,
        })
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::File(download) => &download.name,
            Self::Image(pull) => &pull.name,
            Self::Addon(remote) => &remote.name,
            Self::Packages(set) => &set.request.system,
        }
    }

    /// The upstream URL. A set of packages has one for each file instead.
    pub fn url(&self) -> Option<String> {
        match self {
            Self::Image(pull) => Some(DownloadOrigin::url_of_image(&pull.name)),
            Self::Packages(_) => None,
            _ => Some(self.name().to_owned()),
        }
    }

    /// The digest that the spec itself gives, which takes precedence over the lock file's.
    pub fn stated(&self) -> Option<Digest> {
        match self {
            Self::File(download) => match &download.checksum {
                Some(Checksum::Stated(digest)) => Some(digest.clone()),
                Some(Checksum::Listed(_)) | None => None,
            },
            Self::Image(pull) => ImageName(pull.name.clone()).digest(),
            Self::Addon(remote) => remote.checksum.clone(),
            Self::Packages(set) => Some(set.digest()),
        }
    }
}

impl Download {
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

impl Pull {
    pub fn platform(&self) -> String {
        format!("{}/{}", self.os, self.arch)
    }
}
