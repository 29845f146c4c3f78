//! Shell completions and man pages, made from the definitions of the commands.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
pub use clap_complete::Shell;

use super::Cli;

pub fn completions(shell: Shell, out: &mut dyn Write) -> Result<()> {
    // clap_complete panics when a write fails, as after `| head`.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "nodebake", &mut script);
    Ok(out.write_all(&script)?)
}

/// Writes `nodebake.1`, and a page such as `nodebake-bake.1` for each command.
pub fn man_pages(dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .with_context(|| format!("writing man pages in {}", dir.display()))
}
