//! containerd's store, filled by the image's own containerd during the bake.

use std::path::Path;

use anyhow::Result;
use nodebake_core::facts::CONTAINERD_CONFIG;
use nodebake_core::plan::{Action, Content, HostFile, ImagePath, Preload};
use nodebake_core::plan::{Lines, OnChange};
use nodebake_core::platform::Arch;
use regex::Regex;
use serde_json::json;

use crate::node::steps::Entries;
use crate::node::steps::{Context, preload};
use crate::spec::{PreloadTime, Runtime};

pub const ROOT: &str = "/var/lib/containerd";

/// Returns whether the bake fills it with `preloads`, which would otherwise lie in `dir`.
pub fn fill<'a>(
    cx: &Context,
    out: &mut Entries,
    preloads: impl Iterator<Item = &'a Preload> + Clone,
    dir: &str,
) -> Result<bool> {
    let node = cx.node;
    let when = Lines::of([node.spec.containerd.preload]);
    out.on_change(OnChange::NOTHING)
        .setting("containerd.preload", when);
    if node.spec.containerd.preload != PreloadTime::Bake || node.is_running {
        return Ok(false);
    }
    if let Some(cause) = obstacle(cx, out)? {
        let cause = format!("{cause}, so the images are imported at first boot");
        cx.warn(node.warning(
            &["containerd", "preload"],
            cause,
            "set this to firstBoot for such nodes",
        ));
        return Ok(false);
    }
    if node.base.known().is_none() || !preload::knows_names(preloads.clone()) {
        return Ok(false);
    }
    let archives = preload::by_path(preloads, dir).into_iter();
    let archives: Option<Vec<_>> = archives
        .map(|(_, preload)| Some((preload, preload.archive()?)))
        .collect();
    let Some(archives) = archives else {
        return Ok(false);
    };
    // The store is filled before any file is written, so that the cache can keep it.
    let brought: Vec<_> = ["containerd", "ctr"]
        .into_iter()
        .filter_map(|name| Some((name, program(out, name)?)))
        .collect();
    let entries: Vec<_> = archives
        .iter()
        .map(|(preload, _)| preload::entry(node, preload, ""))
        .collect();
    let names: Vec<_> = brought.iter().map(|(name, _)| *name).collect();
    let script = cx.render(
        "fill-store",
        json!({"root": ROOT, "bin": node.layout.bin, "brought": names, "archives": entries}),
    )?;
    let inputs = brought
        .into_iter()
        .map(|(_, file)| file)
        .chain(archives.iter().map(|(_, archive)| archive.file.clone()))
        .collect();
    out.add(Action::Prepare {
        name: "Filling containerd's store",
        script,
        inputs,
    });
    let held = archives
        .iter()
        .flat_map(|(_, archive)| preload::held(node, archive));
    out.outline
        .plan
        .archives
        .insert(ImagePath::new(ROOT)?, held.collect());
    Ok(true)
}

fn obstacle(cx: &Context, out: &Entries) -> Result<Option<&'static str>> {
    let node = cx.node;
    let spec = node.spec;
    let config = out.files().find(|file| file.path == CONTAINERD_CONFIG);
    let config = String::from_utf8_lossy(config.map_or(&[], |file| file.bytes));
    let settings = Regex::new(r#"(?m)^\s*(?:root|snapshotter)\s*=\s*["'](.+)["']"#)?;
    let is_elsewhere = settings
        .captures_iter(&config)
        .any(|setting| ![ROOT, "overlayfs"].contains(&&setting[1]));
    let is_hidden = spec
        .disks
        .iter()
        .any(|disk| Path::new(ROOT).starts_with(&*disk.mount));
    let causes = [
        (
            spec.runtime != Runtime::Containerd,
            "the runtime is not containerd",
        ),
        (
            node.arch != Arch::HOST,
            "this machine cannot run the image's containerd, which is of another architecture",
        ),
        (is_hidden, "one of `disks` is mounted over the store"),
        (
            is_elsewhere,
            "containerd has another `root` or snapshotter than the usual",
        ),
    ];
    Ok(causes
        .into_iter()
        .find_map(|(applies, cause)| applies.then_some(cause)))
}

/// The program with this name, if the Plan installs it.
fn program(out: &Entries, name: &str) -> Option<HostFile> {
    out.outline.plan.actions().find_map(|action| match action {
        Action::File {
            path,
            content: Content::Host(file),
            ..
        } if path.as_path().ends_with(format!("bin/{name}")) => Some(file.clone()),
        _ => None,
    })
}
