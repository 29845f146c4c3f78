//! Finds the items of `files` that would not give the node what the user meant.

use anyhow::Result;
use nodebake_core::executable::Header;
use nodebake_core::platform::Os;

use super::Context;
use crate::node::Node;
use crate::node::inputs::Source;
use crate::spec::FileSpec;

/// Checks the item of `files` at `index`, whose `source` holds `sources`.
pub fn check(
    cx: &Context,
    index: usize,
    file: &FileSpec,
    sources: &[(String, Source)],
) -> Result<()> {
    let index = index.to_string();
    warn_of_foreign_programs(cx, &index, file, sources);
    let is_file = match sources.first() {
        Some((_, source)) => matches!(source, Source::File(_)),
        None => file.source.is_none() && file.link.is_none(),
    };
    let keys = ["files", &index, "path"];
    let written = cx.node.written(&keys).and_then(|path| path.text());
    // Layers merge `files` by path, so a name that came from the source could not be told from another's.
    if is_file && written.is_some_and(|path| path.ends_with('/') || path.ends_with("/.")) {
        let name = file.source.as_ref().and_then(|source| source.file_name());
        let name = name.map_or("NAME".into(), |name| name.to_string_lossy());
        let message = format!(
            "this names a folder, but the item is one file; give the file's whole path, as in {}",
            file.path.0.as_path().join(&*name).display()
        );
        return Err(cx.node.fault(&keys, message));
    }
    Ok(())
}

fn warn_of_foreign_programs(
    cx: &Context,
    index: &str,
    file: &FileSpec,
    sources: &[(String, Source)],
) {
    let node = cx.node;
    let mut foreign = sources.iter().filter_map(|(below, source)| match source {
        Source::File(source) => Some((below, foreign_platform(node, source.header)?)),
        Source::Directory { .. } | Source::Link(_) => None,
    });
    let Some((below, platform)) = foreign.next() else {
        return;
    };
    let path = format!("{}/{below}", file.path);
    let others = match foreign.count() {
        0 => String::new(),
        1 => ", and neither can 1 more file of this folder".into(),
        count => format!(", and neither can {count} more files of this folder"),
    };
    let cause = format!(
        "{} is built for {platform}, so it cannot run on {}/{}{others}",
        path.trim_end_matches('/'),
        node.spec.os,
        node.arch
    );
    let remedy = "give this node the build for its own platform";
    cx.warn(node.warning(&["files", index, "source"], cause, remedy));
}

/// Returns the platform of a program that the node cannot run.
///
/// Firmware and eBPF objects are ELF files for other machines, and boot loaders on Linux have the
/// format of Windows programs, so those are passed over.
fn foreign_platform(node: &Node, header: Header) -> Option<String> {
    let Header::Native(os, Some(arch)) = header else {
        return None;
    };
    let is_foreign = if os == node.spec.os {
        node.settled_arch().is_some_and(|own| own != arch)
    } else {
        os == Os::Linux
    };
    is_foreign.then(|| format!("{os}/{arch}"))
}
