//! nodebake renders Kubernetes node files offline and bakes them into disk images.
//!
//! The library offers only the entry points of its programs. Script against the command line.

mod cache;
mod cli;
mod compress;
mod contents;
mod diff;
mod digest;
mod disk;
mod document;
mod error;
mod export;
mod facts;
mod fetch;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inputs;
mod inspect;
mod job;
mod junit;
mod load;
#[cfg(test)]
mod manual;
mod node;
mod oci;
mod overlay;
mod packer;
mod pki;
mod plan;
mod platform;
mod provenance;
mod publish;
mod read_once;
mod record;
mod release;
mod report;
mod resolve;
mod rootfs;
mod secrets;
mod sparse;
mod spec;
mod state;
mod steps;
mod templates;
mod text;
mod tool;
mod trial;
mod untar;
mod update;
mod values;
mod verify;

/// Runs the `nodebake` command with this process's arguments.
pub fn cli_main() -> std::process::ExitCode {
    cli::main()
}

/// Runs `packer-plugin-nodebake` with this process's arguments.
pub fn packer_plugin_main() -> std::process::ExitCode {
    packer::main()
}
