//! The files of the user's own that a node's spec names.

pub mod host;
pub mod manifests;
pub mod network_plugins;
mod packages;
mod playbooks;
pub mod rendered;
mod script_files;
mod scripts;
mod site;
mod sources;
mod toml_file;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

pub use manifests::images_in;
pub use sources::{Source, SourceFile};

use crate::node::Node;
use crate::node::pki;
use crate::spec::PemSource;
use manifests::Addon;
use nodebake_core::digest::Digest;
use nodebake_core::error::Faults;
use nodebake_core::plan::Script;
use nodebake_core::read_once::ReadOnce;
use nodebake_core::secrets::{Secret, SecretSource, Withheld};
use packages::Package;
use toml_file::TomlFile;

#[derive(Default)]
pub struct UserFiles {
    /// For each item of `files`, the entries of its `source`, by relative path. The source itself
    /// has the empty path.
    pub sources: Vec<Arc<Vec<(String, Source)>>>,
    /// The add-ons, in the order to apply them. A node that neither applies them nor preloads their
    /// images has none.
    pub addons: Arc<Vec<Addon>>,
    pub etcd_client: Option<ExternalEtcdClient>,
    /// The digest of the certificate in `pki.ca`, on a node of a static cluster.
    pub own_ca: Option<Digest>,
    pub packages: Vec<Arc<Package>>,
    /// Each entry of `run`, with its name.
    pub scripts: Vec<(String, Script)>,
    /// `containerd.configFile`.
    pub containerd: Option<Arc<TomlFile>>,
    /// The certificates in each file of `trustedCas`.
    pub trusted_cas: Vec<Arc<Vec<String>>>,
    /// The OIDC CA and the audit policy are read only for a control-plane node.
    pub oidc_ca: Option<Arc<Vec<String>>>,
    pub audit_policy: Option<Arc<serde_json::Value>>,
}

/// The credentials with which the API server reaches an external etcd.
pub struct ExternalEtcdClient {
    pub ca: String,
    pub cert: String,
    pub key: Secret,
}

/// Reads the files of any number of nodes, each file once.
#[derive(Default)]
pub struct Reader {
    /// The state's file, which need not exist yet.
    state: PathBuf,
    sources: ReadOnce<PathBuf, Vec<(String, Source)>>,
    packages: ReadOnce<PathBuf, Package>,
    scripts: ReadOnce<PathBuf, String>,
    tomls: ReadOnce<PathBuf, TomlFile>,
    certificates: ReadOnce<PathBuf, Vec<String>>,
    policies: ReadOnce<PathBuf, serde_json::Value>,
}

impl UserFiles {
    pub fn package(&self, name: &str) -> Option<&Arc<Package>> {
        self.packages.iter().find(|package| package.is_named(name))
    }
}

impl Reader {
    pub fn new(state: PathBuf) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    /// Reads the files that the node's settings name. A file that cannot be read is added to
    /// `faults`, and left out.
    pub fn read(&self, node: &Node, faults: &mut Faults) -> Result<UserFiles> {
        let spec = &node.cluster.spec;
        let containerd = node.spec.containerd.config_file.as_ref().map(|path| {
            let place = node.place(&["containerd", "configFile"]);
            self.tomls
                .get(spec.host_path(path), |path| TomlFile::read(path, &place))
        });
        let certificates = |path: &PathBuf, place: &dyn Fn() -> String| {
            (self.certificates).get(spec.host_path(path), |path| {
                site::certificates(path, &place())
            })
        };
        let trusted = node.spec.trusted_cas.iter();
        let trusted = trusted.map(|path| certificates(path, &|| node.place(&["trustedCas"])));
        let shared = Some(&spec.cluster).filter(|_| node.spec.is_control_plane());
        let oidc_ca = shared.and_then(|cluster| cluster.oidc.as_ref()?.ca.as_ref());
        let oidc_ca =
            oidc_ca.map(|path| certificates(path, &|| spec.place(&["cluster", "oidc", "ca"])));
        let policy = shared
            .and_then(|cluster| cluster.audit.as_ref()?.policy.as_ref())
            .map(|path| {
                let place = spec.place(&["cluster", "audit", "policy"]);
                (self.policies).get(spec.host_path(path), |path| {
                    site::audit_policy(path, &place)
                })
            });
        let read_source = |path, place: &str| self.source(node, path, || place.to_owned());
        let scripts = scripts::read(node, &self.scripts, &read_source);
        let mut files = UserFiles {
            trusted_cas: faults.note(Faults::gather(trusted))?.unwrap_or_default(),
            oidc_ca: faults.note(oidc_ca.transpose())?.flatten(),
            audit_policy: faults.note(policy.transpose())?.flatten(),
            packages: (faults.note(packages::read(node, &self.packages))?).unwrap_or_default(),
            scripts: faults.note(scripts)?.unwrap_or_default(),
            containerd: faults.note(containerd.transpose())?.flatten(),
            etcd_client: faults.note(self.etcd_client(node))?.flatten(),
            own_ca: Self::own_ca(node),
            ..UserFiles::default()
        };
        for (index, file) in node.spec.files.iter().enumerate() {
            let place = || node.place(&["files", &index.to_string(), "source"]);
            let read = |source| self.source(node, spec.host_path(source), place);
            if let Some(text) = &file.content {
                let place = || node.place(&["files", &index.to_string(), "content"]);
                faults.note(sources::check_rights(node, &"this", text, place))?;
            }
            let found = faults.note(file.source.as_ref().map(read).transpose())?;
            files.sources.push(found.flatten().unwrap_or_default());
        }
        Ok(files)
    }

