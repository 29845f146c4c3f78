//! Keys and X.509 certificates: which ones a node needs, and how they are made.

mod issue;
mod own_ca;
mod person;
mod requests;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use issue::{
    BACKDATE, Signer, expiry, key_id, near_end, new_authority, new_key, public_key, validity,
};
pub use own_ca::{raw_public_key, read_own_ca};
pub use requests::{Request, admin_request, api_names, kubelet_client, names, own_names, requests};

use crate::node::Node;
use crate::spec::{PemSource, Spec};
use nodebake_core::platform::keywords;

keywords! {
    /// Each word is also the name of the CA's files.
    Authority { Cluster = "ca", Etcd = "etcd-ca", FrontProxy = "front-proxy-ca" }
}

impl Authority {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    /// The CAs of the state whose certificates the node holds.
    pub fn trusted_by(node: &Node) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|authority| match authority {
            Self::Cluster => true,
            Self::Etcd => node.runs_etcd(),
            Self::FrontProxy => node.spec.is_control_plane(),
        })
    }
}

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

/// Reads what the spec names at `keys`.
pub fn read_pem(spec: &Spec, keys: &[&str], source: &PemSource) -> Result<String> {
    let (name, text) = match source {
        PemSource::Path(path) | PemSource::File { from_file: path } => {
            let path = spec.host_path(path);
            let name = path.display().to_string();
            let text = spec
                .pem_files
                .get(path, |path| nodebake_core::text::read(path));
            (name, text.map(|text| text.to_string()))
        }
        PemSource::Variable { from_env: name } => {
            (name.clone(), nodebake_core::secrets::variable(name))
        }
    };
    let text = text.map_err(|error| spec.fault(keys, error))?;
    match pem::parse_many(&text) {
        Ok(blocks) if !blocks.is_empty() => Ok(text),
        _ => Err(spec.fault(
            keys,
            format!("{name} is not in PEM form; convert it with openssl"),
        )),
    }
}

/// Whether a key is not available, and the command can do without it.
pub fn is_spared(spec: &Spec, source: &PemSource) -> bool {
    spec.needs_no_secrets
        && match source {
            PemSource::Path(path) | PemSource::File { from_file: path } => {
                !spec.host_path(path).exists()
            }
            PemSource::Variable { .. } => true,
        }
}
