//! Reads the versions and settings of installed programs, without running them.

use std::path::Path;

use anyhow::{Context, Result};
use globset::Glob;
use nodebake_core::rootfs::{Kind, ReadFs};
use serde_json::Value;

use crate::release::{Version, version_in_program};

pub fn version(fs: &dyn ReadFs, program: &Path) -> Result<Option<Version>> {
    match fs
        .find(program)?
        .filter(|(_, stat)| stat.kind == Kind::File)
    {
        Some((real, stat)) => {
            version_in_program(stat.size, |at, length| fs.read_at(&real, at, length))
        }
        None => Ok(None),
    }
}

/// Reads `config.toml`, and then the files that it imports. The list is empty without that file.
pub fn containerd_configs(fs: &dyn ReadFs) -> Result<Vec<Value>> {
    let dir = Path::new("/etc/containerd");
    let read = |path: &Path| {
        let parse = |text: String| {
            toml::from_str::<Value>(&text)
                .ok()
                .with_context(|| format!("{} is not TOML", path.display()))
        };
        fs.text(path)?.map(parse).transpose()
    };
    let Some(main) = read(&dir.join("config.toml"))? else {
        return Ok(Vec::new());
    };
    let mut configs = vec![main.clone()];
    for import in main
        .get("imports")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        let import = dir.join(import);
        let names =
            Glob::new(&import.file_name().unwrap_or_default().to_string_lossy())?.compile_matcher();
        for file in fs.entries(import.parent().unwrap_or(dir))? {
            if file.file_name().is_some_and(|name| names.is_match(name)) {
                configs.extend(read(&file)?);
            }
        }
    }
    Ok(configs)
}
