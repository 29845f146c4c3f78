//! How Secrets are stored in etcd.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::spec::FlagValues;
use crate::spec::{Bootstrap, Spec};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cipher {
    #[default]
    Plain,
    /// Secrets are encrypted with this key. Its name is not secret, and reveals nothing about the
    /// key.
    Key { name: String, secret: String },
}

impl Cipher {
    /// What the spec asks for, with a new key.
    pub(super) fn wanted_by(spec: &Spec) -> Result<Self> {
        if !is_wanted(spec) {
            return Ok(Self::Plain);
        }
        let mut name = [0; 4];
        let mut secret = [0; 32];
        getrandom::fill(&mut name).and_then(|()| getrandom::fill(&mut secret))?;
        Ok(Self::Key {
            name: format!("key-{}", hex::encode(name)),
            secret: BASE64_STANDARD.encode(secret),
        })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Plain => "plain",
            Self::Key { name, .. } => name,
        }
    }
}

/// Whether nodebake encrypts Secrets. It does not if the user gives an API server their own
/// encryption configuration.
pub fn is_wanted(spec: &Spec) -> bool {
    let mut flags = spec.nodes.values().map(|node| &node.api_server.extra_args);
    spec.kubernetes.bootstrap == Bootstrap::Static
        && spec
            .cluster
            .encryption
            .as_ref()
            .is_none_or(|encryption| encryption.enabled != Some(false))
        && flags.all(|args| args.value("encryption-provider-config").is_none())
}
