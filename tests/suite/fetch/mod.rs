//! Downloads, against servers on loopback.

mod base;
mod cold_cache;
mod content;
mod faults;
mod lock;
mod logins;
mod mirror;
mod needs;
mod real_registry;
mod registry;
mod runtimes;
pub mod server;
pub mod site;
