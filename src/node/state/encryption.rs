//! The ciphers that the API servers read and write with, in each phase of a rotation.

use super::cipher::{Cipher, is_wanted};
use super::{Phase, State};
use crate::spec::Spec;

/// What one API server gets.
pub struct Ciphers {
    /// The first cipher writes, and every cipher reads. Plain text can always be read.
    pub all: Vec<Cipher>,
    /// Whether the stored Secrets must be rewritten with the first cipher.
    pub rewrites: bool,
    /// Whether a rotation is under way.
    pub is_changing: bool,
}

impl State {
    /// Returns the API servers' ciphers, or `None` if the key will only be created with the first
    /// control-plane node.
    pub(super) fn ciphers(&self, spec: &Spec) -> Option<Ciphers> {
        if self.service_account_key.is_none() && is_wanted(spec) {
            return None;
        }
        let rotation = self
            .rotation
            .as_ref()
            .filter(|rotation| rotation.cipher.is_some());
        let reads_retired = spec
            .cluster
            .encryption
            .as_ref()
            .is_some_and(|encryption| encryption.read_retired_keys);
        let retired = self.retired_ciphers.iter().filter(|_| reads_retired);
        let mut all = vec![self.cipher.clone()];
        for cipher in (rotation
            .iter()
            .flat_map(|rotation| &rotation.cipher)
            .chain(retired))
        .chain([&Cipher::Plain])
        {
            if !all.contains(cipher) {
                all.push(cipher.clone());
            }
        }
        let rewrites =
            reads_retired || rotation.is_some_and(|rotation| rotation.phase == Phase::Sign);
        Some(Ciphers {
            all,
            rewrites,
            is_changing: rotation.is_some(),
        })
    }
}
