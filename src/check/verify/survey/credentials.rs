//! The certificates, keys and tokens of an image, in PEM files and in kubeconfigs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodebake_core::rootfs::{Kind, ReadFs, Stat, Visited, Walk};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::AttributeTypeAndValue;

use super::Kubelet;

const PLACES: [&str; 4] = [
    "/etc/kubernetes",
    "/var/lib/kubelet/pki",
    "/etc/ssl/etcd",
    "/root/.kube",
];
const MAX_FILE: u64 = 256 << 10;
const MAX_DEPTH: usize = 4;
const MAX_FILES: usize = 10_000;

#[derive(Default)]
pub struct Credentials {
    pub certificates: Vec<Certificate>,
    pub keys: Vec<Key>,
    /// The files that hold a key or a token.
    pub secret_files: Vec<(PathBuf, Stat)>,
}

pub struct Certificate {
    pub path: PathBuf,
    pub subject: String,
    pub user: String,
    pub groups: Vec<String>,
    pub is_ca: bool,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    pub public_key: Vec<u8>,
    der: Vec<u8>,
}

pub struct Key {
    pub path: PathBuf,
    /// This is `None` for a kind of key that cannot be read.
    pub public_key: Option<Vec<u8>>,
}

impl Credentials {
    pub fn of_image(fs: &dyn ReadFs, config_dir: Option<&str>) -> Result<Self> {
        Self::search(fs, config_dir.map(PathBuf::from).into_iter())
    }

    pub(super) fn read(fs: &dyn ReadFs, kubelet: Option<&Kubelet>) -> Result<Self> {
        let named = kubelet
            .into_iter()
            .flat_map(|kubelet| [kubelet.path("kubeconfig", ""), kubelet.client_ca()]);
        let own = named.filter_map(|file| file?.parent().map(Path::to_owned));
        // A file directly in /etc must not send the search through the system's trust store.
        let own = own.filter(|dir| dir.components().count() > 2);
        Self::search(fs, own)
    }

    fn search(fs: &dyn ReadFs, own: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut places = Vec::from(PLACES.map(PathBuf::from));
        places.extend(own);
        places.extend(fs.entries("/home")?.iter().map(|home| home.join(".kube")));
        // A folder may lie inside an earlier one in the list, and is searched to its full depth only if it is visited
        // first.
        places.reverse();
        let walk = Walk::new(fs, places).following_links().max_depth(MAX_DEPTH);
        let mut credentials = Self::default();
        for (count, visited) in (1..).zip(walk) {
            let Visited { real, stat } = visited?;
            ensure!(
                count <= MAX_FILES,
                "there are more files to search than the limit of {MAX_FILES}"
            );
            if stat.kind == Kind::File && stat.size <= MAX_FILE {
                credentials.add_file(&real, stat, &fs.text(&real)?.unwrap_or_default());
            }
        }
        Ok(credentials)
    }

    fn add_file(&mut self, path: &Path, stat: Stat, text: &str) {
        let keys_before = self.keys.len();
        self.add_pem(path, text.as_bytes());
        let fields: Vec<_> = text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(key, value)| (unquoted(key), unquoted(value)))
            .collect();
        for (_, data) in fields.iter().filter(|(key, _)| {
            [
                "client-certificate-data",
                "client-key-data",
                "certificate-authority-data",
            ]
            .contains(key)
        }) {
            self.add_pem(path, &STANDARD.decode(data).unwrap_or_default());
        }
        let has_token = fields
            .iter()
            .any(|(key, value)| ["token", "token-secret"].contains(key) && !value.is_empty());
        if has_token || self.keys.len() > keys_before {
            self.secret_files.push((path.to_owned(), stat));
        }
    }

    fn add_pem(&mut self, path: &Path, text: &[u8]) {
        for block in pem::parse_many(text).unwrap_or_default() {
            if block.tag().ends_with("PRIVATE KEY") {
                self.keys.push(Key {
                    path: path.to_owned(),
                    public_key: crate::node::pki::raw_public_key(&pem::encode(&block)).ok(),
                });
            } else if let Ok((_, parsed)) = x509_parser::parse_x509_certificate(block.contents()) {
                self.certificates.push(Certificate {
                    path: path.to_owned(),
                    subject: parsed.subject().to_string(),
                    user: texts(parsed.subject().iter_common_name())
                        .pop()
                        .unwrap_or_default(),
                    groups: texts(parsed.subject().iter_organization()),
                    is_ca: parsed.is_ca(),
                    not_before: parsed.validity().not_before.to_datetime(),
                    not_after: parsed.validity().not_after.to_datetime(),
                    public_key: parsed.public_key().subject_public_key.data.to_vec(),
                    der: block.contents().to_vec(),
                });
            }
        }
    }

    /// The key of `certificate`, wherever it is.
    pub fn key_of(&self, certificate: &Certificate) -> Option<&Key> {
        self.keys
            .iter()
            .find(|key| key.public_key.as_ref() == Some(&certificate.public_key))
    }

    /// Whether the image has CAs of the issuer's name, and none of them signed `certificate`.
    pub fn is_from_another_ca(&self, certificate: &Certificate) -> bool {
        let Some(leaf) = certificate.parsed() else {
            return false;
        };
        let issuer = leaf.issuer().to_string();
        let namesakes: Vec<_> = self
            .certificates
            .iter()
            .filter(|ca| ca.is_ca && ca.subject == issuer)
            .filter_map(Certificate::parsed)
            .collect();
        let rejects = |ca: &X509Certificate| {
            leaf.verify_signature(Some(ca.public_key()))
                == Err(x509_parser::error::X509Error::SignatureVerificationError)
        };
        !namesakes.is_empty() && namesakes.iter().all(rejects)
    }
}

impl Certificate {
    fn parsed(&self) -> Option<X509Certificate<'_>> {
        x509_parser::parse_x509_certificate(&self.der)
            .ok()
            .map(|(_, parsed)| parsed)
    }
}

fn unquoted(text: &str) -> &str {
    text.trim_matches([' ', '\t', '"', '\'', ','])
}

fn texts<'a>(attributes: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Vec<String> {
    let texts = attributes.filter_map(|attribute| attribute.as_str().ok());
    texts.map(str::to_owned).collect()
}
