//! Kubernetes' own formats, built as data for the steps of every OS.

mod args;
mod config;
pub mod kube_proxy;
pub mod kubeconfig;
pub mod kubelet;
mod pod;

pub use args::{Args, section};
pub use config::{any_address, feature_gates, joined, merged};
pub use pod::{Pod, Probes};
