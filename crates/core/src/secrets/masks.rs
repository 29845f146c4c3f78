//! Keeps a run's secrets out of its messages, where a parser or another program may quote one.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock};

use super::guess::MASK;
use super::secret::Secret;
use super::text::mask_private_keys;

/// The shortest secret that is masked. Masking a shorter one would hit ordinary words too, and so reveal it.
const SHORTEST_MASKED: usize = 6;

/// The secrets to mask. They affect only messages, and never a node's files.
#[derive(Clone, Default)]
pub struct Masks(Arc<RwLock<BTreeSet<String>>>);

impl Masks {
    pub fn add(&self, secret: &Secret) {
        let text = String::from_utf8_lossy(secret.expose().unwrap_or_default());
        if text.trim().len() >= SHORTEST_MASKED {
            let mut masked = self.0.write().unwrap_or_else(PoisonError::into_inner);
            masked.insert(text.trim().to_owned());
        }
    }

    /// `message` without any private key, and without the secrets as they are or as JSON quotes them.
    pub fn apply(&self, message: &str) -> String {
        let masked = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut message = mask_private_keys(message);
        for secret in masked.iter() {
            let quoted = serde_json::Value::from(secret.as_str()).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            message = message.replace(secret, MASK).replace(escaped, MASK);
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use super::{Masks, Secret};

    #[test]
    fn a_secret_is_masked_as_it_is_and_as_json_quotes_it() {
        let masks = Masks::default();
        masks.add(&Secret::known("known \" hunter2\n"));
        assert_eq!(
            masks.apply(r#"known " hunter2, and "known \" hunter2""#),
            r#"<secret>, and "<secret>""#
        );
    }
}
