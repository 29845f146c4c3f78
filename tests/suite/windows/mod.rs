//! These tests cover Windows workers: the tree, its scripts under real PowerShell, and bakes of a synthetic disk.

mod bake;
pub mod disk;
mod needs;
mod powershell;
mod readers;
mod refusals;
mod render;
mod scripts;
pub mod site;
mod site_settings;
mod wine;
