//! Feature gates.

use std::collections::BTreeMap;

use nodebake_core::error::did_you_mean;

use super::limits::{CHECK_THE_HELP, Objection};
use crate::node::steps::Context;
use crate::release::{Component, FeatureGate, Presence, RELEASES, Version};

/// Patch releases of earlier minors have these gates too.
const BACKPORTED: [&str; 3] = [
    "AllowDNSOnlyNodeCSR",
    "DisableCPUQuotaWithExclusiveCPUs",
    "UnauthenticatedHTTP2DOSMitigation",
];

/// The cluster's gates that the component has, over any that nodebake itself needs for it.
pub fn feature_gates<'a>(
    cx: &'a Context,
    component: Component,
    needed: impl IntoIterator<Item = (&'a str, bool)>,
) -> BTreeMap<String, bool> {
    let node = cx.node;
    let spec = &node.cluster.spec;
    let stated = node
        .cluster_settings()
        .feature_gates
        .iter()
        .filter(|(name, is_on)| {
            let keys = ["cluster", "featureGates", name];
            match check(None, node.version, name, **is_on) {
                Err(Objection::Certain(why)) => cx.refuse(spec.fault(&keys, why)),
                Err(Objection::Likely(why)) => cx.warn(spec.warning(&keys, why, CHECK_THE_HELP)),
                Ok(()) => {}
            }
            FeatureGate::find(name, node.version.minor)
                .is_none_or(|gate| gate.is_known_to(component))
        });
    let all = needed
        .into_iter()
        .chain(stated.map(|(name, on)| (&**name, *on)));
    all.map(|(name, on)| (name.to_owned(), on)).collect()
}

/// Checks that the release has the feature gate and allows this value. With no `component`, it is enough that
/// any component has the gate.
pub fn check(
    component: Option<Component>,
    version: &Version,
    name: &str,
    is_on: bool,
) -> Result<(), Objection> {
    let table = FeatureGate::table();
    let minor = version.minor;
    let message = match (
        table.presence(name, minor),
        FeatureGate::find(name, minor),
        component,
    ) {
        (_, Some(gate), Some(component)) if !gate.is_known_to(component) => format!(
            "{component} 1.{minor} has no feature gate {name}, and would not start; set it in cluster.featureGates, which gives it to the components that have it"
        ),
        (_, Some(gate), _) if gate.is_locked && gate.is_on != is_on => format!(
            "the feature gate {name} is locked to {} in Kubernetes 1.{minor}, which would not start; remove it",
            gate.is_on
        ),
        (Presence::Has(_) | Presence::Unsure, ..) => return Ok(()),
        (Presence::Gone(when), ..) => format!(
            "the feature gate {name} was removed {when}, and 1.{minor} would not start; remove it"
        ),
        (Presence::Later(first), ..) => format!(
            "Kubernetes 1.{minor} has no feature gate {name} yet (1.{first} does), and would not start; remove it"
        ),
        (Presence::Unknown, ..) => format!(
            "Kubernetes 1.{minor} has no feature gate {name}, and would not start{}",
            did_you_mean(name, table.of(minor).map(|(known, _)| known))
        ),
    };
    // The newest table is from before its release, and a vendor's build may have gates of its own.
    let [.., newest] = &RELEASES;
    let is_new = table.presence(name, minor) == Presence::Unknown;
    let may_have = (is_new && (minor >= newest.minor || version.bare().contains(['-', '+'])))
        || (matches!(table.presence(name, minor), Presence::Later(_))
            && BACKPORTED.contains(&name));
    Err(if may_have {
        Objection::Likely(message)
    } else {
        Objection::Certain(message)
    })
}
