//! The three laws of docs/architecture.md, each as a seeded test, and the plain cases of each.

mod draws;
pub mod images;
mod keys;
mod markers;
mod pairs;
mod rows;
mod values;
