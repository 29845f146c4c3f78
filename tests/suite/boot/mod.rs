//! These tests boot nodes with real Kubernetes, in a network with no route out.

mod addons;
pub mod api;
mod cloud;
mod cluster;
pub mod container;
mod pair;
pub mod roots;
pub mod site;
mod terminal;
mod tutorial;
pub mod workload;
