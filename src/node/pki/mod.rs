//! Keys and X.509 certificates: which ones a node needs, and how they are made.

pub mod armor;
mod authority;
mod bundle;
mod issue;
mod own_ca;
mod pair;
mod person;
mod requests;
mod sources;

pub use authority::Authority;
pub use bundle::{certificate_pem, read_certificates};
pub use issue::{
    BACKDATE, Signer, expiry, key_id, new_authority, new_key, public_key, renewal_time, validity,
};
pub use own_ca::{raw_public_key, read_own_ca};
pub use pair::Pair;
pub use requests::{Request, admin_request, api_names, kubelet_client, names, own_names, requests};
pub use sources::{is_spared, read_pem};
