//! These tests download from servers on loopback.

mod awkward;
mod base;
mod cold_cache;
pub mod content;
mod defaults;
mod faults;
mod lock;
mod logins;
mod mirror;
mod needs;
pub mod real_registry;
mod registry;
mod runtimes;
pub mod server;
pub mod site;
