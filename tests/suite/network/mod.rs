//! The pod network: which one a cluster gets, and that it works.

mod booted;
mod choice;
mod plugins;
pub mod readme;
mod upstream;
