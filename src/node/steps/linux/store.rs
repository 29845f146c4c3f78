//! containerd's store, filled by the image's own containerd during the bake.

use std::path::Path;

use anyhow::Result;
use nodebake_core::facts::CONTAINERD_CONFIG;
use nodebake_core::plan::{Action, Content, HostFile, ImagePath, Preload};
use nodebake_core::plan::{Lines, OnChange};
use regex::Regex;

use crate::node::steps::Entries;
use crate::node::steps::preload::Import;
use crate::node::steps::script::ScriptSettings;
use crate::node::steps::{Context, preload};
use crate::spec::{PreloadTime, Runtime};

pub const ROOT: &str = "/var/lib/containerd";

/// Has the bake import `preloads` into the store if it can, and returns whether it will. Otherwise the archives
/// go into `dir`.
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
    let preloads = preload::by_path(preloads, dir);
    let archives: Option<Vec<_>> = preloads
        .iter()
        .map(|(_, preload)| preload.archive())
        .collect();
    let Some(archives) = archives else {
        return Ok(false);
    };
    // The store is filled before any file is written, so that the cache can keep it.
    let brought: Vec<_> = ["containerd", "ctr"]
        .into_iter()
        .filter_map(|name| Some((name, program(out, name)?)))
        .collect();
    let imports = preloads
        .into_iter()
        .map(|(path, preload)| Import::new(node, preload, path).line());
    let settings = ScriptSettings::default()
        .set("ROOT", ROOT)
        .set("BIN", &node.layout.bin)
        .words("BROUGHT", brought.iter().map(|(name, _)| name))
        .lines("ARCHIVES", imports);
    let script = settings.text()? + &cx.templates.script("fill-store")?;
    let inputs = brought
        .into_iter()
        .map(|(_, file)| file)
        .chain(archives.iter().map(|archive| archive.file.clone()))
        .collect();
    out.add(Action::Prepare {
        name: "Filling containerd's store",
        script,
        inputs,
    });
    let held = archives
        .iter()
        .flat_map(|archive| preload::held(node, archive));
    out.outline
        .plan
        .archives
        .insert(ImagePath::new(ROOT)?, held.collect());
    Ok(true)
}

/// Returns the reason why the bake cannot fill the store, if there is one.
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
        (is_hidden, "one of `disks` is mounted over the store"),
        (
            is_elsewhere,
            "containerd has a non-default `root` or snapshotter",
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
