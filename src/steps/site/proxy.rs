//! The proxy, for the runtime, the kubelet and the package manager.

use anyhow::Result;
use serde_json::json;

use super::{SITE, require_systemd, services};
use crate::platform::OsFamily;
use crate::steps::gate::conditions;
use crate::steps::when::LINUX;
use crate::steps::{Builder, Context, Gate, Step};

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
    let write = |out: &mut Builder, path: &str, text: String| match proxy.has_password() {
        true => out.secret(path, text),
        false => out.file(path, 0o644, text),
    };
    // A unit's own `Environment` would be shown to every user.
    let file = format!("{SITE}/proxy.env");
    write(
        out,
        &file,
        cx.render("proxy.env", json!({"variables": node.proxy_variables()}))?,
    )?;
    // kubeadm, which cloud-init runs, hands its own variables to the control plane.
    let of_kubeadm = !node.cluster.is_static() && proxy.serves_control_plane();
    for service in services(cx).chain(of_kubeadm.then_some("cloud-final")) {
        let path = format!("/etc/systemd/system/{service}.service.d/20-nodebake-proxy.conf");
        out.file(path, 0o644, format!("[Service]\nEnvironmentFile={file}\n"))?;
    }
    match (node.os_family, proxy.urls().last()) {
        (OsFamily::Debian, _) => {
            // apt knows only whole host names as exceptions.
            let hosts = proxy
                .no_proxy
                .iter()
                .filter(|it| !it.starts_with('.') && !it.contains(['/', '*', ':']));
            let values =
                json!({"urls": Vec::from_iter(proxy.urls()), "direct": Vec::from_iter(hosts)});
            write(
                out,
                "/etc/apt/apt.conf.d/90nodebake-proxy",
                cx.render("apt-proxy", values)?,
            )
        }
        (OsFamily::Redhat, Some((_, url))) => write(
            out,
            &format!("{SITE}/dnf-proxy"),
            format!("# nodebake\nproxy={url}\n"),
        ),
        _ => Ok(()),
    }
}
