//! The add-ons' manifests, and what can be known to be wrong with them before they are applied.

mod network;
mod pod_security;

use std::collections::BTreeSet;

use anyhow::Result;
use nodebake_core::error::bad_input;
use nodebake_core::plan::{Effect, FileKind, Reference, Syntax};
use nodebake_core::report::Warning;
use nodebake_core::secrets::Secrecy;

use super::first_boot;
use crate::node::inputs::manifests::{Addon, BUILT_IN_NAMESPACES, Manifest};
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::pki::private;
use crate::node::steps::when::{CONTROL_PLANE, STATIC};
use crate::node::steps::{Builder, Context, Entries, Gate, SettingsFile, Step};
use crate::release::unserved;

conditions! {
    ADDONS: "`cluster.addons`, or the chart of `cluster.networkPlugin`", |node| node.cluster.has_addons();
}

pub const STEPS: &[Step] = &[
    Step {
        name: "network-choice",
        summary: "Writes nothing, and warns if the cluster would have no pod network",
        tags: &["control-plane", "network"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE]),
        run: |cx, _| {
            network::check_choice(cx);
            Ok(())
        },
    },
    Step {
        name: "addons",
        summary: "The spec's add-on manifests, and the network plugin's",
        tags: &["control-plane", "first-boot"],
        gate: Gate::when(&[STATIC, CONTROL_PLANE, ADDONS]),
        run: addons,
    },
];

fn addons(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::ApplyObjects);
    let addons = &cx.user_files.addons;
    for (index, addon) in addons.iter().enumerate() {
        let stem = addon
            .name
            .rsplit_once('.')
            .map_or(addon.name.as_str(), |(stem, _)| stem);
        let name = if addon.is_network_chart {
            "40-network".to_owned()
        } else {
            format!("50-{index:03}-{stem:.100}")
        };
        write(cx, out, addon, &first_boot::path(cx, &name))?;
    }
    check_objects(cx);
    network::check(cx);
    pod_security::warn_of_rejected_pods(cx);
    Ok(())
}

/// Writes an add-on's files at `path`, which has no extension. The files are secret, because an add-on may hold
/// a Secret.
fn write(cx: &Context, out: &mut Entries, addon: &Addon, path: &str) -> Result<()> {
    if !addon.downloads.is_empty() {
        out.setting("downloaded add-ons", addon.downloads.clone());
    }
    let settled = addon
        .generated()
        .map(|generated| generated.settle(cx.credentials.charts()))
        .transpose()?;
    let files = match &addon.manifest {
        Manifest::Text(text) => vec![("yaml", text.clone())],
        Manifest::Rendered(rendered) => {
            rendered.files(settled.as_ref().map(|settled| &settled.objects[..]))?
        }
        Manifest::Remote(name) => {
            let reference = Reference::Addon(name.clone());
            return out.refer(
                format!("{path}.yaml"),
                private(&[]),
                FileKind::Secret,
                reference,
            );
        }
    };
    for (ending, text) in files {
        let path = format!("{path}.{ending}");
        if settled
            .as_ref()
            .is_some_and(|settled| settled.has_new_values)
        {
            out.refer(path, private(&[]), FileKind::Secret, Reference::Credential)?;
            continue;
        }
        let file = SettingsFile {
            text,
            mode: 0o600,
            secrecy: Secrecy::Known.and(addon.values.clone()),
            syntax: Some(Syntax::Yaml),
        };
        out.settings_file(path, file)?;
    }
    Ok(())
}

fn check_objects(cx: &Context) {
    let addons = &cx.user_files.addons;
    let objects = || addons.iter().flat_map(|addon| &addon.objects);
    let made = objects()
        .filter(|object| object.kind == "Namespace")
        .map(|object| &*object.name);
    let mut namespaces: BTreeSet<&str> = made.chain(BUILT_IN_NAMESPACES).collect();
    let has_all = addons.iter().all(Addon::is_available);
    for object in objects() {
        if let Some(why) = unserved(&object.api_version, &object.kind, cx.node.version.minor) {
            cx.refuse(bad_input!("{}: {why}", object.place));
        }
        if let Some(name) = object
            .namespace
            .as_deref()
            .filter(|name| has_all && namespaces.insert(name))
        {
            let cause = format!(
                "no add-on creates the namespace {name}, so its objects cannot be applied until it exists"
            );
            cx.warn(Warning::new(
                &object.place,
                cause,
                "add a Namespace object, unless an operator creates it",
            ));
        }
    }
}
