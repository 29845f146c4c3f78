//! The API server's audit log, OIDC logins and admission plugins, under either bootstrap.

mod admission;
mod audit;
mod flags;
mod oidc;
mod write;

use flags::refuse_beside;
pub use flags::{Folder, Policies};
