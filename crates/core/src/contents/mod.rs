//! Everything that a node holds, as one value. It is made from a Plan, a record or a disk.
//!
//! `diff` and `verify` compare two such values, and the record that an update relies on is made from one.

mod compare;
mod item;
mod of_disk;
mod of_outline;
mod of_script;
mod recording;
mod script_changes;

pub use compare::{Difference, Verdict};
pub use item::{Body, Contents, File, Item, Key, Shape};
pub use of_disk::Disk;
pub use of_outline::Base;
pub use script_changes::ScriptChanges;
