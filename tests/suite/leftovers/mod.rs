//! What a base brings with it: leftovers of its build, drop-ins, a firewall and SELinux.

mod booted;
mod enforcing;
mod firewalls;
mod kernel;
mod network;
mod selinux;
mod sysprep;
mod units;

/// Returns a script for `Stock` that installs a service and enables it.
fn enabled(service: &str) -> String {
    format!(
        "put usr/lib/systemd/system/{service}.service '[Unit]'
        mkdir -p etc/systemd/system/multi-user.target.wants
        ln -s /usr/lib/systemd/system/{service}.service etc/systemd/system/multi-user.target.wants/
        "
    )
}
