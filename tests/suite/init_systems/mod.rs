//! Units, init scripts and boot-time scripts, run and checked by the real tools.

pub mod guest;
mod images;
mod lint;
mod sysvinit;
