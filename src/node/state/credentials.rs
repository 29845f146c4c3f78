//! The part of the state that one node's steps may see.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{Ciphers, KeptCharts, RequiredCredentials, State, Token};
use crate::node::Node;
use crate::node::pki::{self, Authority, Pair, names};

/// The certificates, keys and token of one node. A worker's credentials hold no CA key, so no step
/// can place one there. Asking for an item that the node may not have is an error. An item that it
/// may have, but that is missing from the state, is `None`.
pub struct Credentials {
    certs: BTreeMap<String, Option<String>>,
    keys: BTreeMap<String, Option<String>>,
    token: Option<Option<Token>>,
    signing_ca: Option<String>,
    cluster_id: Option<String>,
    charts: KeptCharts,
    ciphers: Option<Ciphers>,
}

impl Credentials {
    pub const NONE: Self = Self {
        certs: BTreeMap::new(),
        keys: BTreeMap::new(),
        token: None,
        signing_ca: None,
        cluster_id: None,
        charts: KeptCharts::NONE,
        ciphers: None,
    };

    pub fn of(node: &Node, needs: &RequiredCredentials, state: &State) -> Result<Self> {
        let mut credentials = Self::NONE;
        let mut add = |name: &str, pair: Option<&Pair>, with_key: bool| {
            credentials
                .certs
                .insert(name.to_owned(), pair.map(|pair| pair.cert.clone()));
            if with_key {
                credentials
                    .keys
                    .insert(name.to_owned(), pair.map(|pair| pair.key.clone()));
            }
        };
        let is_control_plane = node.spec.is_control_plane();
        for authority in Authority::trusted_by(node) {
            let with_key = is_control_plane && authority == Authority::Cluster;
            let trusted = needs.trusted(state, authority);
            add(&authority.to_string(), trusted.as_ref(), with_key);
        }
        for name in pki::requests(node)?.keys() {
            let leaf = state.leaves.get(&format!("{}/{name}", node.name));
            add(name, leaf.map(|leaf| &leaf.pair), true);
        }
        if is_control_plane {
            let rotation = state.rotation.as_ref();
            let other = rotation.and_then(|rotation| rotation.service_account_key.as_deref());
            let pair = |key: String| {
                let public = [&*key].into_iter().chain(other).map(pki::public_key);
                let cert = public.collect::<Result<_>>();
                cert.map(|cert| Pair { cert, key })
            };
            let pair = state.service_account_key.clone().map(pair).transpose()?;
            add(names::SERVICE_ACCOUNT, pair.as_ref(), true);
            let signing = (state.other_authority(Authority::Cluster))
                .and(needs.authority(state, Authority::Cluster));
            credentials.signing_ca = signing.map(|ca| ca.cert.clone());
            credentials.charts.clone_from(&state.charts);
            credentials.ciphers = state.ciphers(&node.cluster.spec);
            credentials.cluster_id = state.cluster_id();
        }
        credentials.token = node.holds_token().then(|| state.token.clone());
        Ok(credentials)
    }

    /// A leaf's or a CA's certificate. For `service-account` it is the public key. During a
    /// rotation, the one that is only trusted follows the one that signs.
    pub fn cert(&self, name: &str) -> Result<Option<&str>> {
        let cert = self.certs.get(name).map(Option::as_deref);
        cert.with_context(|| format!("this node has no certificate {name}"))
    }

    pub fn certs(&self) -> impl Iterator<Item = (&String, Option<&str>)> {
        (self.certs.iter()).map(|(name, cert)| (name, cert.as_deref()))
    }

    /// The cluster CA that signs, while another is trusted too.
    pub fn signing_ca(&self) -> Option<&str> {
        self.signing_ca.as_deref()
    }

    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    pub fn ciphers(&self) -> Option<&Ciphers> {
        self.ciphers.as_ref()
    }

    pub fn charts(&self) -> &KeptCharts {
        &self.charts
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
