//! Network plugins.

use anyhow::Result;
use nodebake_core::facts::BaseFacts;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::{InitSystem, OsFamily};
use serde_json::json;

use crate::node::needs::PLUGINS_PACKAGE;
use crate::node::steps::Entries;
use crate::node::steps::gate::conditions;
use crate::node::steps::script::{ScriptSettings, write_script};
use crate::node::steps::when::LINUX;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::spec::NetworkPlugin;

conditions! {
        CALICO: "Calico", |node| node.cluster.network.plugin == NetworkPlugin::Calico;
    OWN_CALICO: "Calico, with `calico` in `binaries`", |node| node.cluster.network.has_own_calico;
EXEC_PLUGIN: "`calico.execPlugin`", |node| node.cluster_settings().calico.exec_plugin;
}

pub const STEPS: &[Step] = &[
    Step {
        name: "calico-binaries",
        summary: "`calico` and `calico-ipam` among the CNI plugins",
        tags: &["network", "cni", "calico", ARTIFACTS],
        gate: Gate::when(&[LINUX, OWN_CALICO]),
        run: calico,
    },
    Step {
        name: "calico-exec-plugin",
        summary: "`calico` in the kubelet's old directory of exec plugins",
        tags: &["network", "cni", "calico", ARTIFACTS],
        gate: Gate::when(&[LINUX, CALICO, EXEC_PLUGIN]),
        run: |_, out| {
            let path = "/usr/libexec/kubernetes/kubelet-plugins/net/exec/calico/calico";
            out.on_change(OnChange::NOTHING).program(path, "calico")
        },
    },
];

pub const LISTING_STEPS: &[Step] = &[Step {
    name: "cni-links",
    summary: "Links in `/opt/cni/bin`, where add-ons install, to the plugins of the base's package. In an overlay, a script makes them at boot",
    tags: &["runtime", "network", "cni"],
    gate: Gate::when(&[LINUX]),
    run: links,
}];

const STANDARD_PLUGINS: &[&str] = &[
    "bandwidth",
    "bridge",
    "dhcp",
    "firewall",
    "host-device",
    "host-local",
    "ipvlan",
    "loopback",
    "macvlan",
    "portmap",
    "ptp",
    "sbr",
    "static",
    "tuning",
    "vlan",
    "vrf",
];

fn links(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let node = cx.node;
    let dir = &node.layout.cni_bin;
    if node.spec.paths.cni_bin.is_some()
        || node.installs_runtime()
        || !node.cluster.has_static_bootstrap()
    {
        return Ok(());
    }
    if matches!(node.base, BaseFacts::NoBase) {
        return links_at_boot(cx, out);
    }
    // The lock file may not show which packages a running node's bake installed, but the node must have the
    // plugins.
    let was_installed = node.is_running
        && node.spec.os_packages.required
        && (out.outline.lacks.iter())
            .any(|lack| lack.package().is_some_and(|name| name == PLUGINS_PACKAGE));
    let will_come = was_installed
        || cx.user_files.package(PLUGINS_PACKAGE).is_some()
        || out
            .outline
            .packages
            .chosen()
            .iter()
            .any(|package| package.name == PLUGINS_PACKAGE);
    let packaged = match (
        node.base
            .known()
            .and_then(|facts| facts.equipment.cni_bin_dir.as_deref()),
        node.os_family,
    ) {
        (Some(found), _) => found,
        (None, OsFamily::Debian) if will_come => "/usr/lib/cni",
        (None, OsFamily::Redhat) if will_come => "/usr/libexec/cni",
        _ => return Ok(()),
    };
    if packaged == dir {
        return Ok(());
    }
    for name in STANDARD_PLUGINS {
        let path = format!("{dir}/{name}");
        if out
            .outline
            .claims()
            .all(|claim| claim.path.as_str() != path)
        {
            out.link(path, format!("{packaged}/{name}"))?;
        }
    }
    Ok(())
}

/// Adds a script that links the plugins at boot. Links in the overlay itself would replace the plugins of a
/// machine that already has them there.
fn links_at_boot(cx: &Context, out: &mut Entries) -> Result<()> {
    const SCRIPT: &str = "nodebake-cni";
    let node = cx.node;
    ScriptSettings::default()
        .set("CNI_BIN", &node.layout.cni_bin)
        .words("PLUGINS", STANDARD_PLUGINS)
        .write(out, SCRIPT)?;
    let script = write_script(cx, out, SCRIPT)?;
    match node.init_system {
        InitSystem::Systemd => {
            let path = "/etc/systemd/system/kubelet.service.d/20-nodebake-cni.conf";
            let drop_in = cx.render("kubelet.cni.conf", json!({"script": script}))?;
            out.on_change(Effect::RestartKubelet)
                .file(path, 0o600, drop_in)
        }
        InitSystem::Sysvinit => Ok(()),
    }
}

/// Calico's two plugins are one program, which chooses its role by its file name.
fn calico(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(OnChange::NOTHING);
    let dir = &cx.node.layout.cni_bin;
    let ipam = cx.supplied.get("calico-ipam").unwrap_or(&"calico");
    out.program(format!("{dir}/calico"), "calico")?;
    out.program(format!("{dir}/calico-ipam"), ipam)
}
