//! CAs, issued certificates and the bootstrap token: made once, then reused.

mod credentials;
mod issuing;
mod store;
mod token;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

pub use credentials::Credentials;
pub use issuing::{Needs, Renewal};
pub use store::{Change, StateOptions, Store};
pub use token::{BOOTSTRAP_GROUP, Token};

use crate::pki::{Authority, Pair, Request};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    version: u32,
    pub authorities: BTreeMap<Authority, Pair>,
    pub service_account_key: Option<String>,
    /// By `NODE/NAME`. The admin's own, which no node holds, is plain `admin`.
    pub leaves: BTreeMap<String, Leaf>,
    pub token: Option<Token>,
}

#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub request: Request,
    /// The SHA-256 of the CA's certificate.
    pub issuer: String,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
    #[serde(flatten)]
    pub pair: Pair,
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            authorities: BTreeMap::new(),
            service_account_key: None,
            leaves: BTreeMap::new(),
            token: None,
        }
    }
}

/// To the second, as certificates and Kubernetes keep it.
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}

pub fn timestamp(time: OffsetDateTime) -> String {
    let (hour, minute, second) = time.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", time.date())
}
