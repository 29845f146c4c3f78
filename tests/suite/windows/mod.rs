//! Windows workers: the tree, its scripts under real PowerShell, and bakes of a synthetic disk.

mod bake;
mod disk;
mod powershell;
mod readers;
mod refusals;
mod render;
mod scripts;
mod site;
mod wine;
