//! The changes that a Plan can make to a file of the base.

/// A change to a file of the base. An image's record holds some of these, under the variants'
/// names.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit {
    /// Comments out the swap lines of an fstab. A missing file stays missing.
    DisableSwap,
    /// Brings back the lines that [`Self::DisableSwap`] commented out.
    EnableSwap,
    /// Marks these packages in dpkg's database, as `apt-mark hold` does.
    Hold(Vec<String>),
    /// Removes the mark that [`Self::Hold`] sets.
    Release(Vec<String>),
    /// Takes a machine's own name out of a hosts file: the line for 127.0.1.1, and any block.
    ForgetName,
    /// Takes a machine's MAC address and host name out of an `ifcfg` file or a profile of NetworkManager.
    ForgetMachine,
    /// Keeps these lines, between marker comments, at the end of the file, which is made if missing.
    Block(Vec<String>),
    /// Adds these kernel arguments, in a file or folder of the boot loader.
    AddKernelArgs(String),
    DropKernelArgs(String),
    /// Empties a regular file. A missing file stays missing, and a link is left alone.
    Truncate,
}

impl Edit {
    /// The edit that undoes this one, if one can.
    pub fn reverse(&self) -> Option<Self> {
        match self {
            Self::DisableSwap => Some(Self::EnableSwap),
            Self::Hold(names) => Some(Self::Release(names.clone())),
            Self::Block(_) => Some(Self::Block(Vec::new())),
            Self::AddKernelArgs(words) => Some(Self::DropKernelArgs(words.clone())),
            Self::DropKernelArgs(_)
            | Self::EnableSwap
            | Self::Release(_)
            | Self::ForgetName
            | Self::ForgetMachine
            | Self::Truncate => None,
        }
    }
}
