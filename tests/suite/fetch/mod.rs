//! Downloads, against servers on loopback.

mod base;
mod content;
mod faults;
mod lock;
mod logins;
mod mirror;
mod needs;
mod real_registry;
mod registry;
mod runtimes;
mod server;
mod site;
