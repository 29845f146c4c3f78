//! Container image archives, and their import at boot.

use anyhow::Result;
use nodebake_core::oci::normalize;
use nodebake_core::plan::Preload;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::platform::InitSystem;
use serde_json::json;

use super::{install_unit, runtime, store};
use crate::node::Node;
use crate::node::steps::Entries;
use crate::node::steps::preload::Import;
use crate::node::steps::script::{ScriptSettings, write_script};
use crate::node::steps::when::LINUX;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step, preload};
use crate::release::Component;
use crate::spec::Runtime;

const SCRIPT: &str = "nodebake-images";

pub const STEPS: &[Step] = &[Step {
    name: "images",
    summary: "Image archives, and the script that imports and pins them before the kubelet starts. With `containerd.preload: bake`, containerd's store holds them instead. Workers do not get the control plane's images",
    tags: &[ARTIFACTS],
    gate: Gate::when(&[LINUX]),
    run: images,
}];

fn images(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    preload::check(cx, out.outline)?;
    let out = &mut out.on_change(Effect::ImportImages);
    if cx.preloads.is_empty() {
        return Ok(());
    }
    let dir = format!("{}/images", node.layout.data);
    let needed = || {
        cx.preloads
            .iter()
            .filter(|preload| is_needed(node, preload))
    };
    preload::note_images(node, out, needed());
    let is_filled = store::fill(cx, out, needed(), &dir)?;
    // No pod starts without the pause image, so a lost one must come back.
    let pause = normalize(&node.images.pause);
    let to_import = || {
        needed()
            .filter(|preload| !is_filled || node.imported_names(preload.names()).contains(&pause))
    };
    preload::place(node, out, to_import(), &dir, store_of(node))?;
    if node.spec.runtime == Runtime::Crio {
        pin_for_crio(cx, &mut out.on_change(Effect::RestartRuntime))?;
    }
    let client = match node.spec.runtime {
        Runtime::Containerd => "ctr",
        Runtime::Crio => "podman",
        Runtime::Docker | Runtime::DockerEe => "docker",
    };
    let archives = preload::by_path(to_import(), &dir).into_iter();
    let archives = archives.map(|(path, archive)| Import::new(node, archive, path).line());
    ScriptSettings::default()
        .set("CLIENT", client)
        .set("IS_FILLED", is_filled)
        .lines("ARCHIVES", archives)
        .write_listing(out, SCRIPT, preload::knows_names(to_import()))?;
    let script = write_script(cx, out, SCRIPT)?;
    match node.init_system {
        InitSystem::Systemd => install_unit(
            cx,
            &mut out.on_change(OnChange::NOTHING),
            "nodebake-images.service",
            json!({"script": script, "runtime_services": runtime::services(cx)}),
        ),
        InitSystem::Sysvinit => Ok(()),
    }
}

/// Pins the images in CRI-O's configuration. This drop-in sorts before the one with the user's settings, so
/// that the user's list wins.
fn pin_for_crio(cx: &Context, out: &mut Entries) -> Result<()> {
    let pinned = cx
        .node
        .imported_names(cx.preloads.iter().flat_map(Preload::names));
    let config = json!({"crio": {"image": {"pinned_images": pinned}}});
    let text = runtime::to_toml(cx.node, "crio", &config)?;
    out.file("/etc/crio/crio.conf.d/80-nodebake-pinned.conf", 0o644, text)
}

/// Whether the node needs this archive. A worker does not need the control plane's images, which are most of
/// the set. Under kubeadm the node's role is not yet known.
fn is_needed(node: &Node, archive: &Preload) -> bool {
    if node.spec.is_control_plane() || !node.cluster.has_static_bootstrap() {
        return true;
    }
    let control_plane = [
        node.images.of(Component::ApiServer),
        node.images.of(Component::ControllerManager),
        node.images.of(Component::Scheduler),
        node.images.etcd.clone(),
    ]
    .map(|name| normalize(&name));
    !archive.names().into_iter().all(|image| {
        let names = node.imported_names([image]);
        control_plane.iter().any(|name| names.contains(name))
    })
}

fn store_of(node: &Node) -> &'static str {
    match node.spec.runtime {
        Runtime::Containerd => store::ROOT,
        Runtime::Crio => "/var/lib/containers",
        Runtime::Docker | Runtime::DockerEe => "/var/lib/docker",
    }
}
