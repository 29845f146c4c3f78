//! Shell completions and man pages, made from the definitions of the commands.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
pub use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(mut command: Command, shell: Shell, out: &mut dyn Write) -> Result<()> {
    // clap_complete panics when a write fails, as after `| head`.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "nodebake", &mut script);
    Ok(out.write_all(&script)?)
}

/// Writes `nodebake.1`, and a page such as `nodebake-bake.1` for each command.
pub fn man_pages(command: Command, dir: &Path) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    std::fs::create_dir_all(dir)
        .and_then(|()| write_pages(&command, dir))
        .with_context(|| format!("writing man pages in {}", dir.display()))
}

fn write_pages(command: &Command, dir: &Path) -> io::Result<()> {
    let source = concat!("nodebake ", env!("CARGO_PKG_VERSION"));
    Man::new(command.clone()).source(source).generate_to(dir)?;
    let mut shown = command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set());
    shown.try_for_each(|subcommand| write_pages(subcommand, dir))
}
