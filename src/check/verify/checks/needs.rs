//! Checks that the operating system has what the node needs, by the same table that `bake` uses.

use nodebake_core::facts::{Equipment, Facts};
use nodebake_core::plan::MissingRequirement;
use nodebake_core::platform::OsFamily;

use super::{Check, Finding, NotRun, Outcome, Severity, Survey};
use crate::node::needs::Duties;
use crate::node::steps::BRIDGE_TEMPLATE;
use crate::spec::{ProxyMode, Runtime};

const REMEDY: &str = "Bake with the guestfs engine and `osPackages.required`, or fix the base";

pub const CHECKS: &[Check] = &[
    Check {
        name: "vital-needs",
        severity: Severity::Error,
        summary: "The image has the programs and the cgroup version without which the node cannot start",
        remedy: REMEDY,
        run: |survey| lacks(survey, true),
    },
    Check {
        name: "other-needs",
        severity: Severity::Warning,
        summary: "The image has the other programs and the kernel modules that the node's release and settings use",
        remedy: REMEDY,
        run: |survey| lacks(survey, false),
    },
];

fn lacks(survey: &Survey, vital: bool) -> Outcome {
    survey.linux_only()?;
    let facts = survey.facts.ok_or(NotRun::skip("an overlay has no base"))?;
    if !survey.has_artifacts {
        return Err(NotRun::skip("artifacts are left out"));
    }
    let fs = survey.fs;
    let mut equipment = Equipment::read(survey.fs)?;
    if let Some(dir) = survey.kubelet()?.program.parent() {
        equipment.add_programs_in(fs, dir)?;
    }
    for config in survey.containerd().unwrap_or_default() {
        let plugins = config["plugins"]
            .as_object()
            .into_iter()
            .flat_map(|plugins| plugins.values());
        let dirs =
            plugins.flat_map(|plugin| [&plugin["cni"]["bin_dir"], &plugin["cni"]["bin_dirs"][0]]);
        for dir in dirs.filter_map(|dir| dir.as_str()) {
            equipment.add_plugins_in(fs, dir)?;
        }
    }
    let duties = survey
        .duties
        .map_or_else(|| duties_of_image(survey, facts), Ok)?;
    // The `provider` check covers what the platform needs.
    let duties = Duties {
        provider: None,
        ..duties
    };
    let lacks = duties.lacks(
        &equipment,
        facts.os_family.unwrap_or(OsFamily::Other),
        |_| false,
    );
    let lacks = lacks.into_iter().filter(|lack| lack.is_vital == vital);
    Ok(lacks.map(finding).collect())
}

pub fn finding(lack: MissingRequirement) -> Finding {
    Finding::new(
        &lack.what,
        format!("not in the image, so {} ({})", lack.effect, lack.remedy),
    )
}

/// Infers the node's roles and features from an image that has no spec.
fn duties_of_image<'a>(survey: &'a Survey, facts: &Facts) -> Result<Duties<'a>, NotRun> {
    let fs = survey.fs;
    let kubelet = survey.kubelet()?;
    let endpoint = kubelet.text("container-runtime-endpoint", "/containerRuntimeEndpoint");
    let is_crio =
        endpoint.is_some_and(|endpoint| endpoint.contains("crio")) || fs.exists("/etc/crio")?;
    let is_kubeadm = kubelet.awaits_kubeadm();
    let proxy = fs.text("/etc/kubernetes/kube-proxy-config.yaml")?;
    let proxy = proxy.and_then(|text| serde_saphyr::from_str::<serde_json::Value>(&text).ok());
    let proxy = proxy.and_then(|config| serde_json::from_value(config["mode"].clone()).ok());
    Ok(Duties {
        version: survey.kubelet_version()?,
        arch: facts.arch,
        is_kubeadm,
        is_generic: survey.is_generic()?,
        runtime: match survey.containerd() {
            _ if is_crio => Runtime::Crio,
            Err(_) if fs.exists("/etc/docker/daemon.json")? => Runtime::Docker,
            _ => Runtime::Containerd,
        },
        proxy: proxy.or(is_kubeadm.then_some(ProxyMode::Iptables)),
        is_control_plane: fs.exists("/etc/kubernetes/manifests/kube-apiserver.manifest")?,
        has_bridge: fs.exists(BRIDGE_TEMPLATE)?,
        has_data_disk: fs.exists("/etc/systemd/system/nodebake-disk.service")?,
        allows_cgroup_v1: kubelet.text("fail-cgroupv1", "/failCgroupV1").as_deref()
            == Some("false"),
        provider: None,
        site: Default::default(),
    })
}
