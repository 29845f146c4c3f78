//! Downloads, against servers on loopback.

pub mod content;
mod faults;
mod lock;
mod logins;
pub mod mirror;
mod needs;
mod real_registry;
mod registry;
mod runtimes;
pub mod server;
mod site;

pub use site::online;
