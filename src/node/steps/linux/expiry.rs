//! Warnings, in the node's own log, of certificates that end soon.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::{Access, FileKind};
use nodebake_core::platform::InitSystem;
use serde_json::{Value, json};
use time::Duration;

use super::install_unit;
use crate::node::pki::{self, Authority, names};
use crate::node::steps::when::{LINUX, STATIC};
use crate::node::steps::{Builder, Context, Gate, Step};

const SCRIPT: &str = "nodebake-expiry";
const LONGEST_WARNING: Duration = Duration::days(365);

pub const STEPS: &[Step] = &[Step {
    name: "certificate-expiry",
    summary: "`nodebake-expiry`, which warns in the node's log during the last quarter of a certificate's life",
    tags: &["pki"],
    gate: Gate::when(&[LINUX, STATIC]),
    run: script,
}];

/// The dates are written into the script, as a node need have no program that reads certificates.
fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service(SCRIPT));
    let node = cx.node;
    // The kubelet renews its own certificate, and a public key does not expire.
    let unwatched = [pki::kubelet_client(node), names::SERVICE_ACCOUNT.into()];
    let watched = (cx.credentials.certs()).filter(|(name, _)| !unwatched.contains(name));
    let certificates = watched.map(|(name, cert)| Some(dates(name, cert?)));
    let text = certificates.collect::<Option<Result<Vec<_>>>>();
    let text = text.map(|all| cx.render(SCRIPT, json!({"certificates": all?})));
    let script = node.layout.program(SCRIPT);
    let access = Access::root(0o755);
    out.credential(&script, access, FileKind::Configuration, text.transpose()?)?;
    match node.init_system {
        InitSystem::Systemd => {
            let values = json!({"script": script});
            install_unit(cx, out, "nodebake-expiry.service", values)
        }
        InitSystem::Sysvinit => Ok(()),
    }
}

fn dates(name: &str, cert: &str) -> Result<Value> {
    let valid = pki::validity(cert)?;
    let warning = ((valid.end - valid.start) / 4_i32).min(LONGEST_WARNING);
    let is_ca = Authority::ALL
        .iter()
        .any(|authority| authority.to_string() == name);
    Ok(json!({
        "name": name,
        "warn_from": (valid.end - warning).unix_timestamp(),
        "end": valid.end.unix_timestamp(),
        "remedy": if is_ca { "rotate-ca" } else { "renew" },
    }))
}
