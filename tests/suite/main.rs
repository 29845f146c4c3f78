//! Every integration test, in one binary so that they share appliances and link once.

mod bake;
mod boot;
mod cli;
mod init_systems;
mod inventory;
mod overlay;
mod packer;
mod support;
mod versions;
mod windows;
