//! The actions that only a Windows image can take.

use std::fmt;

use serde::Serialize;

use crate::values::ImagePath;

/// Windows Setup runs this file once, as SYSTEM, when a generalised image has first booted.
pub const SETUP_COMPLETE: &str = "/Windows/Setup/Scripts/SetupComplete.cmd";

pub const SOFTWARE: &str = r"SOFTWARE\";

/// The most UTF-16 units in a registry string. A longer one needs a kind of cell that hivex cannot write.
pub const MAX_REGISTRY_TEXT: usize = 8171;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// An NTFS directory link. The target is a Windows path, with its drive.
    DirectoryLink {
        path: ImagePath,
        target: String,
    },
    /// These directories get their security descriptors even if the base has them already. Any other existing directory
    /// keeps its descriptor.
    Protect {
        directories: Vec<ImagePath>,
    },
    Service(Service),
    /// Deletes the key of a service that an earlier bake made.
    RemoveService {
        name: String,
    },
    /// Allows inbound TCP.
    FirewallRule {
        name: &'static str,
        port: u16,
    },
    /// Adds a directory to the machine's PATH.
    SearchPath {
        directory: String,
    },
    /// Values of a key below the current control set, or of one that starts with [`SOFTWARE`].
    Registry {
        key: String,
        /// The one build of Windows that the values are for.
        build: Option<u32>,
        values: Vec<(&'static str, Value)>,
    },
    /// A line for the start of [`SETUP_COMPLETE`], whose own lines follow it.
    AfterSetup {
        line: String,
    },
    /// Names something that the first-boot script does. Writers have nothing to do for it.
    Deferred {
        work: String,
    },
}

/// A service that runs as LocalSystem, starts at boot, and is restarted whenever it fails.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Service {
    pub name: &'static str,
    pub command_line: String,
    pub depends_on: Vec<&'static str>,
    /// Whether kubeadm's flags follow the command line once the node has joined.
    pub takes_kubeadm_flags: bool,
}

impl Service {
    pub const RESTART_DELAY_MS: u32 = 10_000;
    /// How long a service must run before its failures are forgotten.
    pub const RESET_SECONDS: u32 = 86_400;
}

/// The variants have PowerShell's names for the registry's types.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", content = "data")]
pub enum Value {
    String(String),
    ExpandString(String),
    MultiString(Vec<String>),
    DWord(u32),
    Binary(Vec<u8>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String(text) | Self::ExpandString(text) => f.write_str(text),
            Self::MultiString(texts) => f.write_str(&texts.join(", ")),
            Self::DWord(number) => number.fmt(f),
            Self::Binary(bytes) => f.write_str(&hex::encode(bytes)),
        }
    }
}

impl Action {
    pub fn registry(key: impl Into<String>, values: Vec<(&'static str, Value)>) -> Self {
        Self::Registry {
            key: key.into(),
            values,
            build: None,
        }
    }

    /// The action's kind and detail, as `plan` shows them.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::DirectoryLink { target, .. } => ("link", format!("-> {target}")),
            Self::Protect { directories } => {
                let names: Vec<_> = directories.iter().map(ImagePath::as_str).collect();
                ("protect", names.join(" "))
            }
            Self::Service(service) => {
                let after = match service.depends_on.as_slice() {
                    [] => String::new(),
                    others => format!(", after {}", others.join(" and ")),
                };
                let Service {
                    name, command_line, ..
                } = service;
                ("service", format!("{name}{after}: {command_line}"))
            }
            Self::RemoveService { name } => ("remove", format!("the service {name}")),
            Self::FirewallRule { name, port } => {
                ("firewall", format!("{name}: allow inbound TCP {port}"))
            }
            Self::SearchPath { directory } => ("path", format!("add {directory}")),
            Self::Registry { key, values, build } => {
                let pair = |(name, value): &(&str, Value)| match *name {
                    "" => value.to_string(),
                    name => format!("{name}={value}"),
                };
                let values: Vec<_> = values.iter().map(pair).collect();
                let only = build
                    .map(|build| format!(", on build {build}"))
                    .unwrap_or_default();
                ("registry", format!("{key}: {}{only}", values.join("; ")))
            }
            Self::AfterSetup { line } => ("edit", format!("{SETUP_COMPLETE} begin with {line}")),
            Self::Deferred { work } => ("task", work.clone()),
        }
    }

    /// The path that the action writes.
    pub fn path(&self) -> Option<&ImagePath> {
        match self {
            Self::DirectoryLink { path, .. } => Some(path),
            _ => None,
        }
    }
}
