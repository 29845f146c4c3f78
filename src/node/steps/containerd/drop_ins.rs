//! The files in `conf.d`, which `config.toml` imports.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use globset::Glob;
use nodebake_core::document::merge_patch;
use nodebake_core::error::bad_input;
use nodebake_core::facts::CONTAINERD_DROP_INS;
use nodebake_core::secrets::Secrecy;
use serde_json::{Value, json};

use super::format::{CRI, Format};
use super::guard::merge;
use crate::node::steps::Context;
use crate::node::steps::user_files::UserFile;

/// The name of nodebake's own drop-in, which sorts after the others.
pub const LAST: &str = "zz-nodebake.toml";

/// The text of a drop-in, from the base or from the spec's `files`.
struct Source<'a> {
    text: &'a str,
    is_in_spec: bool,
}

pub fn pattern() -> String {
    format!("{CONTAINERD_DROP_INS}/*.toml")
}

fn is_drop_in(path: &str) -> bool {
    let name = path
        .strip_prefix(CONTAINERD_DROP_INS)
        .and_then(|rest| rest.strip_prefix('/'));
    name.is_some_and(|name| name.ends_with(".toml") && !name.contains('/') && name != LAST)
}

/// The secrecy of the drop-ins among `files`.
pub fn secrecy(cx: &Context) -> Secrecy {
    let drop_ins = UserFile::all(cx).filter(|file| is_drop_in(&file.path));
    drop_ins.map(|file| file.secrecy()).collect()
}

/// Returns `config` with the drop-ins of the base and of `files` merged in, or `None` if there are no drop-ins.
pub fn laid_over(cx: &Context, format: Format, config: &Value) -> Result<Option<Value>> {
    let of_base = cx
        .node
        .base
        .known()
        .into_iter()
        .flat_map(|facts| &facts.settings);
    let of_base = of_base.map(|(path, text)| {
        (
            path.clone(),
            Source {
                text,
                is_in_spec: false,
            },
        )
    });
    let own = UserFile::all(cx).map(|file| {
        (
            file.path.clone(),
            Source {
                text: file.text(),
                is_in_spec: true,
            },
        )
    });
    let all: BTreeMap<_, _> = of_base
        .chain(own)
        .filter(|(path, _)| is_drop_in(path))
        .collect();
    let mut merged = config.clone();
    for (path, Source { text, is_in_spec }) in &all {
        let (place, remedy) = if *is_in_spec {
            (format!("{}: {path}", cx.node.place(&["files"])), "")
        } else {
            (
                format!("the base's {path}"),
                ", or set containerd.config.imports to null",
            )
        };
        let settings: Value = toml::from_str(text).map_err(|error: toml::de::Error| {
            bad_input!(
                "{place}: this is not valid TOML, and containerd would exit: {}; fix it{remedy}",
                error.message()
            )
        })?;
        let stated = settings.get("version").and_then(Value::as_u64);
        let own = format.number();
        if stated.is_some_and(|number| number > own.into()) {
            return Err(bad_input!(
                "{place}: containerd exits if an import's format is higher than {own}, the format of its config.toml; write this file in that format, or set containerd.version to the release that the node runs{remedy}"
            ));
        }
        merge(cx.node, format, &mut merged, &settings)
            .map_err(|fault| bad_input!("{place}: {}: {fault}{remedy}", fault.keys().join(".")))?;
    }
    Ok((!all.is_empty()).then_some(merged))
}

/// Makes `conf.d`, and then its last file, the last of the imports. Returns the settings for that file.
pub fn import_last(format: Format, ours: &Value, config: &mut Value) -> Result<Value> {
    if let Some(imports) = config.get_mut("imports").and_then(Value::as_array_mut) {
        imports.retain(|import| *import != pattern());
        imports.push(pattern().into());
    }
    let mut settings = json!({"version": format.number()});
    merge_patch(&mut settings, &format.relocate(ours)?);
    // The CNI's folders are the user's to change.
    merge_patch(
        &mut settings,
        &json!({"plugins": {format.runtime_plugin(): {"cni": null}}}),
    );
    Ok(settings)
}

/// Refuses or warns about the user's own `imports`. Before containerd 2, an imported file that sets any key of
/// the CRI plugin resets the plugin's other keys.
pub fn check_other_imports(cx: &Context, imports: &Value) -> Result<()> {
    let node = cx.node;
    let cause = "before containerd 2, an imported file that sets any key of a plugin resets the plugin's other keys, including the pause image and the cgroup driver";
    let remedy = format!(
        "move that file to {CONTAINERD_DROP_INS} and remove `imports`, or name it as containerd.configFile"
    );
    let patterns = imports
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let globs: Vec<_> = patterns
        .filter_map(|pattern| {
            Glob::new(&Path::new("/etc/containerd").join(pattern).to_string_lossy()).ok()
        })
        .map(|glob| glob.compile_matcher())
        .collect();
    let mut imported =
        UserFile::all(cx).filter(|file| globs.iter().any(|glob| glob.is_match(&file.path)));
    if let Some(file) =
        imported.find(|file| file.text().contains(CRI) && !file.text().contains("sandbox_image"))
    {
        return Err(node.fault(
            &["containerd"],
            format!("its configuration imports {}: {cause}; {remedy}", file.path),
        ));
    }
    cx.warn(node.warning(
        &["containerd"],
        format!("its configuration has `imports`: {cause}"),
        remedy,
    ));
    Ok(())
}
