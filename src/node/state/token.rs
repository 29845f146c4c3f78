//! The bootstrap token.

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::report::Reporter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{now, timestamp};

/// The token's holders are in this group, and in no other that nodebake binds.
pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:nodebake";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub secret: String,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
}

impl Token {
    pub fn new(expires: OffsetDateTime) -> Result<Self> {
        Ok(Self {
            id: random_text(6)?,
            secret: random_text(16)?,
            expires,
        })
    }

    pub fn bearer(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    pub fn expiry_notice(&self) -> String {
        let verb = if self.expires > now() {
            "expires"
        } else {
            "expired"
        };
        format!("the bootstrap token {verb} at {}", timestamp(self.expires))
    }

    /// Fails if the token has expired, and otherwise reports when it will expire.
    pub fn check_expiry(&self, report: &dyn Reporter) -> Result<()> {
        if self.expires <= now() {
            refuse!("{}; run `nodebake token rotate`", self.expiry_notice());
        }
        report.notice(&self.expiry_notice());
        Ok(())
    }

    pub fn secret_name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// The Secret that makes an API server accept the token.
    pub fn api_object(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.secret_name(), "namespace": "kube-system"},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": self.id,
                "token-secret": self.secret,
                "expiration": timestamp(self.expires),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": BOOTSTRAP_GROUP,
            },
        })
    }
}

fn random_text(length: usize) -> Result<String> {
    let mut text = String::new();
    while text.len() < length {
        let mut bytes = [0; 64];
        getrandom::fill(&mut bytes)?;
        text.extend(
            bytes
                .into_iter()
                .map(char::from)
                .filter(|c| c.is_ascii_lowercase() || c.is_ascii_digit()),
        );
    }
    text.truncate(length);
    Ok(text)
}
