//! The entries of `run`: scripts, and Ansible playbooks.

use std::path::PathBuf;

use nodebake_core::document::OneOrMore;
use nodebake_core::values::Line;

use super::overrides::Config;
use super::section::section;

section! {
    Script {
        /// The script's text. Without a `#!` line, `/bin/sh -e` runs it. Give one of `content`, `source` and `ansible`.
        content: Option<String>,
        /// A file that holds the script.
        source: Option<PathBuf>,
        /// A playbook or roles, which this machine's `ansible-playbook` [runs against the image](scripts.md#ansible).
        ansible: Option<Ansible>,
        /// Files or folders that are in the script's working directory while it runs, and never in the image.
        with: OneOrMore<PathBuf>,
        /// Whether the script may use this machine's network. What it downloads is neither locked nor listed, and `--offline` refuses it.
        network: bool,
    }
}

section! {
    Ansible {
        /// The playbook. Give one of `playbook` and `roles`.
        playbook: Option<PathBuf>,
        /// Roles to apply in order, each by its name or by the path of its folder.
        roles: OneOrMore<Line>,
        /// Folders in which Ansible looks for roles, instead of its own default.
        roles_path: OneOrMore<PathBuf>,
        /// Extra variables, which override all others.
        vars: Config,
        /// The inventory groups that the image is in, for a play's `hosts` and for `group_vars`.
        groups: OneOrMore<Line>,
        /// Run only the tasks with these tags.
        tags: OneOrMore<Line>,
        /// Leave out the tasks with these tags.
        skip_tags: OneOrMore<Line>,
    }
}
