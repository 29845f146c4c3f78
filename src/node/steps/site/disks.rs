//! More disks, each with its mount point.

use std::path::Path;

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::plan::{Effect, Outline};
use serde_json::json;

use super::SITE;
use super::services::{require_systemd, services};
use crate::node::steps::gate::conditions;
use crate::node::steps::linux::install_unit;
use crate::node::steps::script::{ScriptSettings, write_script};
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};

const SCRIPT: &str = "nodebake-disks";
const UNIT: &str = "nodebake-disks.service";

conditions! {
    DISKS: "`disks`", |node| !node.spec.disks.is_empty();
}

pub const STEPS: &[Step] = &[Step {
    name: "disks",
    summary: "`nodebake-disks`, which formats and mounts the disks, and copies the image's files to them. The runtime and the kubelet do not start without it",
    tags: &["site"],
    gate: Gate::when(&[LINUX, DISKS]),
    run: disks,
}];

/// Derives a filesystem UUID from the names of the cluster and the disk's holder. Users' disks carry this UUID,
/// so the derivation must never change.
pub fn uuid(cluster: &str, holder: &str) -> String {
    let digest = Digest::of(format!("{cluster}/{holder}"));
    let parts = [0..8, 8..12, 12..16, 16..20, 20..32];
    parts.map(|part| &digest.hex()[part]).join("-")
}

fn disks(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::Reboot);
    let node = cx.node;
    require_systemd(node, "disks")?;
    let mut disks: Vec<_> = node.spec.disks.iter().collect();
    disks.sort_by_key(|disk| Path::new(&*disk.mount));
    let mut disk_lines = Vec::new();
    let mut file_lines = Vec::new();
    for disk in &disks {
        let folder = disk.mount.trim_end_matches('/');
        let uuid = uuid(
            &node.cluster_settings().name,
            &format!("{}{folder}", node.name),
        );
        disk_lines.push(format!("{}\t{folder}\t{uuid}", disk.device));
        let files = files_below(out.outline, folder).into_iter();
        file_lines.extend(files.map(|file| format!("{uuid}\t{}", file.display())));
    }
    let is_under_a_mount = |path: &Path| disks.iter().any(|disk| path.starts_with(&*disk.mount));
    let knows_paths = (out.outline.unresolved.iter())
        .all(|file| file.claim().is_some() || !is_under_a_mount(file.path.as_path()));
    ScriptSettings::default()
        .set("NOTES_DIR", format!("{SITE}/disks"))
        .lines("DISKS", disk_lines)
        .lines("FILES", file_lines)
        .write_listing(out, SCRIPT, knows_paths)?;
    let script = write_script(cx, out, SCRIPT)?;
    (out.outline.plan.headroom).retain(|(path, _)| !is_under_a_mount(path.as_path()));
    for service in services(cx) {
        out.link(
            format!("/etc/systemd/system/{service}.service.requires/{UNIT}"),
            format!("/etc/systemd/system/{UNIT}"),
        )?;
    }
    install_unit(
        cx,
        out,
        UNIT,
        json!({"script": script, "services": Vec::from_iter(services(cx))}),
    )
}

/// The files and links that the steps have put below `folder`, by their paths from there.
fn files_below<'a>(outline: &'a Outline, folder: &str) -> Vec<&'a Path> {
    let claims = outline.claims().filter(|claim| !claim.is_directory);
    let mut files: Vec<_> = claims
        .filter_map(|claim| claim.path.as_path().strip_prefix(folder).ok())
        .collect();
    files.sort();
    files
}
