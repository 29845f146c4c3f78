//! Builds `config.toml` from the base's settings, nodebake's and the user's.

use anyhow::Result;
use serde_json::{Value, json};

use super::cgroups::share_cgroup_driver;
use super::format::{self, Format};
use super::guard::merge;
use super::missing::warn_of_missing_programs;
use super::{drop_ins, mirrors};
use crate::node::Node;
use crate::node::steps::Context;
use crate::node::steps::linux::runtime::to_toml;
use crate::release::Version;
use nodebake_core::document::merge_patch;
use nodebake_core::error::{bad_input, did_you_mean};
use nodebake_core::report::Warning;
use nodebake_core::secrets::Secrecy;

/// The text of `config.toml`, and of the drop-in that nodebake may write with it.
pub struct Config {
    pub text: String,
    /// The drop-in that containerd reads last. Before containerd 2, an import that sets any key of a plugin
    /// resets that plugin's other keys. So if there are drop-ins, this one repeats all of the settings.
    pub last_drop_in: Option<DropIn>,
    pub secrecy: Secrecy,
}

/// A file in `conf.d`.
pub struct DropIn {
    pub text: String,
    pub secrecy: Secrecy,
}

/// Merges the user's settings over `ours`, which is in format 2, and those over the base's, in the format for `version`.
/// `hosts_dir` is where the node keeps the [`mirrors::hosts_files`].
pub fn config(
    cx: &Context,
    version: Option<&Version>,
    of_base: Option<&String>,
    ours: &Value,
    hosts_dir: &str,
) -> Result<Config> {
    let node = cx.node;
    let of_base = of_base.and_then(|text| parse_base_file(cx, text));
    let format = match (version, &of_base) {
        (None, Some(settings)) => Format::of_file(settings),
        _ => Format::of(version),
    };
    let mut config = json!({"version": format.number()});
    let imports = node.is_linux().then(|| json!([drop_ins::pattern()]));
    merge_patch(&mut config, &json!({"imports": imports}));
    if let Some(settings) = &of_base {
        inherit(node, format, settings, hosts_dir, &mut config);
    }
    merge_patch(&mut config, &format.relocate(ours)?);
    merge_user_settings(cx, format, &mut config)?;
    share_cgroup_driver(node, format, &mut config);
    mirrors::set_config_path(node, format, version, hosts_dir, &mut config)?;
    // `containerd config default` writes an empty list.
    if config.get("imports") == Some(&json!([])) {
        merge_patch(&mut config, &json!({"imports": imports}));
    }
    let has_other_imports = config
        .get("imports")
        .is_some_and(|own| Some(own) != imports.as_ref());
    if format == Format::Two && has_other_imports {
        drop_ins::check_other_imports(cx, &config["imports"])?;
    }
    let imports_drop_ins =
        imports.is_some() && !has_other_imports && config.get("imports").is_some();
    let with_drop_ins = if imports_drop_ins {
        drop_ins::laid_over(cx, format, &config)?
    } else {
        None
    };
    // From containerd 2 an import changes only the keys that it has, so a last one can restore ours.
    let restoring = if node.is_linux() && has_other_imports && format != Format::Two {
        Some(drop_ins::import_last(format, ours, &mut config)?)
    } else {
        None
    };
    let effective = with_drop_ins.as_ref().unwrap_or(&config);
    check_runtimes(cx, format, effective, has_other_imports)?;
    let of_spec = node.secrecy(&["containerd", "config"]);
    let secrecy = of_spec.and(Secrecy::known_if(has_credentials(format, &config)));
    let last_drop_in = match (restoring, with_drop_ins) {
        (Some(settings), _) => Some(DropIn {
            text: to_toml(node, "containerd", &settings)?,
            secrecy: Secrecy::Public,
        }),
        (None, Some(settings)) if format == Format::Two => Some(drop_in_with_all_plugins(
            cx,
            format,
            settings,
            secrecy.clone(),
        )?),
        (None, _) => None,
    };
    Ok(Config {
        text: to_toml(node, "containerd", &config)?,
        secrecy,
        last_drop_in,
    })
}

