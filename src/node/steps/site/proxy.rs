//! The proxy, for the runtime, the kubelet and the package manager.

use anyhow::Result;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::OsFamily;
use serde_json::json;

use super::SITE;
use super::services::{require_systemd, services};
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::runtime;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

conditions! {
    PROXY: "`proxy`", |node| node.spec.proxy.is_some();
}

pub const STEPS: &[Step] = &[Step {
    name: "proxy",
    summary: "`proxy.env`, the drop-ins that give it to the runtime and the kubelet, and apt's or dnf's proxy",
    tags: &["site"],
    gate: Gate::when(&[LINUX, PROXY]),
    run: proxy,
}];

fn proxy(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let Some(proxy) = &node.spec.proxy else {
        return Ok(());
    };
    require_systemd(node, "proxy")?;
    let secrecy = node.proxy_secrecy();

    // A unit's own `Environment` would be shown to every user.
    let file = format!("{SITE}/proxy.env");
    let text = cx.render("proxy.env", json!({"variables": node.proxy_variables()}))?;
    out.on_change([Effect::RestartRuntime, Effect::RestartKubelet])
        .text(&file, 0o644, text, secrecy.clone())?;
    // kubeadm, which cloud-init runs, hands its own variables to the control plane.
    let of_kubeadm = !node.cluster.has_static_bootstrap() && proxy.serves_control_plane();
    // From cloud-init 24.3, all stages run in the process of cloud-init-main.
    let of_cloud_init = ["cloud-final", "cloud-init-main"].into_iter();
    for service in services(cx).chain(of_cloud_init.filter(|_| of_kubeadm)) {
        let path = format!("/etc/systemd/system/{service}.service.d/20-nodebake-proxy.conf");
        out.on_change(runtime::restart_of(cx, service)).file(
            path,
            0o644,
            format!("[Service]\nEnvironmentFile={file}\n"),
        )?;
    }
    match (node.os_family, proxy.urls().last()) {
        (OsFamily::Debian, _) => {
            // apt knows only whole host names as exceptions.
            let hosts = proxy
                .no_proxy
                .iter()
                .filter(|host| !host.starts_with('.') && !host.contains(['/', '*', ':']));
            let values =
                json!({"urls": Vec::from_iter(proxy.urls()), "direct": Vec::from_iter(hosts)});
            let path = "/etc/apt/apt.conf.d/90nodebake-proxy";
            let text = cx.render("apt-proxy", values)?;
            out.on_change(OnChange::NOTHING)
                .text(path, 0o644, text, secrecy)
        }
        (OsFamily::Redhat, Some((_, url))) => {
            let text = format!("# nodebake\nproxy={url}\n");
            out.on_change(Effect::ApplySiteSettings).text(
                format!("{SITE}/dnf-proxy"),
                0o644,
                text,
                secrecy,
            )
        }
        _ => Ok(()),
    }
}
