//! The systemd units that a node starts at boot, and those that it must not start.

use nodebake_core::values::{only, parsed};

use super::section::section;

/// The kinds of unit that can be started at boot.
const KINDS: [&str; 8] = [
    "automount",
    "mount",
    "path",
    "service",
    "socket",
    "swap",
    "target",
    "timer",
];
const MAX_NAME: usize = 255;

section! {
    Services {
        /// systemd units to start at boot. A name without a suffix is that of a `.service`.
        enable: Vec<UnitName>,
        /// systemd units that must not start. They are masked, so no other unit and no package upgrade starts them either.
        disable: Vec<UnitName>,
    }
}

parsed!(
    /// A unit's name, with its suffix.
    UnitName(String),
    full_name
);

fn full_name(text: &str) -> Result<String, String> {
    let name = match text.rsplit_once('.') {
        Some((_, kind)) if KINDS.contains(&kind) => text.to_owned(),
        _ => format!("{text}.service"),
    };
    if !only(text, "-_.:@\\") || text.starts_with(['-', '.', '@']) || name.len() > MAX_NAME {
        return Err(format!(
            "{text:?} is not a unit's name; write it as systemctl shows it, such as chrony or fstrim.timer"
        ));
    }
    if name.contains("@.") {
        return Err(format!(
            "{text:?} is a template, and not a unit; name an instance, as in getty@tty2"
        ));
    }
    Ok(name)
}
