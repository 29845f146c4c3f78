//! The scripts that run on a node. Each is a plain file, and reads its settings from a file of its own.

use anyhow::Result;

use super::{Context, Entries};

const SETTINGS_DIR: &str = "/etc/nodebake/settings";

/// Writes the script of this name, and the shell variables that it reads. Returns the script's path.
pub fn install_script(
    cx: &Context,
    out: &mut Entries,
    name: &str,
    settings: &[(&str, String)],
) -> Result<String> {
    let mut lines = String::new();
    for (variable, value) in settings {
        lines += &format!("{variable}={}\n", shlex::try_quote(value)?);
    }
    out.file(format!("{SETTINGS_DIR}/{name}"), 0o644, lines)?;
    let path = cx.node.layout.program(name);
    out.file(&path, 0o755, cx.templates.script(name)?)?;
    Ok(path)
}
