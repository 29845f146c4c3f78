//! Kubernetes' own formats, built as data for the steps of every OS.

mod args;
mod config;
pub mod kube_proxy;
pub mod kubeconfig;
pub mod kubelet;
pub mod node_ip;
mod overrides;
mod pod;
mod probes;
mod volumes;

pub use args::{Args, joined, matches_any};
pub use config::{any_address, merged};
pub use overrides::{NamedFlag, NamedPath, Overrides, Use, feature_gates, named_flags};
pub use pod::{INPUTS_ANNOTATION, Pod};
pub use probes::Probes;
