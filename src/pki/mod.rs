//! Keys and X.509 certificates: which ones a node needs, and how they are made.

mod issue;
mod own_ca;
mod requests;

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use issue::{Signer, expiry, new_authority, new_key, public_key};
pub use own_ca::{raw_public_key, read_own_ca};
pub use requests::{Request, admin_request, kubelet_client, names, requests};

use crate::platform::keywords;
use crate::spec::Spec;

keywords! {
    /// Each word is also the name of the CA's files.
    Authority { Cluster = "ca", Etcd = "etcd-ca", FrontProxy = "front-proxy-ca" }
}

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

/// Reads a PEM file that the spec names at `keys`.
pub fn read_pem(spec: &Spec, keys: &[&str], path: &Path) -> Result<String> {
    let path = spec.host_path(path);
    let text = crate::text::read(&path).map_err(|error| spec.fault(keys, error))?;
    match pem::parse_many(&text) {
        Ok(blocks) if !blocks.is_empty() => Ok(text),
        _ => Err(spec.fault(
            keys,
            format!(
                "{} is not in PEM form; convert it with openssl",
                path.display()
            ),
        )),
    }
}
