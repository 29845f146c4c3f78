//! Who may log in.

use anyhow::Result;
use nodebake_core::plan::{Effect, OnChange};
use nodebake_core::secrets::Secrecy;

use super::SITE;
use crate::node::steps::gate::conditions;
use crate::node::steps::when::LINUX;
use crate::node::steps::{Builder, Context, Gate, Step};
use crate::spec::Login;

/// nodebake's drop-in for sshd. It starts with 00 because sshd keeps the first value that it reads, and
/// cloud-init's file starts with 50.
pub const SSH_SETTINGS: &str = "/etc/ssh/sshd_config.d/00-nodebake.conf";

conditions! {
    USERS: "`users`", |node| !node.spec.users.is_empty();
}

pub const STEPS: &[Step] = &[Step {
    name: "users",
    summary: "Each user's keys, groups and password, their sudo rules, and no passwords for SSH",
    tags: &["site"],
    gate: Gate::when(&[LINUX, USERS]),
    run: users,
}];

fn users(cx: &Context, out: &mut Builder) -> Result<()> {
    let mut ssh = "PasswordAuthentication no\nChallengeResponseAuthentication no\n".to_owned();
    let mut sudo = String::new();
    for (name, login) in &cx.node.spec.users {
        let path = format!("{SITE}/users/{name}");
        let secrecy = Secrecy::known_if(login.password_hash.is_some()).and(cx.node.secrecy(&[
            "users",
            name,
            "passwordHash",
        ]));
        out.on_change(Effect::ApplySiteSettings)
            .text(path, 0o600, description(login), secrecy)?;
        if login.sudo {
            let tag = login.password_hash.as_ref().map_or("NOPASSWD: ", |_| "");
            // In quotes, a name in capitals is not taken for an alias.
            sudo += &format!("\"{name}\" ALL=(ALL:ALL) {tag}ALL\n");
        }
        if login.ssh_password {
            ssh += &format!("Match User {name}\n    PasswordAuthentication yes\n");
        }
    }
    if !sudo.is_empty() {
        out.on_change(OnChange::NOTHING)
            .file("/etc/sudoers.d/nodebake", 0o440, sudo)?;
    }
    out.on_change([Effect::ApplySiteSettings, Effect::restart_service("sshd")])
        .file(SSH_SETTINGS, 0o644, ssh)
}

/// A line for each value, after its name.
fn description(login: &Login) -> String {
    let mut lines = Vec::from_iter(login.uid.map(|uid| format!("uid {uid}\n")));
    lines.extend(login.shell.iter().map(|shell| format!("shell {shell}\n")));
    lines.extend(login.groups.iter().map(|group| format!("group {group}\n")));
    lines.extend(
        login
            .password_hash
            .iter()
            .map(|hash| format!("password {hash}\n")),
    );
    lines.extend(login.ssh_keys.iter().map(|key| format!("key {key}\n")));
    lines.concat()
}
