//! The real tools run and check the units, init scripts and boot-time scripts.

pub mod guest;
mod images;
mod lint;
mod sysvinit;
