//! The files that a control names.

use std::path::{Path, PathBuf};

use nodebake_core::rootfs::{Stat, Walk};

use super::pods::{file_of, pod};
use crate::check::verify::outcome::NotRun;
use crate::check::verify::survey::Survey;

#[derive(Clone, Copy)]
pub(super) enum Files {
    At(&'static str),
    ManifestOf(&'static str),
    AllManifests,
    /// The file that a static pod's flag names. The fields are the pod and the flag.
    NamedBy(&'static str, &'static str),
    KubeletsOwn(&'static [&'static str]),
    KubeletUnit,
    ClientCa,
    Admin,
    /// The kubeconfigs in the same folder as the kubelet's kubeconfig.
    AllKubeconfigs,
    Cni,
    /// The folder of the API server's certificates, and all below it.
    Pki,
    /// The files in [`Self::Pki`] that are named like certificates.
    Certificates,
    /// The files in [`Self::Pki`] that are named like keys.
    Keys,
    /// Each file that was found to hold a private key, wherever it is.
    AllKeys,
}

pub(super) struct FoundFile {
    /// The path as the image names it, which may lead through links.
    pub path: PathBuf,
    pub real: PathBuf,
    pub stat: Stat,
}

impl Files {
    /// Returns those of the files that the image has.
    pub(super) fn find(self, survey: &Survey) -> Result<Vec<FoundFile>, NotRun> {
        let mut files = Vec::new();
        for path in self.paths(survey)? {
            if let Some((real, stat)) = survey.fs.find(&path)? {
                files.push(FoundFile { path, real, stat });
            }
        }
        Ok(files)
    }

    fn paths(self, survey: &Survey) -> Result<Vec<PathBuf>, NotRun> {
        Ok(match self {
            Self::At(path) => vec![path.into()],
            Self::ManifestOf(name) => vec![pod(survey, name)?.path.clone()],
            Self::AllManifests => {
                let manifests = survey.manifests()?.iter();
                manifests.map(|manifest| manifest.path.clone()).collect()
            }
            Self::NamedBy("kube-proxy", _) => {
                let config = file_of(survey, pod(survey, "kube-proxy")?, "config")?;
                let kubeconfig = config["clientConnection"]["kubeconfig"].as_str();
                kubeconfig.into_iter().map(PathBuf::from).collect()
            }
            Self::NamedBy(name, flag) => named_by(survey, name, flag)?.into_iter().collect(),
            Self::KubeletsOwn(flags) => {
                let kubelet = survey.kubelet()?;
                flags
                    .iter()
                    .filter_map(|flag| kubelet.path(flag, ""))
                    .collect()
            }
            Self::KubeletUnit => survey.kubelet()?.unit_files.clone(),
            Self::ClientCa => survey.kubelet()?.client_ca().into_iter().collect(),
            Self::Admin => {
                let beside =
                    named_by(survey, "kube-controller-manager", "kubeconfig")?.unwrap_or_default();
                ["admin.conf", "super-admin.conf", "admin-kubeconfig.yaml"]
                    .map(|name| beside.with_file_name(name))
                    .into()
            }
            Self::AllKubeconfigs => {
                let own = survey.kubelet()?.path("kubeconfig", "");
                let folder = own.as_deref().and_then(Path::parent);
                let folder = folder.unwrap_or(Path::new("/etc/kubernetes"));
                only(survey.fs.entries(folder)?, is_kubeconfig)
            }
            Self::Cni => survey.fs.entries("/etc/cni/net.d")?,
            Self::Pki => pki(survey)?,
            Self::Certificates => only(pki(survey)?, is_certificate),
            Self::Keys => only(pki(survey)?, is_key),
            Self::AllKeys => {
                let keys = survey.credentials()?.keys.iter();
                keys.map(|key| key.path.clone()).collect()
            }
        })
    }
}

fn named_by(survey: &Survey, name: &str, flag: &str) -> Result<Option<PathBuf>, NotRun> {
    Ok(pod(survey, name)?.flag(flag).map(PathBuf::from))
}

/// Returns the folder of the API server's certificate, and all below it. The folder itself may be a link.
fn pki(survey: &Survey) -> Result<Vec<PathBuf>, NotRun> {
    let certificate = named_by(survey, "kube-apiserver", "tls-cert-file")?;
    let Some(folder) = certificate.as_deref().and_then(Path::parent) else {
        return Ok(Vec::new());
    };
    let mut paths = vec![folder.to_owned()];
    for visited in Walk::below(survey.fs, folder)?.reversed() {
        paths.push(visited?.real);
    }
    Ok(paths)
}

fn only(mut paths: Vec<PathBuf>, is_wanted: fn(&str) -> bool) -> Vec<PathBuf> {
    paths.retain(|path| is_wanted(&path.to_string_lossy()));
    paths
}

fn is_kubeconfig(name: &str) -> bool {
    name.ends_with(".conf") || name.ends_with("kubeconfig.yaml")
}

fn is_key(name: &str) -> bool {
    name.ends_with(".key") || name.ends_with("-key.pem")
}

fn is_certificate(name: &str) -> bool {
    (name.ends_with(".crt") || name.ends_with(".pem")) && !is_key(name)
}
