//! What installed programs are, learnt without running them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use globset::Glob;
use regex::bytes::Regex;
use serde_json::Value;

use crate::release::Version;
use crate::rootfs::{Kind, ReadFs};

const PIECE: usize = 2 << 20;
/// Longer than any version, so that none is lost between two pieces.
const OVERLAP: usize = 128;

/// Kubernetes' build has the linker store its version twice, each time between NUL bytes.
pub fn version(fs: &dyn ReadFs, program: &Path) -> Result<Option<Version>> {
    let Some((real, stat)) = fs
        .find(program)?
        .filter(|(_, stat)| stat.kind == Kind::File)
    else {
        return Ok(None);
    };
    let pattern = Regex::new(r"(?-u)\x00(v1\.[0-9]+\.[0-9]+[-+.0-9A-Za-z]{0,100})")?;
    let mut counts = BTreeMap::<String, usize>::new();
    for offset in (0..stat.size).step_by(PIECE) {
        let piece = fs.read_at(&real, offset, PIECE + OVERLAP)?;
        for found in pattern
            .captures_iter(&piece)
            .filter_map(|found| found.get(1))
        {
            if found.start() <= PIECE && piece.get(found.end()) == Some(&0) {
                let count = counts
                    .entry(String::from_utf8_lossy(found.as_bytes()).into_owned())
                    .or_default();
                *count += 1;
            }
        }
    }
    Ok(counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .and_then(|(text, _)| text.parse().ok()))
}

/// `config.toml`, then the files that it imports. Empty if there is none.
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
