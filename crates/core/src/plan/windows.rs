//! What only a Windows image can hold.

pub(super) mod action;
mod command;
mod tree;

pub use action::{Action, MAX_REGISTRY_TEXT, SETUP_COMPLETE, SOFTWARE, Service, Value};
pub use command::{command_line, variable_in, words};
pub use tree::{Item, Shape, tree};
