//! containerd's configuration, built as data for the steps of every OS.

mod cgroups;
mod config;
mod drop_ins;
mod format;
mod guard;
mod handlers;
mod mirrors;
mod missing;

pub use cgroups::{RUNC, uses_systemd};
pub use config::config;
pub use drop_ins::LAST as LAST_DROP_IN;
pub use format::CRI;
pub use handlers::HandlerProgram;
pub use mirrors::hosts_files;
