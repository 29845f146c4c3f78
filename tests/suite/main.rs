//! Every integration test, in one binary so that they share appliances and link once.

mod bake;
mod boot;
mod cli;
mod day_two;
mod direct;
mod faults;
mod fetch;
mod init_systems;
mod inventory;
mod kubeadm;
mod makefile;
mod overlay;
mod packages;
mod packer;
mod released;
mod silent;
mod site;
mod sites;
mod stock;
mod support;
mod trial;
mod verify;
mod versions;
mod windows;
