//! The files that a control names, and what is wrong with their modes and owners.

use std::path::{Path, PathBuf};

use nodebake_core::rootfs::{self, Kind, Stat};

use super::pods::{file_of, pod};
use crate::check::verify::outcome::{Finding, NotRun, Outcome};
use crate::check::verify::survey::Survey;

#[derive(Clone, Copy)]
pub(super) enum Files {
    ManifestOf(&'static str),
    /// What this flag of this pod names.
    NamedBy(&'static str, &'static str),
    KubeletsOwn(&'static [&'static str]),
    KubeletUnit,
    ClientCa,
    Admin,
    Cni,
    /// The folder of the API server's certificates, and all below it.
    Pki,
    Certificates,
    Keys,
}

pub fn mode_fault(
    survey: &Survey,
    real: &Path,
    stat: Stat,
    limit: u32,
) -> anyhow::Result<Option<String>> {
    // With an ACL, the group's bits are only the mask over the named readers.
    let readers = if survey.fs.acl(real)?.is_some() {
        0o040
    } else {
        0
    };
    let is_wider = stat.mode & !(limit | readers) != 0;
    Ok(is_wider.then(|| format!("has mode {:04o}, which is more than {limit:04o}", stat.mode)))
}

pub fn owner_fault(survey: &Survey, stat: Stat, user: &str) -> anyhow::Result<Option<String>> {
    let is_owned = number_of(survey, user)?.is_some_and(|id| survey.has_owner(stat, id, id));
    Ok((!is_owned).then(|| format!("is owned by {}:{}, not {user}", stat.uid, stat.gid)))
}

/// An overlay has its accounts in files for systemd-sysusers.
fn number_of(survey: &Survey, user: &str) -> anyhow::Result<Option<u32>> {
    if user == "root" {
        return Ok(Some(0));
    }
    let line = survey
        .fs
        .text(format!("/usr/lib/sysusers.d/nodebake-{user}.conf"))?;
    let of_overlay = line.and_then(|line| {
        line.split([' ', ':', '\n'])
            .find_map(|word| word.parse().ok())
    });
    Ok(rootfs::uid(survey.fs, user)?.or(of_overlay))
}

/// `judge` gives what is wrong with a file.
pub(super) fn each_file(
    survey: &Survey,
    files: Files,
    judge: impl Fn(&Path, Stat) -> anyhow::Result<Option<String>>,
) -> Outcome {
    let mut findings = Vec::new();
    let mut count = 0;
    for path in files.paths(survey)? {
        if let Some((real, stat)) = survey.fs.find(&path)? {
            findings
                .extend(judge(&real, stat)?.map(|problem| Finding::new(path.display(), problem)));
            count += 1;
        }
    }
    match count {
        0 => Err(NotRun::skip("the image has no such file")),
        _ => Ok(findings),
    }
}

impl Files {
    fn paths(self, survey: &Survey) -> Result<Vec<PathBuf>, NotRun> {
        let named = |name, flag| Ok::<_, NotRun>(pod(survey, name)?.flag(flag).map(PathBuf::from));
        let in_pki = |wanted: &dyn Fn(&str) -> bool| {
            let mut paths = Self::Pki.paths(survey)?;
            paths.retain(|path| wanted(&path.to_string_lossy()));
            Ok(paths)
        };
        let is_key = |name: &str| name.ends_with(".key") || name.ends_with("-key.pem");
        Ok(match self {
            Self::ManifestOf(name) => vec![pod(survey, name)?.path.clone()],
            Self::NamedBy("kube-proxy", _) => {
                let config = file_of(survey, pod(survey, "kube-proxy")?, "config")?;
                Vec::from_iter(
                    config["clientConnection"]["kubeconfig"]
                        .as_str()
                        .map(PathBuf::from),
                )
            }
            Self::NamedBy(name, flag) => Vec::from_iter(named(name, flag)?),
            Self::KubeletsOwn(flags) => {
                let kubelet = survey.kubelet()?;
                flags
                    .iter()
                    .filter_map(|flag| kubelet.path(flag, ""))
                    .collect()
            }
            Self::KubeletUnit => survey.kubelet()?.unit_files.clone(),
            Self::ClientCa => Vec::from_iter(survey.kubelet()?.client_ca()),
            Self::Admin => {
                let beside = named("kube-controller-manager", "kubeconfig")?.unwrap_or_default();
                ["admin.conf", "super-admin.conf", "admin-kubeconfig.yaml"]
                    .map(|name| beside.with_file_name(name))
                    .into()
            }
            Self::Cni => survey.fs.entries("/etc/cni/net.d")?,
            Self::Pki => {
                let folder = named("kube-apiserver", "tls-cert-file")?
                    .and_then(|cert| Some(cert.parent()?.to_owned()));
                let mut pending = Vec::from_iter(folder);
                let mut found = Vec::new();
                while let Some(path) = pending.pop() {
                    if survey
                        .fs
                        .stat_if_reachable(&survey.fs.resolve_parent(&path)?)?
                        .is_some_and(|stat| stat.kind == Kind::Directory)
                    {
                        pending.extend(survey.fs.entries(&path)?);
                    }
                    found.push(path);
                }
                found
            }
            Self::Certificates => {
                return in_pki(&|name| {
                    (name.ends_with(".crt") || name.ends_with(".pem")) && !is_key(name)
                });
            }
            Self::Keys => return in_pki(&is_key),
        })
    }
}
