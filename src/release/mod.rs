//! What varies by Kubernetes release. A new minor is a new row of `RELEASES`.
//!
//! This module holds only tables and the questions that they answer. It may use only the crates.

mod component;
pub mod containerd;
mod dependency;
pub mod etcd;
mod minors;
pub mod rules;
mod served;
mod table;

pub use component::{Component, FeatureGate, admission_plugins, cipher_suites, names};
pub use dependency::{Dependency, NGINX_REPOSITORY, NGINX_TAG};
pub use minors::{RELEASES, Release, kubeadm_tags};
pub use nodebake_core::version::{Span, Version, version_in_program};
pub use served::{served_apis, unserved};
pub use table::{Presence, Table};
