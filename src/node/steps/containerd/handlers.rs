//! The programs that containerd's runtime handlers name.

use serde_json::Value;

use super::format::{CRI, RUNTIME};

/// A program that a handler needs, and that does not come with containerd.
pub struct HandlerProgram {
    pub handler: String,
    /// An absolute path, or a name that containerd looks for on its `PATH`.
    pub program: String,
    is_default: bool,
}

impl HandlerProgram {
    /// Lists the programs of all handlers in a configuration of any format.
    pub fn all(config: &Value) -> Vec<Self> {
        let mut found = Vec::new();
        for plugin in [CRI, RUNTIME] {
            let settings = &config["plugins"][plugin]["containerd"];
            let default = settings["default_runtime_name"].as_str().unwrap_or("runc");
            for (name, handler) in settings["runtimes"].as_object().into_iter().flatten() {
                let programs = shim(handler).into_iter().chain(low_level_runtime(handler));
                found.extend(programs.map(|program| Self {
                    handler: name.clone(),
                    program,
                    is_default: name == default,
                }));
            }
        }
        found
    }

    /// What happens without the program.
    pub fn effect(&self) -> &'static str {
        if self.is_default {
            "no pod starts, as that is the default runtime"
        } else {
            "no pod of that runtime class starts"
        }
    }
}

fn stated(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// For the type `io.containerd.NAME.VERSION`, containerd runs `containerd-shim-NAME-VERSION`.
fn shim(handler: &Value) -> Option<String> {
    let kind = stated(&handler["runtime_path"]).or(stated(&handler["runtime_type"]))?;
    if kind.starts_with('/') {
        return Some(kind.into());
    }
    let mut words = kind.rsplit('.');
    match (words.next()?, words.next()?) {
        (_, "runc") | ("linux", "v1") => None,
        (version, name) => Some(format!("containerd-shim-{name}-{version}")),
    }
}

/// Returns the program that the shim runs in place of runc.
fn low_level_runtime(handler: &Value) -> Option<String> {
    let mut options = handler["options"].as_object()?.iter();
    let (_, name) = options.find(|(key, _)| key.eq_ignore_ascii_case("BinaryName"))?;
    stated(name).filter(|name| *name != "runc").map(Into::into)
}
