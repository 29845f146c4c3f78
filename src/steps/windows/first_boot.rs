//! What only a running Windows can do.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use super::layout::{BIN, CONTAINERD, OPEN, POWERSHELL_DIR, native};
use super::{WINDOWS, add, runtime, script};
use crate::artifacts::ImageArchive;
use crate::plan::ImagePath;
use crate::plan::windows::Action;
use crate::steps::kubernetes::kubelet;
use crate::steps::linux::preload;
use crate::steps::{ARTIFACTS, Builder, Context, Gate, Step};
use crate::values::PortRange;

pub const SCRIPT: &str = "/nodebake/first-boot.ps1";
const IMAGES_STEP: &str = "windows-images";

pub const STEPS: &[Step] = &[
    Step {
        name: IMAGES_STEP,
        summary: "Image archives, for first boot to import. `bake` warns of an image that has no build for the base's Windows",
        tags: &[ARTIFACTS],
        gate: Gate::when(&[WINDOWS]),
        run: images,
    },
    Step {
        name: "windows-first-boot",
        summary: "`first-boot.ps1`, which imports the images and sets the dynamic ports and Defender's exclusions, and its line in `SetupComplete.cmd`",
        tags: &["first-boot"],
        gate: Gate::when(&[WINDOWS]),
        run: first_boot,
    },
];

/// By their paths in the image.
fn archives(cx: &Context, out: &Builder) -> Result<BTreeMap<String, ImageArchive>> {
    let path = |archive: &_| format!("/nodebake/images/{}", preload::file_name(archive));
    let archives = preload::archives(cx, out)?.into_iter();
    Ok(archives.map(|archive| (path(&archive), archive)).collect())
}

fn images(cx: &Context, out: &mut Builder) -> Result<()> {
    let store = ImagePath::new(format!("/ProgramData/{}", runtime::service(cx)))?;
    for (path, archive) in archives(cx, out)? {
        check_builds(cx, &archive);
        let room = (store.clone(), archive.imported_size);
        out.plan.headroom.push(room);
        out.copy(path, 0o644, archive.file)?;
    }
    Ok(())
}

/// An image's `os.version`, such as `10.0.20348.2700`, names the Windows build that it was made for.
fn check_builds(cx: &Context, archive: &ImageArchive) {
    let Some(guest) = cx.node.facts.windows_build.map(|it| it.to_string()) else {
        return;
    };
    for image in &archive.images {
        // An image for HostProcess containers names no version, and runs on any.
        let variants = image.variants.iter();
        let builds = variants.map(|it| it.os_version.as_ref()?.split('.').nth(2));
        let Some(mut builds) = builds.collect::<Option<Vec<_>>>() else {
            continue;
        };
        if !builds.is_empty() && !builds.contains(&guest.as_str()) {
            builds.sort_unstable();
            cx.warn(format!(
                "{} is for Windows build {}, but the base is build {guest}, so pods that use it may not start; save a version of it that has that build",
                image.name,
                builds.join(" or ")
            ));
        }
    }
}

fn dynamic_ports(cx: &Context) -> Result<PortRange> {
    let keys = ["windows", "dynamicPortRange"];
    let ports @ PortRange(first, last) = cx.node.spec.windows.dynamic_port_range;
    if first < 1025 || last - first < 254 {
        let message =
            "Windows needs at least 255 ports, from 1025 up; use a range such as 34000-65535";
        return Err(cx.node.fault(&keys, message));
    }
    let node_ports @ PortRange(low, high) = cx.node.shared().node_port_range;
    if first <= high && low <= last {
        cx.warn(format!(
            "windows.dynamicPortRange ({ports}) overlaps cluster.nodePortRange ({node_ports}), so a NodePort may be taken; move one of them"
        ));
    }
    Ok(ports)
}

fn excluded_programs(cx: &Context) -> Vec<String> {
    let spec = cx.node.spec;
    let mut programs = vec![(BIN, "kubelet"), (BIN, "kube-proxy")];
    if !spec.runtime.is_docker() {
        programs.extend([(CONTAINERD, "containerd"), (CONTAINERD, "ctr")]);
    }
    programs.retain(|_| spec.windows.defender_exclusions);
    let path = |(dir, name)| native(cx, &format!("{dir}/{name}.exe"));
    programs.into_iter().map(path).collect()
}

fn first_boot(cx: &Context, out: &mut Builder) -> Result<()> {
    let ports @ PortRange(first, last) = dynamic_ports(cx)?;
    let exclusions = excluded_programs(cx);
    let host_network = kubelet::uses_dockershim(cx);
    let has_images = out
        .plan
        .entries
        .iter()
        .any(|entry| entry.step == IMAGES_STEP);
    let archives = if has_images {
        archives(cx, out)?
    } else {
        BTreeMap::new()
    };

    let mut tasks = vec![format!("set the dynamic ports to {ports}")];
    if !exclusions.is_empty() {
        tasks.push(format!("exclude from Defender: {}", exclusions.join(", ")));
    }
    tasks.extend(host_network.then(|| "make Docker's NAT network `host`".into()));
    let images = archives.values().flat_map(|archive| &archive.images);
    tasks.extend(images.map(|image| format!("import {}", image.name)));

    let entry = |(path, archive): (&String, _)| preload::entry(cx.node, archive, &native(cx, path));
    let values = json!({
        "ports": {"first": first, "count": last - first + 1},
        "exclusions": exclusions,
        "runtime": runtime::service(cx),
        "containerd_dir": native(cx, CONTAINERD),
        "host_network": host_network,
        "archives": archives.iter().map(entry).collect::<Vec<_>>(),
    });
    out.file(SCRIPT, OPEN, script(cx, "first-boot.ps1", values)?)?;
    let line = format!(
        r#"@"{POWERSHELL_DIR}\powershell.exe" -ExecutionPolicy Bypass -NoProfile -NonInteractive -File %SystemDrive%{}"#,
        SCRIPT.replace('/', "\\")
    );
    add(out, Action::AfterSetup { line });
    for work in tasks {
        add(out, Action::Deferred { work });
    }
    Ok(())
}
