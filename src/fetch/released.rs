//! A file of an upstream release, such as the kubelet of Kubernetes v1.34.3.

use super::needed::Download;
use crate::node::Upstream;
use crate::spec::{Checksum, Mirrors};

#[derive(Clone)]
pub struct ReleasedFile {
    pub upstream: Upstream,
    /// The version, without its leading `v`.
    pub version: String,
    /// The path within the release's folder.
    pub file: String,
}

impl ReleasedFile {
    /// Reads a name in the lock file. Returns `None` for a download that is no part of a release.
    pub fn parse(url: &str) -> Option<Self> {
        Upstream::ALL.into_iter().find_map(|upstream| {
            let below = url.strip_prefix(upstream.home())?.strip_prefix("/v")?;
            let (version, file) = below.split_once('/')?;
            Some(Self {
                upstream,
                version: version.to_owned(),
                file: file.to_owned(),
            })
        })
    }

    /// The same file of another release.
    pub fn in_version(&self, version: &str) -> Self {
        Self {
            upstream: self.upstream,
            version: version.to_owned(),
            file: self.file.replace(&self.version, version),
        }
    }

    /// The upstream URL, which names the file in the lock file.
    pub fn url(&self) -> String {
        format!("{}/v{}/{}", self.upstream.home(), self.version, self.file)
    }

    pub fn download(&self, mirrors: &Mirrors) -> Download {
        Download {
            name: self.url(),
            url: format!("{}/{}", self.folder(mirrors), self.file),
            checksum: Some(Checksum::Listed(self.checksums(mirrors))),
            is_archive: !matches!(self.upstream, Upstream::Kubernetes | Upstream::Runc),
            is_in_files: false,
        }
    }

    /// The URL of the list that has the file's checksum.
    pub fn checksums(&self, mirrors: &Mirrors) -> String {
        let file = &self.file;
        let list = match self.upstream {
            Upstream::Containerd => format!("{file}.sha256sum"),
            Upstream::Runc => "runc.sha256sum".to_owned(),
            Upstream::Kubernetes | Upstream::Crictl | Upstream::Cni => format!("{file}.sha256"),
        };
        format!("{}/{list}", self.folder(mirrors))
    }

    /// The release's folder on the server that is really asked.
    fn folder(&self, mirrors: &Mirrors) -> String {
        let mirror = match self.upstream {
            Upstream::Kubernetes => &mirrors.kubernetes,
            Upstream::Containerd => &mirrors.containerd,
            Upstream::Runc => &mirrors.runc,
            Upstream::Crictl => &mirrors.crictl,
            Upstream::Cni => &mirrors.cni,
        };
        let server = (mirror.as_ref()).map_or(self.upstream.home(), |mirror| &mirror.0);
        format!("{}/v{}", server.trim_end_matches('/'), self.version)
    }
}
