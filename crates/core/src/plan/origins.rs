//! Where the files of a Plan come from.

use crate::digest::Digest;

/// A download that went into a Plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct DownloadOrigin {
    /// The upstream URL, whichever mirror served it. It has no login and no query.
    pub url: String,
    /// The digest in the lock file.
    pub digest: Digest,
}

impl DownloadOrigin {
    pub fn new(url: &str, digest: Digest) -> Self {
        let url = public_url(url);
        Self { url, digest }
    }

    /// The URL of a container image, from its full name.
    pub fn url_of_image(name: &str) -> String {
        format!("oci://{name}")
    }
}

/// Returns the URL without its login and its query, as either may grant access.
pub fn public_url(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + "://".len()));
    let authority = rest.split('/').next().unwrap_or_default();
    let (_, rest) = rest.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    format!("{scheme}{rest}")
}
