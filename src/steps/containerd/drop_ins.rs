//! The files in `conf.d`, which `config.toml` imports.

use anyhow::Result;
use serde_json::Value;

use super::format::Format;
use crate::error::bad_input;
use crate::facts::CONTAINERD_DROP_INS;
use crate::secrets::Secrecy;
use crate::steps::Context;
use crate::steps::user_files::UserFile;

/// It sorts after the others.
pub const LAST: &str = "zz-nodebake.toml";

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

/// `config` as it is once the drop-ins of the base and of `files` are laid over it. `None` if
/// there are none.
pub fn laid_over(cx: &Context, format: Format, config: &Value) -> Result<Option<Value>> {
    let of_base = cx.node.base.known().into_iter().flat_map(|it| &it.settings);
    let of_base = of_base.map(|(path, text)| (path.clone(), (text.as_str(), false)));
    let own = UserFile::all(cx).map(|it| (it.path.clone(), (it.text(), true)));
    let all =
        std::collections::BTreeMap::from_iter(of_base.chain(own).filter(|it| is_drop_in(&it.0)));
    let mut merged = config.clone();
    for (path, (text, is_own)) in &all {
        let (place, remedy) = match is_own {
            true => (format!("{}: {path}", cx.node.place(&["files"])), ""),
            false => (
                format!("the base's {path}"),
                ", or set containerd.config.imports to null",
            ),
        };
        let settings: Value = toml::from_str(text).map_err(|error: toml::de::Error| {
            bad_input!(
                "{place}: this is not valid TOML, and containerd would exit: {}; mend it{remedy}",
                error.message()
            )
        })?;
        let (stated, own) = (
            settings.get("version").and_then(Value::as_u64),
            format.number(),
        );
        if stated.is_some_and(|it| it > own.into()) {
            return Err(bad_input!(
                "{place}: containerd exits if an import's format is higher than {own}, that of its config.toml; write it in that format, or set containerd.version to the release that the node runs{remedy}"
            ));
        }
        super::merge(cx.node, format, &mut merged, &settings)
            .map_err(|fault| bad_input!("{place}: {}: {fault}{remedy}", fault.keys().join(".")))?;
    }
    Ok((!all.is_empty()).then_some(merged))
}
