//! The part of the state that one node's steps may see.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{Needs, State, Token};
use crate::node::Node;
use crate::pki::{self, Authority, Pair, names};

/// A worker's credentials hold no CA key, so no step can place one there. Asking for what the node
/// may not have is an error; what it may have, and the state lacks, is `None`.
pub struct Credentials {
    certs: BTreeMap<String, Option<String>>,
    keys: BTreeMap<String, Option<String>>,
    token: Option<Option<Token>>,
}

impl Credentials {
    pub const NONE: Self = Self {
        certs: BTreeMap::new(),
        keys: BTreeMap::new(),
        token: None,
    };

    pub fn of(node: &Node, needs: &Needs, state: &State) -> Result<Self> {
        let mut credentials = Self::NONE;
        let mut add = |name: &str, pair: Option<&Pair>, with_key: bool| {
            credentials
                .certs
                .insert(name.to_owned(), pair.map(|it| it.cert.clone()));
            if with_key {
                credentials
                    .keys
                    .insert(name.to_owned(), pair.map(|it| it.key.clone()));
            }
        };
        let is_control_plane = node.spec.is_control_plane();
        let ca = needs.authority(state, Authority::Cluster);
        add(&Authority::Cluster.to_string(), ca, is_control_plane);
        for name in pki::requests(node)?.keys() {
            let leaf = state.leaves.get(&format!("{}/{name}", node.name));
            add(name, leaf.map(|leaf| &leaf.pair), true);
        }
        if is_control_plane {
            for authority in [Authority::Etcd, Authority::FrontProxy] {
                add(
                    &authority.to_string(),
                    needs.authority(state, authority),
                    false,
                );
            }
            let pair = |key: String| pki::public_key(&key).map(|cert| Pair { cert, key });
            let pair = state.service_account_key.clone().map(pair).transpose()?;
            add(names::SERVICE_ACCOUNT, pair.as_ref(), true);
        }
        credentials.token = node.holds_token().then(|| state.token.clone());
        Ok(credentials)
    }

    /// A leaf's or a CA's certificate. For `service-account` it is the public key.
    pub fn cert(&self, name: &str) -> Result<Option<&str>> {
        let cert = self.certs.get(name).map(Option::as_deref);
        cert.with_context(|| format!("this node has no certificate {name}"))
    }

    pub fn key(&self, name: &str) -> Result<Option<&str>> {
        let key = self.keys.get(name).map(Option::as_deref);
        key.with_context(|| format!("this node has no key {name}"))
    }

    pub fn token(&self) -> Result<Option<&Token>> {
        let token = self.token.as_ref().map(Option::as_ref);
        token.context("this node has no bootstrap token")
    }
}
