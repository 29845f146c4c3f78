//! Warnings, in the node's own log, about certificates that expire soon.

use anyhow::Result;
use nodebake_core::plan::Effect;
use time::Duration;

use super::install_script;
use crate::node::pki::{self, Authority, names};
use crate::node::steps::script::{ScriptSettings, write_settings_from_credentials};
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

/// The dates are written into the settings, as a node need have no program that reads certificates.
fn script(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::restart_service(SCRIPT));
    let node = cx.node;
    // The kubelet renews its own certificate, and a public key does not expire.
    let unwatched = [pki::kubelet_client(node), names::SERVICE_ACCOUNT.into()];
    let watched = (cx.credentials.certs()).filter(|(name, _)| !unwatched.contains(name));
    let lines: Option<Result<Vec<_>>> = watched
        .map(|(name, cert)| Some(line(name, cert?)))
        .collect();
    let settings = lines
        .transpose()?
        .map(|lines| ScriptSettings::default().lines("CERTIFICATES", lines));
    write_settings_from_credentials(out, SCRIPT, settings)?;
    install_script(cx, out, SCRIPT)
}

/// Returns a line with the certificate's name, the time at which warnings start, its expiry time, and the
/// command that replaces it.
fn line(name: &str, cert: &str) -> Result<String> {
    let valid = pki::validity(cert)?;
    let warning = ((valid.end - valid.start) / 4_i32).min(LONGEST_WARNING);
    let is_ca = Authority::ALL
        .iter()
        .any(|authority| authority.to_string() == name);
    let warn_from = (valid.end - warning).unix_timestamp();
    let end = valid.end.unix_timestamp();
    let remedy = if is_ca { "rotate-ca" } else { "renew" };
    Ok(format!("{name} {warn_from} {end} {remedy}"))
}
