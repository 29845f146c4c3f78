//! The site's CAs, in the system's store.

use std::collections::BTreeMap;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::Effect;
use nodebake_core::platform::OsFamily;

use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

/// The folders of CA certificates in the Debian family and in the Red Hat family.
pub const ANCHORS: [&str; 2] = [
    "/usr/local/share/ca-certificates",
    "/etc/pki/ca-trust/source/anchors",
];

conditions! {
    CAS: "`trustedCas`", |node| !node.spec.trusted_cas.is_empty();
}

pub const STEPS: &[Step] = &[Step {
    name: "trusted-cas",
    summary: "A file for each CA, in the folder from which the OS builds its trust store",
    tags: &["site"],
    gate: Gate::when(&[LINUX, CAS]),
    run: anchors,
}];

/// Each certificate, by a file name that changes with it. Debian's store takes only one certificate from each file.
pub fn certificates<'a>(cx: &Context<'a>) -> BTreeMap<String, &'a str> {
    let all = cx
        .user_files
        .trusted_cas
        .iter()
        .flat_map(|bundle| bundle.iter());
    all.map(|pem| {
        (
            format!("nodebake-{:.12}.crt", Digest::of(pem).hex()),
            pem.as_str(),
        )
    })
    .collect()
}

fn anchors(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change([Effect::ApplySiteSettings, Effect::RestartRuntime]);
    let folder = match (cx.node.os_family, ANCHORS) {
        (OsFamily::Debian, [folder, _]) | (OsFamily::Redhat, [_, folder]) => folder,
        (OsFamily::Other, _) => {
            let message = "nodebake supports only the trust stores of the Debian and Red Hat families; place the certificates with `files`";
            return Err(cx.node.fault(&["trustedCas"], message));
        }
    };
    (certificates(cx).into_iter())
        .try_for_each(|(name, pem)| out.file(format!("{folder}/{name}"), 0o644, pem))
}