    /// Reads the `source` of an item of `files`, and refuses a private key that the node may not hold.
    fn source(
        &self,
        node: &Node,
        path: PathBuf,
        place: impl Fn() -> String,
    ) -> Result<Arc<Vec<(String, Source)>>> {
        let found = self
            .sources
            .get(path, |path| sources::walk(path, &self.state, &place()))?;
        for (_, source) in found.iter() {
            if let Source::File(SourceFile {
                file,
                has_private_key: true,
                ..
            }) = source
            {
                let text = nodebake_core::text::read(&file.path).unwrap_or_default();
                sources::check_rights(node, &file.path.display(), &text, &place)?;
            }
        }
        Ok(found)
    }

    /// Returns the digest of the certificate in `pki.ca`. Errors in that file are reported when the
    /// state is read.
    fn own_ca(node: &Node) -> Option<Digest> {
        let spec = &node.cluster.spec;
        let ca = spec
            .pki
            .ca
            .as_ref()
            .filter(|_| node.cluster.has_static_bootstrap())?;
        let source = PemSource::Path(ca.cert.clone());
        let text = pki::read_pem(spec, &[], &source).ok()?;
        let blocks = pem::parse_many(text).ok()?;
        let certificate = blocks.iter().find(|block| block.tag() == "CERTIFICATE")?;
        Some(Digest::of(certificate.contents()))
    }

    fn etcd_client(&self, node: &Node) -> Result<Option<ExternalEtcdClient>> {
        let spec = &node.cluster.spec;
        let is_client = node.spec.is_control_plane() && node.cluster.has_static_bootstrap();
        let Some(etcd) = spec.cluster.etcd.external.as_ref().filter(|_| is_client) else {
            return Ok(None);
        };
        let read = |key: &'static str, source: &PemSource| {
            let keys = ["cluster", "etcd", "external", key];
            pki::read_pem(spec, &keys, source)
        };
        let certificates = |key, path: &PathBuf| {
            let place = spec.place(&["cluster", "etcd", "external", key]);
            let read = |path: &PathBuf| site::certificates(path, &place);
            anyhow::Ok(self.certificates.get(spec.host_path(path), read)?.concat())
        };
        let mut faults = Faults::default();
        let ca = faults.note(certificates("ca", &etcd.ca))?;
        let cert = faults.note(certificates("cert", &etcd.cert))?;
        let key = if pki::is_spared(spec, &etcd.key) {
            Some(Secret::Withheld(Withheld {
                source: match &etcd.key {
                    PemSource::Variable { from_env } => {
                        SecretSource::Variable(from_env.to_string())
                    }
                    PemSource::Path(path) | PemSource::File { from_file: path } => {
                        SecretSource::File(path.display().to_string())
                    }
                },
                failure: None,
            }))
        } else {
            faults
                .note(read("key", &etcd.key))?
                .map(|text| Secret::referenced(text.as_str()))
        };
        match (ca, cert, key) {
            (Some(ca), Some(cert), Some(key)) => Ok(Some(ExternalEtcdClient { ca, cert, key })),
            _ => Err(faults.error()),
        }
    }
}
