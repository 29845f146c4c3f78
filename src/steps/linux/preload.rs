//! Container image archives, and their import at boot.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};

use super::{install_unit, runtime};
use crate::artifacts::{ImageArchive, normalize};
use crate::digest::Hasher;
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
    let archives = archives(cx, out)?;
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
    if node.spec.runtime == Runtime::Crio {
        pin_for_crio(node, &archives, out)?;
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

/// It sorts before the drop-in with the user's settings, so that a list of theirs wins.
fn pin_for_crio(node: &Node, archives: &[ImageArchive], out: &mut Builder) -> Result<()> {
    let pinned: BTreeSet<_> = archives
        .iter()
        .flat_map(|archive| names(node, archive))
        .collect();
    let config = json!({"crio": {"image": {"pinned_images": pinned}}});
    let text = runtime::to_toml(node, "crio", &config)?;
    out.file("/etc/crio/crio.conf.d/80-nodebake-pinned.conf", 0o644, text)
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
    let mut digest = Hasher::default();
    for image in &archive.images {
        digest.update(&image.name);
        match &archive.pin {
            Some(pin) => digest.update(pin.hex()),
            None => (image.variants.iter()).for_each(|variant| digest.update(&variant.id)),
        }
    }
    let first = archive
        .images
        .first()
        .and_then(|image| image.name.rsplit('/').next())
        .unwrap_or_default();
    let stem: String = first.replace([':', '@'], "-").chars().take(64).collect();
    let digest: String = digest.finish().hex().chars().take(12).collect();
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
    let for_kubeadm = aliases.iter().flat_map(|alias| node.kubeadm_aliases(alias));
    aliases.extend(Vec::from_iter(for_kubeadm));
    aliases.remove(name);
    aliases
}

/// The local archives, and the downloads of what the node needs and they lack.
pub fn archives(cx: &Context, out: &Builder) -> Result<Vec<ImageArchive>> {
    let node = cx.node;
    let held = |archives: &[ImageArchive]| -> BTreeSet<_> {
        let all = archives.iter().flat_map(|archive| names(node, archive));
        all.collect()
    };
    let local = cx.artifacts.archives.as_deref().unwrap_or_default();
    let mut needed = needed(cx, out)?;
    let archives = cx
        .artifacts
        .images(node, needed.difference(&held(local)).cloned());
    let (held, pause) = (held(&archives), normalize(&node.images.pause));
    if !local.is_empty() && !held.contains(&pause) {
        let message = format!(
            "no archive holds the pause image {pause}, without which no pod starts; add it, set kubernetes.images.pause to one that is there, or add `images` to artifacts.download"
        );
        return Err(node.cluster.spec.fault(&["artifacts", "images"], message));
    }
    // An add-on may run on any node, so its images are only downloaded through `artifacts.pull`.
    let addons = cx.user_files.addons.iter().map(|(_, text)| &**text);
    needed.extend(named_in(addons)?);
    for image in needed.difference(&held) {
        cx.warn(format!(
            "no archive holds {image}, so the node will have to pull it"
        ));
    }
    Ok(archives)
}

/// The images of the sandbox, of the static pods so far, and of CoreDNS, which may run on any node.
fn needed(cx: &Context, out: &Builder) -> Result<BTreeSet<String>> {
    let node = cx.node;
    let manifests = out
        .open_files()
        .filter(|(path, _)| path.starts_with(&node.layout.manifests))
        .filter_map(|(_, bytes)| str::from_utf8(bytes).ok());
    let mut needed = named_in(manifests)?;
    needed.insert(normalize(&node.images.pause));
    needed.extend(node.kubeadm_images().iter().map(|name| normalize(name)));
    if node.is_linux() && node.cluster.is_static() && node.shared().dns.coredns {
        needed.insert(normalize(&node.images.coredns));
    }
    Ok(needed)
}

fn named_in<'a>(manifests: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    static IMAGE_LINE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(r#"(?m)^[^#\n]*?(?-u:\b)image"?: *["']?([a-zA-Z0-9][a-zA-Z0-9_./:@-]*)"#)
    });

    let pattern = IMAGE_LINE.as_ref().map_err(Clone::clone)?;
    Ok(manifests
        .flat_map(|text| pattern.captures_iter(text))
        .filter_map(|found| Some(normalize(found.get(1)?.as_str())))
        .collect())
}
