//! The part of the state that one node's steps may see.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use time::OffsetDateTime;

use super::{Needs, State, Token};
use crate::node::Node;
use crate::pki::{self, Authority, Pair, names};

/// Stands in for what the state does not hold yet, when planning without writing it.
const NOT_ISSUED: &str = "(not issued yet)\n";

/// A worker's credentials hold no CA key, so no step can place one there.
#[derive(Default)]
pub struct Credentials {
    certs: BTreeMap<String, String>,
    keys: BTreeMap<String, String>,
    token: Option<Token>,
}

impl Credentials {
    pub fn of(node: &Node, needs: &Needs, state: &State) -> Result<Self> {
        let mut credentials = Self::default();
        let mut add = |name: &str, pair: Option<&Pair>, with_key: bool| {
            credentials.certs.insert(
                name.to_owned(),
                pair.map_or(NOT_ISSUED, |pair| &pair.cert).to_owned(),
            );
            if with_key {
                credentials.keys.insert(
                    name.to_owned(),
                    pair.map_or(NOT_ISSUED, |pair| &pair.key).to_owned(),
                );
            }
        };
        let is_control_plane = node.spec.is_control_plane();
        add(
            &Authority::Cluster.to_string(),
            needs.authority(state, Authority::Cluster),
            is_control_plane,
        );
        for name in pki::requests(node)?.keys() {
            add(
                name,
                state
                    .leaves
                    .get(&format!("{}/{name}", node.name))
                    .map(|leaf| &leaf.pair),
                true,
            );
        }
        if is_control_plane {
            for authority in [Authority::Etcd, Authority::FrontProxy] {
                add(
                    &authority.to_string(),
                    needs.authority(state, authority),
                    false,
                );
            }
            let pair = |key: &String| {
                anyhow::Ok(Pair {
                    cert: pki::public_key(key)?,
                    key: key.clone(),
                })
            };
            add(
                names::SERVICE_ACCOUNT,
                state
                    .service_account_key
                    .as_ref()
                    .map(pair)
                    .transpose()?
                    .as_ref(),
                true,
            );
        }
        if node.holds_token() {
            let stand_in = || Token {
                id: "0".repeat(6),
                secret: "0".repeat(16),
                expires: OffsetDateTime::UNIX_EPOCH,
            };
            credentials.token = Some(state.token.clone().unwrap_or_else(stand_in));
        }
        Ok(credentials)
    }

    /// A leaf's or a CA's certificate. For `service-account` it is the public key.
    pub fn cert(&self, name: &str) -> Result<&str> {
        self.certs
            .get(name)
            .map(String::as_str)
            .with_context(|| format!("this node has no certificate {name}"))
    }

    pub fn key(&self, name: &str) -> Result<&str> {
        self.keys
            .get(name)
            .map(String::as_str)
            .with_context(|| format!("this node has no key {name}"))
    }

    pub fn token(&self) -> Result<&Token> {
        self.token
            .as_ref()
            .context("this node has no bootstrap token")
    }
}
