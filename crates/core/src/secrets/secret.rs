//! A value that must stay secret, and what follows for whatever is made from it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::error::bad_input;

/// A secret cannot be shown or serialised, so every use of its bytes goes through
/// [`Secret::expose`].
#[derive(Clone, PartialEq)]
pub enum Secret {
    Known {
        bytes: Arc<[u8]>,
        /// Whether the spec refers to the secret, which is then withheld from the commands that
        /// write no node.
        is_referenced: bool,
    },
    Withheld(Withheld),
}

/// A secret that the spec refers to, and that was not read.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    pub source: SecretSource,
    /// Why reading it failed, if that was tried.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum SecretSource {
    #[display("the variable {_0}")]
    Variable(String),
    #[display("the file {_0}")]
    File(String),
}

/// Whether any secret went into a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Secrecy {
    #[default]
    Public,
    Known,
    /// These secrets were not read, so the file has placeholders where they belong.
    Withheld(BTreeSet<SecretSource>),
}

impl Secret {
    /// A secret that is written in the spec itself.
    pub fn known(bytes: impl AsRef<[u8]>) -> Self {
        Self::Known {
            bytes: bytes.as_ref().into(),
            is_referenced: false,
        }
    }

    /// A secret that was read from a variable or file that the spec refers to.
    pub fn referenced(bytes: impl AsRef<[u8]>) -> Self {
        Self::Known {
            bytes: bytes.as_ref().into(),
            is_referenced: true,
        }
    }

    pub fn is_referenced(&self) -> bool {
        !matches!(
            self,
            Self::Known {
                is_referenced: false,
                ..
            }
        )
    }

    /// The secret's bytes, or `None` if it is withheld.
    pub fn expose(&self) -> Option<&[u8]> {
        match self {
            Self::Known { bytes, .. } => Some(bytes),
            Self::Withheld(_) => None,
        }
    }

    pub fn secrecy(&self) -> Secrecy {
        match self {
            Self::Known { .. } => Secrecy::Known,
            Self::Withheld(withheld) => Secrecy::Withheld([withheld.source.clone()].into()),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known { .. } => f.write_str(super::guess::MASK),
            Self::Withheld(withheld) => withheld.fmt(f),
        }
    }
}

impl SecretSource {
    /// The source as a spec writes it, such as `{fromEnv: NAME}`.
    pub fn reference(&self) -> Value {
        match self {
            Self::Variable(name) => json!({"fromEnv": name}),
            Self::File(path) => json!({"fromFile": path}),
        }
    }

    /// Text that lets a setting be parsed without its secret. No format's quoting changes it.
    pub fn placeholder(&self) -> String {
        let (Self::Variable(name) | Self::File(name)) = self;
        let name = name.trim_start_matches(['.', '/']);
        name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    }
}

impl Secrecy {
    pub fn known_if(is_secret: bool) -> Self {
        if is_secret { Self::Known } else { Self::Public }
    }

    pub fn is_secret(&self) -> bool {
        *self != Self::Public
    }

    /// The secrecy of a file that is made from both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Withheld(sources), Self::Withheld(more)) => Self::Withheld(&sources | &more),
            (Self::Withheld(sources), _) | (_, Self::Withheld(sources)) => Self::Withheld(sources),
            (Self::Public, Self::Public) => Self::Public,
            _ => Self::Known,
        }
    }
}

impl FromIterator<Secrecy> for Secrecy {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self::Public, Self::and)
    }
}

/// Reads a secret from the environment. An empty value is refused, as a CI system leaves a secret
/// empty where it withholds it.
pub fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| {
        bad_input!("the variable {name} is not set, or empty; set it for the commands that write a node, such as bake")
    })
}
