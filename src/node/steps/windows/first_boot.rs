//! The work that only a running Windows can do, and that is left for first boot.

use anyhow::Result;
use nodebake_core::plan::Effect;
use nodebake_core::plan::windows::Action;
use nodebake_core::plan::{Access, ImageArchive, Preload};
use nodebake_core::report::Warning;
use nodebake_core::values::PortRange;
use serde_json::json;

use super::layout::{BIN, CONTAINERD, POWERSHELL_DIR, READABLE_BY_ALL, backslash_path};
use super::{WINDOWS, add, runtime, script, site};
use crate::node::steps::kubernetes::kubelet;
use crate::node::steps::{ARTIFACTS, Builder, Context, Gate, Step, preload};

pub const SCRIPT: &str = "/nodebake/first-boot.ps1";
const TRIM_LOGS: &str = "/nodebake/trim-logs.ps1";
const IMAGES: &str = "/nodebake/images";

pub const STEPS: &[Step] = &[
    Step {
        name: "windows-images",
        summary: "Image archives, for first boot to import. `bake` warns of an image that has no build for the base's Windows",
        tags: &[ARTIFACTS],
        gate: Gate::when(&[WINDOWS]),
        run: images,
    },
    Step {
        name: "windows-first-boot",
        summary: "`first-boot.ps1`, which sets up the addresses, CAs, time servers and users, imports the images, sets the dynamic ports and Defender's exclusions and schedules `trim-logs.ps1`, and its line in `SetupComplete.cmd`",
        tags: &["first-boot"],
        gate: Gate::when(&[WINDOWS]),
        run: first_boot,
    },
];

fn images(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    preload::check(cx, out.outline)?;
    preload::note_images(cx.node, out, cx.preloads.iter());
    let archives = cx.preloads.iter().filter_map(Preload::archive);
    archives.for_each(|archive| check_builds(cx, archive));
    let store = format!("/ProgramData/{}", runtime::service(cx));
    preload::place(cx.node, out, cx.preloads.iter(), IMAGES, &store)
}

/// An image's `os.version`, such as `10.0.20348.2700`, names the Windows build that it was made for.
fn check_builds(cx: &Context, archive: &ImageArchive) {
    let build = cx.node.base.known().and_then(|facts| facts.windows_build);
    let Some(guest) = build.map(|build| build.to_string()) else {
        return;
    };
    for image in &archive.contents.images {
        // An image for HostProcess containers names no version, and runs on any.
        let variants = image.variants.iter();
        let builds = variants.map(|variant| variant.os_version.as_ref()?.split('.').nth(2));
        let Some(mut builds) = builds.collect::<Option<Vec<_>>>() else {
            continue;
        };
        if !builds.is_empty() && !builds.contains(&guest.as_str()) {
            builds.sort_unstable();
            cx.warn(Warning::new(&image.name, format!("it is for Windows build {}, but the base is build {guest}, so pods that use it may not start", builds.join(" or ")), "save a version of the image for the base's build"));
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
    let node_ports @ PortRange(low, high) = cx.node.cluster_settings().node_port_range;
    if first <= high && low <= last {
        cx.warn(cx.node.warning(
            &keys,
            format!(
                "{ports} overlaps cluster.nodePortRange ({node_ports}), so a NodePort may be taken"
            ),
            "move one of them",
        ));
    }
    Ok(ports)
}

fn excluded_programs(cx: &Context) -> Vec<String> {
    let spec = cx.node.spec;
    if !spec.windows.defender_exclusions {
        return Vec::new();
    }
    let mut programs = vec![(BIN, "kubelet"), (BIN, "kube-proxy")];
    if !spec.runtime.is_docker() {
        programs.extend([(CONTAINERD, "containerd"), (CONTAINERD, "ctr")]);
    }
    let path = |(dir, name)| backslash_path(cx, &format!("{dir}/{name}.exe"));
    programs.into_iter().map(path).collect()
}

fn first_boot(cx: &Context, out: &mut Builder) -> Result<()> {
    let out = &mut out.on_change(Effect::NewImage);
    let ports @ PortRange(first, last) = dynamic_ports(cx)?;
    let exclusions = excluded_programs(cx);
    let host_network = kubelet::uses_dockershim(cx);

    let values = json!({"logs": backslash_path(cx, "/var/log")});
    out.file(
        TRIM_LOGS,
        READABLE_BY_ALL,
        script(cx, "trim-logs.ps1", values)?,
    )?;

    let (site, mut tasks) = site::for_first_boot(cx);
    tasks.push(format!("set the dynamic ports to {ports}"));
    tasks.push("schedule the trimming of logs".into());
    if !exclusions.is_empty() {
        tasks.push(format!("exclude from Defender: {}", exclusions.join(", ")));
    }
    tasks.extend(host_network.then(|| "make Docker's NAT network `host`".into()));
    let images = cx.preloads.iter().flat_map(Preload::names);
    tasks.extend(images.map(|image| format!("import {image}")));

    let mut archives = preload::by_path(cx.preloads.iter(), IMAGES);
    archives.sort_by(|(one, _), (other, _)| one.cmp(other));
    let entries = archives
        .iter()
        .map(|(path, archive)| preload::Import::new(cx.node, archive, backslash_path(cx, path)));
    let values = json!({
        "ports": {"first": first, "count": last - first + 1},
        "trim_logs": format!("powershell.exe -ExecutionPolicy Bypass -NoProfile -File {}", backslash_path(cx, TRIM_LOGS)),
        "site": site,
        "exclusions": exclusions,
        "runtime": runtime::service(cx),
        "containerd_dir": backslash_path(cx, CONTAINERD),
        "host_network": host_network,
        "archives": entries.collect::<Vec<_>>(),
    });
    let text = script(cx, "first-boot.ps1", values)?;
    out.listing(
        SCRIPT,
        Access::root(0o755),
        text,
        preload::knows_names(cx.preloads.iter()),
    )?;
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
