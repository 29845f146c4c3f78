//! Reads the keys and certificates that the spec names.

use anyhow::Result;

use crate::spec::{PemSource, Spec};

/// Reads what the spec names at `keys`.
pub fn read_pem(spec: &Spec, keys: &[&str], source: &PemSource) -> Result<String> {
    let (name, text) = match source {
        PemSource::Path(path) | PemSource::File { from_file: path } => {
            let path = spec.host_path(path);
            let name = path.display().to_string();
            let text = spec
                .pem_files
                .get(path, |path| nodebake_core::text::read(path));
            (name, text.map(|text| text.to_string()))
        }
        PemSource::Variable { from_env: name } => {
            (name.clone(), nodebake_core::secrets::variable(name))
        }
    };
    let text = text.map_err(|error| spec.fault(keys, error))?;
    super::bundle::check_blocks(&text)
        .map_err(|fault| spec.fault(keys, format!("{name}: {fault}")))?;
    match pem::parse_many(&text) {
        Ok(blocks) if !blocks.is_empty() => Ok(text),
        _ => Err(spec.fault(
            keys,
            format!("{name} is not in PEM form; convert it with openssl"),
        )),
    }
}

/// Whether a key is not available, and the command can do without it.
pub fn is_spared(spec: &Spec, source: &PemSource) -> bool {
    spec.needs_no_secrets
        && match source {
            PemSource::Path(path) | PemSource::File { from_file: path } => {
                !spec.host_path(path).exists()
            }
            PemSource::Variable { .. } => true,
        }
}
