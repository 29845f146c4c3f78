//! The CIS Kubernetes Benchmark, as far as a cold image's files answer it.

mod controls;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub use controls::CONTROLS;

use super::checks::Severity;
use super::outcome::{Finding, NotRun, Outcome};
use super::survey::{Manifest, Survey};
use nodebake_core::rootfs::{self, Kind, Stat};

pub struct Control {
    pub number: &'static str,
    /// The benchmark leaves it to a person to judge a finding of one that is not automated.
    pub is_automated: bool,
    /// What holds when it passes.
    pub summary: &'static str,
    test: Test,
}

enum Test {
    /// No file's mode allows more than this one.
    Mode(Files, u32),
    /// Each file belongs to this user, and to the group of that name.
    Owner(Files, &'static str),
    /// Each of these flags of this static pod meets the demand.
    Flag(&'static str, &'static [&'static str], Demand),
    /// A flag of the kubelet's, its field, and its value when neither is set, with a configuration file and without.
    Kubelet(&'static str, &'static str, [&'static str; 2], Demand),
    Other(fn(&Survey) -> Outcome),
    /// No file answers this, so a person must.
    Person,
}

#[derive(Clone, Copy)]
enum Files {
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

/// The items of a list have commas between them. A flag that is not set is empty.
#[derive(Clone, Copy)]
enum Demand {
    Set,
    Unset,
    Is(&'static str),
    IsOrUnset(&'static str),
    Has(&'static str),
    /// No item is among these.
    Lacks(&'static [&'static str]),
    AtLeast(i64),
    /// The flag is set, and each of its items is among these.
    Among(&'static [&'static str]),
}

impl Demand {
    fn finding(self, subject: String, value: &str) -> Option<Finding> {
        let mut items = value
            .split(',')
            .map(|item| item.trim_matches(['[', ']', '"']));
        let is_met = match self {
            Self::Set => !value.is_empty(),
            Self::Unset => value.is_empty(),
            Self::Is(wanted) => value == wanted,
            Self::IsOrUnset(wanted) => value.is_empty() || value == wanted,
            Self::Has(item) => items.any(|own| own == item),
            Self::Lacks(unwanted) => items.all(|item| !unwanted.contains(&item)),
            Self::AtLeast(least) => value.parse().is_ok_and(|number: i64| number >= least),
            Self::Among(good) => items.all(|item| good.contains(&item)),
        };
        let problem = if value.is_empty() {
            "is not set".into()
        } else {
            format!("is {value:.200}")
        };
        (!is_met).then(|| Finding::new(subject, problem))
    }
}

impl Control {
    pub fn severity(&self) -> Severity {
        if self.is_automated {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self.test {
            Test::Mode(..) => "Narrow the file's mode",
            Test::Owner(_, "etcd") => "Set cluster.etcd.owner",
            Test::Owner(..) => "Give the file to root:root",
            Test::Flag(..) => {
                "Change the component's extraArgs, or the setting that examples/hardened has for it"
            }
            Test::Kubelet(..) => "Change it in kubelet.config",
            Test::Other(_) => "Change the setting that examples/hardened has for it",
            Test::Person => "Have a person judge it",
        }
    }

    pub(in crate::check::verify) fn run(&self, survey: &Survey) -> Outcome {
        if !matches!(self.test, Test::Kubelet(..)) {
            survey.linux_only()?;
        }
        if !self.number.starts_with(['4', '5']) && pod(survey, "kube-apiserver").is_err() {
            return Err(NotRun::skip("the image has no control plane"));
        }
        match self.test {
            Test::Mode(files, limit) => each_file(survey, files, |real, stat| {
                mode_fault(survey, real, stat, limit)
            }),
            Test::Owner(files, user) => {
                each_file(survey, files, |_, stat| owner_fault(survey, stat, user))
            }
            Test::Flag(name, flags, demand) => {
                let pod = pod(survey, name)?;
                let mut findings = Vec::new();
                for flag in flags {
                    findings.extend(
                        demand.finding(format!("{name} --{flag}"), &value_of(survey, pod, flag)?),
                    );
                }
                Ok(findings)
            }
            Test::Kubelet(flag, pointer, [with_file, without], demand) => {
                let kubelet = survey.kubelet()?;
                if kubelet.config.is_none() && kubelet.flag("config").is_some() {
                    return Err(NotRun::skip("the kubelet's configuration is not there yet"));
                }
                let default = if kubelet.config.is_some() {
                    with_file
                } else {
                    without
                };
                let value = kubelet.text(flag, pointer).unwrap_or(default.into());

                Ok(Vec::from_iter(demand.finding(
                    pointer.trim_start_matches('/').replace('/', "."),
                    &value,
                )))
            }
            Test::Other(test) => test(survey),
            Test::Person => Err(NotRun::Manual),
        }
    }
}

fn pod<'a>(survey: &'a Survey, name: &str) -> Result<&'a Manifest, NotRun> {
    let mut pods = survey.manifests()?.iter();
    let is_named = |manifest: &&Manifest| {
        manifest
            .pod
            .as_deref()
            .and_then(|pod| pod.strip_prefix("kube-system/"))
            == Some(name)
    };
    pods.find(is_named)
        .ok_or_else(|| NotRun::Skipped(format!("the image has no pod {name}")))
}

/// Parses the file that a pod's flag names. The result is null if there is no such file.
fn file_of(survey: &Survey, pod: &Manifest, flag: &str) -> Result<Value, NotRun> {
    let text = pod
        .flag(flag)
        .map(|path| survey.fs.text(path))
        .transpose()?
        .flatten();
    // The parser's message could quote a key.
    Ok(text
        .and_then(|text| serde_saphyr::from_str(&text).ok())
        .unwrap_or_default())
}

fn value_of(survey: &Survey, pod: &Manifest, flag: &str) -> Result<String, NotRun> {
    let own = pod
        .flags
        .iter()
        .filter(|given| given.name == flag)
        .map(|given| given.value.clone());
    Ok(match flag {
        "authorization-mode" if pod.flag("authorization-config").is_some() => {
            let config = file_of(survey, pod, "authorization-config")?;
            let authorizers = config["authorizers"].as_array().into_iter().flatten();
            let types = authorizers.filter_map(|authorizer| authorizer["type"].as_str());
            types.collect::<Vec<_>>().join(",")
        }
        "authorization-mode" => pod.flag(flag).unwrap_or("AlwaysAllow").into(),
        _ if flag.ends_with("-plugins") => own.collect::<Vec<_>>().join(","),
        _ => pod.flag(flag).unwrap_or_default().into(),
    })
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
fn each_file(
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
