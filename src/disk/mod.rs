//! Writes Plans into disks, and reads disk images.
//!
//! [`open`] copies a [`Base`] to a raw working disk, and an engine finds its facts. The same
//! engine then writes each Plan, and the working copy yields the disks.

mod base;
mod cut_short;
mod device;
mod direct;
mod doctor;
mod engine;
mod guestfs;
mod nbd;
mod open;
mod options;
mod packed;
mod partitions;
pub mod qemu_img;
mod qemu_nbd;
mod sharing;
mod signatures;
mod superblock;
mod sys;
#[cfg(test)]
mod tests;
mod window;
pub mod windows;
mod working;
mod write;

pub use base::Base;
pub use doctor::run as doctor;
pub use engine::Engine;
pub use open::{OpenBase, Purpose, WORK_FILE, open, read, unchanged};
pub use options::DiskOptions;
pub use partitions::needs_uefi;
pub use signatures::{HEAD, could_be_base};
pub use working::{CLUSTER, Layer, View};
pub use write::WrittenDisk;
