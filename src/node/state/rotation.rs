//! Replaces keys, in three phases that each reach every node that holds them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::platform::keywords;
use serde::{Deserialize, Serialize};

use super::{Cipher, State, now};
use crate::node::pki::{self, Authority, Pair, Signer};
use crate::spec::Spec;

keywords! {
    /// Each is safe beside the one before it, and no other.
    Phase {
        /// The new keys are trusted, and the old ones still sign.
        Trust = "trust",
        /// The new keys sign, and the old ones are still trusted.
        Sign = "sign",
        Retire = "retire",
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Keys {
    Cas,
    ServiceAccount,
    /// It has a command of its own.
    #[value(skip)]
    Encryption,
}

/// The keys that are trusted and do not sign: first the new ones, and then the old.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub phase: Phase,
    pub authorities: BTreeMap<Authority, Pair>,
    pub service_account_key: Option<String>,
    #[serde(default)]
    pub cipher: Option<Cipher>,
    /// The nodes for which no image or update has been made in this phase.
    pub waiting: BTreeSet<String>,
}

impl Rotation {
    /// Refuses a command that asks for other keys than this rotation replaces.
    fn check_same_keys(&self, only: Option<Keys>) -> Result<()> {
        let is_of_cipher = only == Some(Keys::Encryption);
        if self.cipher.is_some() != is_of_cipher {
            let other = if is_of_cipher {
                "certs rotate-ca"
            } else {
                "encryption rotate"
            };
            refuse!("another rotation is under way; finish it first, with `nodebake {other}`");
        }
        let under_way = match (self.authorities.is_empty(), &self.service_account_key) {
            (true, Some(_)) => Some((Keys::ServiceAccount, "only the service-account key")),
            (false, None) => Some((Keys::Cas, "only the CAs")),
            _ => None,
        };
        if !is_of_cipher && only.is_some_and(|only| under_way.is_none_or(|(keys, _)| keys != only))
        {
            refuse!(
                "the rotation that is under way replaces {}; finish it first, without --only",
                under_way.map_or("the CAs and the service-account key", |(_, words)| words)
            );
        }
        Ok(())
    }

    /// Refuses to go on while one of `nodes` has no image or update of this phase.
    fn check_phase_is_done(&self, nodes: &BTreeSet<String>, force: bool) -> Result<()> {
        let waiting: Vec<_> = self
            .waiting
            .intersection(nodes)
            .map(String::as_str)
            .collect();
        if !waiting.is_empty() && !force {
            refuse!(
                "no update or image of the phase `{}` has been made for {}, and a node that misses a phase is shut out; run `nodebake update --all` and apply the bundles, or pass --force if that was done with another copy of the state",
                self.phase,
                waiting.join(", ")
            );
        }
        Ok(())
    }
}

impl State {
    /// Whether this is the one phase in which a node comes to trust a key.
    pub fn brings_new_keys(&self) -> bool {
        self.rotation
            .iter()
            .any(|rotation| rotation.phase == Phase::Trust)
    }

    /// Goes to the next phase, and returns it. `only` is needed in the first alone.
    pub fn rotate(&mut self, spec: &Spec, only: Option<Keys>, force: bool) -> Result<Phase> {
        let is_of_cipher = only == Some(Keys::Encryption);
        let nodes = spec
            .nodes
            .iter()
            .filter(|(_, node)| !is_of_cipher || node.is_control_plane());
        let nodes: BTreeSet<_> = nodes.map(|(name, _)| name.to_string()).collect();
        let Some(mut rotation) = self.rotation.take() else {
            self.rotation = Some(self.new_keys(spec, only, nodes)?);
            return Ok(Phase::Trust);
        };
        rotation.check_same_keys(only)?;
        rotation.check_phase_is_done(&nodes, force)?;
        if rotation.phase != Phase::Trust {
            for old in rotation.authorities.values() {
                let old = Signer::new(old)?.fingerprint;
                self.leaves.retain(|_, leaf| leaf.issuer != old);
            }
            self.retired_ciphers
                .extend(rotation.cipher.filter(|cipher| *cipher != Cipher::Plain));
            return Ok(Phase::Retire);
        }
        if let Some(other) = &mut rotation.cipher {
            std::mem::swap(&mut self.cipher, other);
        }
        self.founding_id = self.cluster_id();
        for (authority, other) in &mut rotation.authorities {
            if let Some(signing) = self.authorities.get_mut(authority) {
                std::mem::swap(signing, other);
            }
        }
        if rotation.service_account_key.is_some() {
            std::mem::swap(
                &mut self.service_account_key,
                &mut rotation.service_account_key,
            );
        }
        self.rotation = Some(Rotation {
            phase: Phase::Sign,
            waiting: nodes,
            ..rotation
        });
        Ok(Phase::Sign)
    }

    fn new_keys(
        &self,
        spec: &Spec,
        only: Option<Keys>,
        waiting: BTreeSet<String>,
    ) -> Result<Rotation> {
        let has = |keys| only.is_none_or(|only| only == keys);
        let has_cas = has(Keys::Cas);
        let cipher = (only == Some(Keys::Encryption))
            .then(|| Cipher::wanted_by(spec))
            .transpose()?;
        if cipher.as_ref() == Some(&self.cipher)
            || (cipher.is_some() && self.service_account_key.is_none())
        {
            let message = "there is no key to replace, and none to bring in: it is off, or no control-plane node has been made";
            return Err(spec.fault(&["cluster", "encryption"], message));
        }
        if has_cas && spec.pki.ca.is_some() {
            let message = "nodebake cannot replace a CA of your own; pass `--only service-account`";
            return Err(spec.fault(&["pki", "ca"], message));
        }
        let authorities = (self.authorities.keys().filter(|_| has_cas)).map(|authority| {
            Ok((
                *authority,
                pki::new_authority(*authority, &spec.pki, now())?,
            ))
        });
        let key = (self.service_account_key.as_ref())
            .filter(|_| has(Keys::ServiceAccount))
            .map(|_| pki::new_key(spec.pki.key_algorithm));
        Ok(Rotation {
            phase: Phase::Trust,
            authorities: authorities.collect::<Result<_>>()?,
            service_account_key: key.transpose()?,
            cipher,
            waiting,
        })
    }

    /// The CA that is trusted beside the one that signs.
    pub fn other_authority(&self, authority: Authority) -> Option<&Pair> {
        self.rotation.as_ref()?.authorities.get(&authority)
    }
}