/// Merges `containerd.configFile`, and then `containerd.config`, into `config`.
fn merge_user_settings(cx: &Context, format: Format, config: &mut Value) -> Result<()> {
    let node = cx.node;
    if let Some(file) = &cx.user_files.containerd {
        merge(node, format, config, &file.value)
            .map_err(|fault| bad_input!("{}: {fault}", file.place(&fault.keys())))?;
    }
    let inline = serde_json::to_value(&node.spec.containerd.config)?;
    merge(node, format, config, &inline).map_err(|fault| {
        let keys = [vec!["containerd", "config"], fault.keys()].concat();
        node.fault(&keys, &fault)
    })
}

fn has_credentials(format: Format, config: &Value) -> bool {
    mirrors::has_credentials(format, config) || nodebake_core::secrets::is_in(config)
}

/// Returns a drop-in that repeats the settings of every plugin. `settings` is the configuration with all
/// drop-ins merged in, and `secrecy` is the secrecy of `config.toml`.
fn drop_in_with_all_plugins(
    cx: &Context,
    format: Format,
    mut settings: Value,
    secrecy: Secrecy,
) -> Result<DropIn> {
    let of_drop_ins =
        drop_ins::secrecy(cx).and(Secrecy::known_if(has_credentials(format, &settings)));
    share_cgroup_driver(cx.node, format, &mut settings);
    let plugins = json!({"version": format.number(), "plugins": settings.get("plugins")});
    Ok(DropIn {
        text: to_toml(cx.node, "containerd", &plugins)?,
        secrecy: secrecy.and(of_drop_ins),
    })
}

/// With `has_other_imports`, a file that nodebake does not read may define the default runtime.
fn check_runtimes(
    cx: &Context,
    format: Format,
    config: &Value,
    has_other_imports: bool,
) -> Result<()> {
    if !cx.node.is_linux() {
        return Ok(());
    }
    warn_of_missing_programs(cx, config);
    if has_other_imports {
        return Ok(());
    }
    check_default_runtime(cx.node, format, config)
}

fn check_default_runtime(node: &Node, format: Format, config: &Value) -> Result<()> {
    let find = |key| {
        config.pointer(&format!(
            "/plugins/{}/containerd/{key}",
            format.runtime_plugin()
        ))
    };
    let runtimes: Vec<_> = find("runtimes")
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|table| table.keys().map(String::as_str))
        .collect();
    match find("default_runtime_name").and_then(Value::as_str) {
        Some(name) if !runtimes.contains(&name) => {
            let cause = format!(
                "default_runtime_name is `{name}`, but the only runtimes are {}, so no pod would start",
                runtimes.join(", ")
            );
            Err(node.fault(
                &["containerd"],
                format!(
                    "{cause}; define it under `runtimes`{}",
                    did_you_mean(name, runtimes)
                ),
            ))
        }
        _ => Ok(()),
    }
}

fn parse_base_file(cx: &Context, text: &str) -> Option<Value> {
    let settings = toml::from_str(text).ok();
    if settings.is_none() {
        cx.warn(Warning::new(
            "the base's config.toml for containerd",
            "it is not TOML, so its settings are not kept",
            "fix it in the base, or put the settings in containerd.config",
        ));
    }
    settings
}

/// Takes each of the base's settings that suits this containerd, the kubelet and the spec.
fn inherit(node: &Node, format: Format, theirs: &Value, hosts_dir: &str, config: &mut Value) {
    let has_mirrors = !node.spec.containerd.mirrors.is_empty();
    for (keys, value) in format::leaves(theirs) {
        let contradicts = match keys[..] {
            // Before containerd 2, an imported file resets all of a plugin.
            ["imports"] => format == Format::Two,
            [.., "registry", "config_path"] => has_mirrors || value == hosts_dir,
            [_, _, "registry", "mirrors", ..] | [_, _, "registry", "configs", _, "tls", ..] => {
                has_mirrors
            }
            _ => false,
        };
        let setting = keys
            .iter()
            .rev()
            .fold(value.clone(), |value, key| json!({*key: value}));
        if !contradicts {
            // A setting that would be refused in the spec is only dropped when it comes from the base.
            let _ = merge(node, format, config, &setting);
        }
    }
}
