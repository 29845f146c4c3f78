//! The settings of keys and certificates.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::section::{record, section};
use super::{NodeSpec, Role};
use crate::platform::keywords;
use crate::values::{Endpoint, FilePath, Lifetime, Line, Name, San};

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
        /// The kind of new keys. A change reissues the leaves, and keeps the CAs.
        key_algorithm: KeyAlgorithm = KeyAlgorithm::EcdsaP256,
        /// How long a leaf certificate lasts, but never past its CA.
        leaf_lifetime: Lifetime = Lifetime::days(365),
        /// How long a new CA lasts.
        ca_lifetime: Lifetime = Lifetime::days(3650),
        /// Your own cluster CA. It is read on each run, and not copied into the state.
        ca: Option<OwnCa>,
        /// More certificates from the cluster CA, written as `NAME.pem` and `NAME-key.pem`.
        certificates: BTreeMap<Name, ExtraCertificate>,
    }
}

record! {
    OwnCa {
        /// A PEM file with the one CA certificate.
        cert: PathBuf,
        /// A PEM file with its unencrypted key.
        key: PathBuf,
    }
}

section! {
    ExtraCertificate {
        /// The subject's CN: the user, to Kubernetes. The default is the certificate's name.
        common_name: Option<Line>,
        /// The subject's O: the user's group.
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
        /// Where in the image it goes.
        path: FilePath,
        /// `HOST:PORT` of the API. The default is the one that the node's kubelet uses.
        server: Option<Endpoint>,
    }
}
