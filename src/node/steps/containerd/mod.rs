//! containerd's configuration, built as data for the steps of every OS.

mod cgroups;
mod config;
mod drop_ins;
mod format;
mod guard;
mod mirrors;

pub use cgroups::{RUNC, uses_systemd};
pub use config::config;
pub use drop_ins::LAST as LAST_DROP_IN;
pub use format::CRI;
pub use mirrors::hosts_files;
