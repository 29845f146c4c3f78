//! These tests cover what a site needs before production: logins, a proxy, time, a floating address, auditing and encryption.

mod benchmark;
mod boot_loader;
mod booted;
mod disks;
mod encryption;
mod groups;
mod kubespray;
mod logins;
mod machine;
mod network;
mod outside;
mod policies;
mod providers;
mod refusals;

use serde_json::Value;

use crate::bake::sh;
use crate::support::Project;

/// A public SSH key whose private key nobody has.
pub const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f ops@example.org";

/// Writes `NAME.pem` and `NAME.key`.
pub fn new_ca(project: &Project, name: &str) {
    sh(
        project,
        &format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}.pem -keyout {name}.key 2>/dev/null"
        ),
    );
}

#[track_caller]
fn yaml(project: &Project, path: &str) -> Value {
    serde_saphyr::from_str(&project.read(path)).unwrap()
}
