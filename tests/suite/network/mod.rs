//! These tests check which pod network a cluster gets, and that the network works.

mod booted;
mod choice;
mod plugins;
pub mod readme;
mod upstream;
