//! Container image archives, and their import at boot.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{install_unit, runtime};
use crate::artifacts::{ImageArchive, normalize};
use crate::node::Node;
use crate::plan::ImagePath;
use crate::platform::InitSystem;
use crate::release::Component;
use crate::spec::Runtime;
use crate::steps::when::LINUX;
use crate::steps::{ARTIFACTS, Builder, Context, Gate, Step};

const SCRIPT: &str = "nodebake-images";

pub const STEPS: &[Step] = &[Step {
    name: "images",
    summary: "Image archives, and the script that imports and pins them before the kubelet starts. Workers do not get the control plane's",
    tags: &[ARTIFACTS],
    gate: Gate::when(&[LINUX]),
    run: images,
}];

fn images(cx: &Context, out: &mut Builder) -> Result<()> {
    let node = cx.node;
    let archives = cx.artifacts.archives.as_deref().unwrap_or_default();
    check_coverage(cx, out, archives)?;
    if archives.is_empty() {
        return Ok(());
    }
    let mut entries = Vec::new();
    let mut placed = BTreeSet::new();
    for archive in archives.iter().filter(|archive| is_of_use(node, archive)) {
        let path = format!("{}/images/{}", node.layout.data, file_name(archive));
        if placed.insert(path.clone()) {
            entries.push(entry(node, archive, &path));
            out.copy(path, 0o644, archive.file.clone())?;
            out.plan
                .headroom
                .push((ImagePath::new(store(node))?, archive.imported_size));
        }
    }
    let runtime = if node.spec.runtime.is_docker() {
        Runtime::Docker
    } else {
        node.spec.runtime
    };
    let script = node.layout.program(SCRIPT);
    out.file(
        &script,
        0o755,
        cx.render(SCRIPT, json!({"runtime": runtime, "archives": entries}))?,
    )?;
    match node.init_system {
        InitSystem::Systemd => install_unit(
            cx,
            out,
            "nodebake-images.service",
            json!({"script": script, "runtime_services": runtime::services(cx)}),
        ),
        InitSystem::Sysvinit => Ok(()),
    }
}

/// A worker is spared the control plane's own images, which are most of the set. Under kubeadm its role is not yet known.
fn is_of_use(node: &Node, archive: &ImageArchive) -> bool {
    if node.spec.is_control_plane() || !node.cluster.is_static() {
        return true;
    }
    let control_plane = [
        node.images.of(Component::ApiServer),
        node.images.of(Component::ControllerManager),
        node.images.of(Component::Scheduler),
        node.images.etcd.clone(),
    ]
    .map(|name| normalize(&name));
    !archive.images.iter().all(|image| {
        let aliases = aliases(node, &image.name);
        (control_plane.iter()).any(|name| *name == image.name || aliases.contains(name))
    })
}

fn store(node: &Node) -> &'static str {
    match node.spec.runtime {
        Runtime::Containerd => "/var/lib/containerd",
        Runtime::Crio => "/var/lib/containers",
        Runtime::Docker | Runtime::DockerEe => "/var/lib/docker",
    }
}

/// Named after its content, so that a changed archive is imported again and two cannot clash.
pub fn file_name(archive: &ImageArchive) -> String {
    let mut digest = Sha256::new();
    for image in &archive.images {
        digest.update(&image.name);
        image
            .variants
            .iter()
            .for_each(|variant| digest.update(&variant.id));
    }
    let first = archive
        .images
        .first()
        .and_then(|image| image.name.rsplit('/').next())
        .unwrap_or_default();
    let stem: String = first.replace([':', '@'], "-").chars().take(64).collect();
    let digest: String = hex::encode(digest.finalize()).chars().take(12).collect();
    format!(
        "{stem}-{digest}.tar{}",
        if archive.gzipped { ".gz" } else { "" }
    )
}

pub fn entry(node: &Node, archive: &ImageArchive, path: &str) -> Value {
    let tags = archive.images.iter().flat_map(|image| {
        aliases(node, &image.name)
            .into_iter()
            .map(|alias| json!({"from": image.name, "to": alias}))
    });
    json!({"path": path, "tags": tags.collect::<Vec<_>>(), "names": names(node, archive)})
}

/// Every name that the archive's images have once they are imported.
pub fn names(node: &Node, archive: &ImageArchive) -> BTreeSet<String> {
    archive
        .images
        .iter()
        .flat_map(|image| {
            aliases(node, &image.name)
                .into_iter()
                .chain([image.name.clone()])
        })
        .collect()
}

fn aliases(node: &Node, name: &str) -> BTreeSet<String> {
    let mut full = normalize(name);
    // Kubernetes' release archives carry the architecture in the name, which no manifest does.
    if full.contains("/kube-") {
        full = full.replace(&format!("-{}:", node.arch), ":");
    }
    let retagged = node
        .cluster
        .spec
        .artifacts
        .retag
        .iter()
        .filter_map(|(from, to)| {
            let rest = full
                .strip_prefix(from.trim_end_matches('/'))
                .filter(|rest| rest.is_empty() || rest.starts_with(['/', ':']))?;
            Some(normalize(&format!("{}{rest}", to.trim_end_matches('/'))))
        });
    // In any registry but Kubernetes' own, kubeadm looks for CoreDNS one level higher.
    let retagged =
        retagged.flat_map(|alias| [alias.replace("/coredns/coredns:", "/coredns:"), alias]);
    let mut aliases: BTreeSet<_> = retagged.chain([full.clone()]).collect();
    aliases.remove(name);
    aliases
}

pub fn check_coverage(cx: &Context, out: &Builder, archives: &[ImageArchive]) -> Result<()> {
    static IMAGE_LINE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(r#"(?m)^[^#\n]*?(?-u:\b)image"?: *["']?([a-zA-Z0-9][a-zA-Z0-9_./:@-]*)"#)
    });

    let (node, layout) = (cx.node, &cx.node.layout);
    let held: BTreeSet<_> = archives
        .iter()
        .flat_map(|archive| names(node, archive))
        .collect();
    let pause = normalize(&node.images.pause);
    if cx.artifacts.archives.is_some() && !held.contains(&pause) {
        let message = format!(
            "no archive holds the pause image {pause}, without which no pod starts; add it, or set kubernetes.images.pause to one that is there"
        );
        return Err(node.cluster.spec.fault(&["artifacts", "images"], message));
    }
    let pattern = IMAGE_LINE.as_ref().map_err(Clone::clone)?;
    let manifests = out.open_files().filter(|(path, _)| {
        path.starts_with(&layout.manifests) || path.starts_with(&layout.config)
    });
    let texts = manifests
        .filter_map(|(_, bytes)| str::from_utf8(bytes).ok())
        .chain(cx.user_files.addons.iter().map(|(_, text)| &**text));
    let named = texts.flat_map(|text| {
        pattern
            .captures_iter(text)
            .filter_map(|found| Some(normalize(found.get(1)?.as_str())))
    });
    for image in named
        .chain([pause])
        .collect::<BTreeSet<_>>()
        .difference(&held)
    {
        cx.warn(format!(
            "no archive holds {image}, so the node will have to pull it"
        ));
    }
    Ok(())
}
