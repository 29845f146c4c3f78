//! Warns of a runtime handler whose program will not be in the image.

use std::path::Path;

use nodebake_core::facts::{Facts, PROGRAM_DIRS};
use serde_json::Value;

use super::handlers::HandlerProgram;
use crate::node::steps::Context;

/// What a package or a script brings is not known before the bake, so with those only `verify` can tell.
pub fn warn_of_missing_programs(cx: &Context, config: &Value) {
    let node = cx.node;
    let spec = node.spec;
    let has_packages =
        !spec.packages.is_empty() || spec.os_packages.wanted(node.os_family).next().is_some();
    let Some(facts) = node
        .base
        .known()
        .filter(|_| !has_packages && spec.run.is_empty())
    else {
        return;
    };
    for needed in HandlerProgram::all(config) {
        let HandlerProgram {
            handler, program, ..
        } = &needed;
        if !is_in_base(facts, program) && !is_in_spec(cx, program) {
            cx.warn(node.warning(
                &["containerd"],
                format!("the runtime `{handler}` needs {program}, which nodebake finds neither in the base nor in the spec. Without it, {}", needed.effect()),
                "add it with `osPackages` or `files`, unless a DaemonSet installs it or the base has it outside the PATH",
            ));
        }
    }
}

fn is_in_base(facts: &Facts, program: &str) -> bool {
    match program.rsplit_once('/') {
        None => facts.has_program(program),
        Some((dir, name)) if PROGRAM_DIRS.contains(&dir) => facts.equipment.has_in(dir, name),
        // The facts do not list other folders, so the base's own settings are taken at their word.
        Some(_) => facts.settings.values().any(|text| text.contains(program)),
    }
}

fn is_in_spec(cx: &Context, program: &str) -> bool {
    let node = cx.node;
    // An absolute `program` matches only the whole path.
    let is_program = |path: &Path| path.ends_with(program);
    let is_installed = |name: &str| {
        let comes_with_containerd = name.starts_with("containerd-shim") || name == "runc";
        comes_with_containerd && is_program(Path::new(&node.layout.program(name)))
    };
    let mut items = node.spec.files.iter().zip(&cx.user_files.sources);
    let is_in_files = items.any(|(file, sources)| {
        let root = file.path.0.as_path();
        let is_below_link = file.link.is_some() && Path::new(program).starts_with(root);
        is_program(root)
            || is_below_link
            || sources
                .iter()
                .any(|(below, _)| is_program(&root.join(below)))
    });
    let mut artifacts = cx.supplied.iter().copied().chain(["runc"]);
    is_in_files || (node.installs_containerd() && artifacts.any(is_installed))
}
