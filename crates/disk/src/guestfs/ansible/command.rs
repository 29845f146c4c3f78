//! Makes the `ansible-playbook` command, with the inventory and the plugins that it needs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nodebake_core::plan::{Playbook, Plays, Script};
use serde_json::{Map, Value, json};

pub const PROGRAM: &str = "ansible-playbook";
/// The folder in the appliance's memory for all of Ansible's temporary files.
pub const TEMPORARY_DIR: &str = "/run/nodebake/tmp";
/// The socket's name is short, as its whole path may have only about 100 bytes.
pub const SOCKET: &str = "s";

/// The settings that override `ansible.cfg`, as a bake depends on them.
const SETTINGS: [(&str, &str); 14] = [
    ("ANSIBLE_PIPELINING", "True"),
    ("ANSIBLE_STRATEGY", "linear"),
    ("ANSIBLE_INVENTORY_ENABLED", "yaml"),
    // Cached facts would be those of another image with the same name.
    ("ANSIBLE_CACHE_PLUGIN", "memory"),
    ("ANSIBLE_STDOUT_CALLBACK", "default"),
    ("ANSIBLE_SHOW_TASK_PATH_ON_FAILURE", "True"),
    ("ANSIBLE_FORCE_COLOR", "False"),
    ("ANSIBLE_NOCOWS", "True"),
    ("ANSIBLE_NO_TARGET_SYSLOG", "True"),
    ("ANSIBLE_RETRY_FILES_ENABLED", "False"),
    ("ANSIBLE_BECOME_ASK_PASS", "False"),
    // Ansible refuses to start in a locale that is not UTF-8, and many containers have no other.
    ("LC_ALL", "C.UTF-8"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

/// Returns the command, whose files it writes into the private folder `dir`. `variables` are those
/// that a script would get, and `python` is the image's interpreter.
pub fn prepare(
    playbook: &Playbook,
    variables: &BTreeMap<String, String>,
    python: Option<&str>,
    dir: &Path,
) -> Result<Command> {
    let mut command = Command::new(PROGRAM);
    command.current_dir(&playbook.dir).envs(SETTINGS);
    command.env("NODEBAKE_ANSIBLE_SOCKET", dir.join(SOCKET));
    command.env("ANSIBLE_LOCAL_TEMP", dir.join("tmp"));
    for (variable, text) in [
        ("ANSIBLE_CONNECTION_PLUGINS", include_str!("connection.py")),
        ("ANSIBLE_BECOME_PLUGINS", include_str!("become.py")),
    ] {
        let folder = dir.join(variable.to_lowercase());
        fs::create_dir(&folder)?;
        fs::write(folder.join("nodebake.py"), text)?;
        command.env(variable, folder);
    }
    if !playbook.roles_path.is_empty() {
        let folders = std::env::join_paths(&playbook.roles_path)?;
        command.env("ANSIBLE_ROLES_PATH", folders);
    }

    let hosts = dir.join("inventory.json");
    fs::write(&hosts, inventory(playbook, variables, python).to_string())?;
    command.arg("--inventory").arg(hosts);
    // Without a limit, a play for `localhost` would change the machine that runs nodebake.
    command.arg(format!("--limit={}", playbook.host));
    // The fact would be the appliance's kernel, and only an extra variable overrides a fact.
    if let Some(kernel) = variables.get(Script::KERNEL).filter(|own| !own.is_empty()) {
        command.arg(format!(
            "--extra-vars={}",
            json!({"ansible_kernel": kernel})
        ));
    }
    let own_variables = dir.join("vars.json");
    let content = &playbook.variables.content;
    content.copy_to(&mut File::create(&own_variables)?, &Default::default())?;
    command.arg(format!("--extra-vars=@{}", own_variables.display()));
    command.args(playbook.tags.iter().map(|tag| format!("--tags={tag}")));
    let skipped = playbook.skip_tags.iter();
    command.args(skipped.map(|tag| format!("--skip-tags={tag}")));

    match &playbook.plays {
        Plays::File(path) => command.arg(path),
        Plays::Roles(roles) => {
            let path = dir.join("roles.json");
            let plays = json!([{"hosts": "all", "become": true, "roles": roles}]);
            fs::write(&path, plays.to_string())?;
            command.arg(path)
        }
    };
    Ok(command)
}

/// The image is the only host. Its variables override a play's `connection` and `become_method`.
fn inventory(
    playbook: &Playbook,
    variables: &BTreeMap<String, String>,
    python: Option<&str>,
) -> Value {
    let mut own = json!({
        "ansible_connection": "nodebake",
        "ansible_user": "root",
        "ansible_become_method": "nodebake",
        "ansible_remote_tmp": TEMPORARY_DIR,
        "ansible_system_tmpdirs": [TEMPORARY_DIR],
        "ansible_async_dir": TEMPORARY_DIR,
    });
    if let Some(python) = python {
        own["ansible_python_interpreter"] = python.into();
    }
    for (name, value) in variables {
        if name.starts_with("NODEBAKE_") {
            own[name.to_lowercase()] = value.as_str().into();
        }
    }
    let host = playbook.host.as_str();
    let groups = playbook.groups.iter().filter(|group| *group != "all");
    let groups: Map<_, _> = groups
        .map(|group| (group.clone(), json!({"hosts": {host: null}})))
        .collect();
    json!({"all": {"hosts": {host: own}, "children": groups}})
}
