//! What a bake asks of the appliance. It is fixed when the appliance starts.

use nodebake_core::plan::Script;

use crate::size::Size;

/// The share of the appliance's memory that the files in a script's `/run` may take.
pub const RUN_PERCENT: u64 = 75;

#[derive(Clone, Copy, Debug, Default)]
pub struct ApplianceOptions {
    /// The default is that of libguestfs, plus room for [`Self::with_bytes`].
    pub memory: Option<Size>,
    /// Whether to show the output of packages and scripts as it comes.
    pub is_verbose: bool,
    /// The most that any one script has in `with` files.
    pub with_bytes: u64,
    /// Whether any script may use the network. Other programs get none even then.
    pub has_network: bool,
}

impl ApplianceOptions {
    /// Adds what `script` needs.
    pub fn fit_for(self, script: &Script) -> Self {
        Self {
            with_bytes: self.with_bytes.max(script.with_bytes()),
            has_network: self.has_network || script.has_network,
            ..self
        }
    }

    pub(super) fn memory_mib(&self, default_mib: u64) -> u64 {
        match self.memory {
            Some(Size(bytes)) => bytes >> 20,
            None => default_mib + ((self.with_bytes * 100 / RUN_PERCENT) >> 20),
        }
    }
}
