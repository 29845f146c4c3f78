//! nodebake renders Kubernetes node files offline and bakes them into disk images.
//!
//! The library offers only the entry points of its programs. Script against the command line.

mod check;
mod cli;
mod fetch;
#[cfg(fuzzing)]
#[path = "../fuzz/entries.rs"]
pub mod fuzzing;
mod job;
mod node;
mod packer;
mod release;
mod spec;

/// Runs the `nodebake` command with this process's arguments.
pub fn cli_main() -> std::process::ExitCode {
    cli::main()
}

/// Runs `packer-plugin-nodebake` with this process's arguments.
pub fn packer_plugin_main() -> std::process::ExitCode {
    packer::main()
}
