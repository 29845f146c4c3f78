//! The settings of keys and certificates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodebake_core::document::OneOrMore;
use nodebake_core::platform::keywords;
use nodebake_core::values::{Endpoint, FilePath, Lifetime, Line, Name, San, parsed};

use super::node::{NodeSpec, Role};
use super::section::{record, section};

keywords! {
    KeyAlgorithm {
        EcdsaP256 = "ecdsa-p256",
        EcdsaP384 = "ecdsa-p384",
        Rsa2048 = "rsa-2048",
        Rsa3072 = "rsa-3072",
        Rsa4096 = "rsa-4096",
    }
}

section! {
    Pki {
        /// The algorithm of new keys. A change reissues the leaf certificates, and keeps the CAs.
        key_algorithm: KeyAlgorithm = KeyAlgorithm::EcdsaP256,
        /// How long a leaf certificate is valid. It never outlives its CA.
        leaf_lifetime: Lifetime = Lifetime::days(365),
        /// How long a new CA lasts.
        ca_lifetime: Lifetime = Lifetime::days(3650),
        /// Your own cluster CA. It is read on each run, and not copied into the state.
        ca: Option<OwnCa>,
        /// More certificates from the cluster CA, written as `NAME.pem` and `NAME-key.pem`.
        certificates: BTreeMap<Name, ExtraCertificate>,
    }
}

section! {
    StateSpec {
        /// age public keys, such as `age1…`, to which the state is [encrypted](secrets.md#an-encrypted-state).
        recipients: OneOrMore<AgeRecipient>,
    }
}

impl StateSpec {
    /// Whether this private key of age belongs to one of the recipients.
    #[allow(
        deprecated,
        reason = "age-keygen makes X25519 keys unless it is told otherwise"
    )]
    pub fn is_opened_by(&self, key: &str) -> bool {
        let classic = key
            .parse::<age::x25519::Identity>()
            .map(|key| key.to_public().to_string());
        let public = classic.or_else(|_| {
            key.parse::<age::pq::Identity>()
                .map(|key| key.to_public().to_string())
        });
        public.is_ok_and(|public| {
            self.recipients
                .iter()
                .any(|recipient| recipient.0 == public)
        })
    }
}

// The error does not quote the value, which may be a private key.
parsed!(AgeRecipient(String), |text| match age_key(text) {
    Some(_) => Ok(text.to_owned()),
    None => Err(
        "this is not an age public key; give what `age-keygen -y` prints, which starts with age1"
            .into()
    ),
});

#[allow(
    deprecated,
    reason = "age-keygen makes X25519 keys unless it is told otherwise"
)]
pub fn age_key(text: &str) -> Option<Box<dyn age::Recipient>> {
    let classic = text
        .parse::<age::x25519::Recipient>()
        .ok()
        .map(|recipient| Box::new(recipient) as _);
    classic.or_else(|| Some(Box::new(text.parse::<age::pq::Recipient>().ok()?) as _))
}

/// Where a private key is. Commands that only touch the state read it too.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(untagged, rename_all_fields = "camelCase", deny_unknown_fields)]
#[serde(expecting = "expected a file's path, or a map with `fromEnv` or `fromFile`")]
#[schemars(with = "String", inline)]
pub enum PemSource {
    Path(PathBuf),
    File { from_file: PathBuf },
    Variable { from_env: String },
}

record! {
    OwnCa {
        /// A PEM file with the one CA certificate.
        cert: PathBuf,
        /// A PEM file with its unencrypted key, or `{fromEnv: NAME}`.
        key: PemSource,
    }
}

section! {
    ExtraCertificate {
        /// The subject's CN, which Kubernetes takes as the user name. The default is the certificate's name.
        common_name: Option<Line>,
        /// The subject's O, which Kubernetes takes as the user's group.
        organization: Option<Line>,
        /// DNS names and addresses.
        sans: Vec<San>,
        /// Each node with one of these roles gets a certificate of its own.
        roles: Vec<Role> = vec![Role::ControlPlane, Role::Worker],
        /// Users who may read the key and the kubeconfig, by POSIX ACL.
        readers: Vec<Name>,
        /// A kubeconfig that embeds the certificate and its key.
        kubeconfig: Option<ExtraKubeconfig>,
    }
}

impl ExtraCertificate {
    pub fn is_for(&self, node: &NodeSpec) -> bool {
        self.roles.iter().any(|role| node.roles.contains(role))
    }
}

record! {
    ExtraKubeconfig {
        /// The kubeconfig's path in the image.
        path: FilePath,
        /// `HOST:PORT` of the API. The default is the one that the node's kubelet uses.
        server: Option<Endpoint>,
    }
}
