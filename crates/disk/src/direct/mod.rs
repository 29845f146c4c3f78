//! The engine that writes ext4 through libext2fs, with no virtual machine, root or mount.

mod engine;
mod fat;
mod files;
mod find;
mod grow;
mod layout;
mod refusal;
mod sys;
#[cfg(test)]
mod tests;
mod writer;

pub use engine::open;
pub use refusal::needs_guestfs;
pub use sys::version;
