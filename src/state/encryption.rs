//! How Secrets are stored in etcd.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::{Phase, State};
use crate::spec::{Bootstrap, Spec};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cipher {
    #[default]
    Plain,
    /// The name is no secret, and tells nothing of the key.
    Key { name: String, secret: String },
}

/// What one API server gets.
pub struct Ciphers {
    /// The first one writes, and each reads. Plain text can always be read.
    pub all: Vec<Cipher>,
    /// Whether the stored Secrets are to be brought under the first.
    pub rewrites: bool,
    /// Whether a rotation is under way.
    pub is_changing: bool,
}

impl Cipher {
    /// What the spec asks for, with a new key.
    pub(super) fn wanted_by(spec: &Spec) -> Result<Self> {
        if !is_wanted(spec) {
            return Ok(Self::Plain);
        }
        let (mut name, mut secret) = ([0; 4], [0; 32]);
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

/// Someone who gives the API server a configuration of their own gets none from nodebake.
fn is_wanted(spec: &Spec) -> bool {
    let mut flags = spec.nodes.values().map(|it| &it.api_server.extra_args);
    spec.kubernetes.bootstrap == Bootstrap::Static
        && spec
            .cluster
            .encryption
            .iter()
            .all(|it| it.enabled != Some(false))
        && flags.all(|it| it.value("encryption-provider-config").is_none())
}

impl State {
    /// `None` for a cluster whose control plane has never been made, and will get a key then.
    pub(super) fn ciphers(&self, spec: &Spec) -> Option<Ciphers> {
        if self.service_account_key.is_none() && is_wanted(spec) {
            return None;
        }
        let rotation = self.rotation.as_ref().filter(|it| it.cipher.is_some());
        let reads_retired = spec
            .cluster
            .encryption
            .iter()
            .any(|it| it.read_retired_keys);
        let retired = self.retired_ciphers.iter().filter(|_| reads_retired);
        let mut all = vec![self.cipher.clone()];
        for cipher in
            (rotation.iter().flat_map(|it| &it.cipher).chain(retired)).chain([&Cipher::Plain])
        {
            if !all.contains(cipher) {
                all.push(cipher.clone());
            }
        }
        let rewrites = reads_retired || rotation.is_some_and(|it| it.phase == Phase::Sign);
        Some(Ciphers {
            all,
            rewrites,
            is_changing: rotation.is_some(),
        })
    }
}
