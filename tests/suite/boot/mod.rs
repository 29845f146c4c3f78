//! Nodes that really boot, with real Kubernetes, in a network with no route out.

mod api;
mod cluster;
mod container;
mod pair;
mod qemu;
mod roots;
mod site;
mod workload;
