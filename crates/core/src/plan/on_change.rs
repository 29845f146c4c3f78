//! What must happen on a running node when an entry is added, changed or removed.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// One thing that must happen on a running node. It is shown as the word that an update's script
/// knows it by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Effect {
    /// The runtime imports the image archives, before any other file changes.
    #[display("images")]
    ImportImages,
    /// `nodebake-site` applies the users, the trusted CAs and the kernel arguments.
    #[display("site")]
    ApplySiteSettings,
    /// Kernel modules and sysctls are loaded again.
    #[display("kernel")]
    LoadKernelSettings,
    #[display("runtime")]
    RestartRuntime,
    /// The kubelet reads the file as soon as it changes, so it is written after all others.
    #[display("manifest")]
    ReadManifest,
    /// One of nodebake's static pods is restarted, by its name.
    #[display("pod:{_0}")]
    RestartPod(String),
    #[display("kubelet")]
    RestartKubelet,
    /// A systemd unit is restarted, by its full name.
    #[display("unit:{_0}")]
    RestartUnit(String),
    /// `nodebake-apply` applies the cluster's objects again.
    #[display("objects")]
    ApplyObjects,
    /// The kubelet would exit on this checkpoint, so it is removed while the kubelet is stopped.
    #[display("checkpoint:{_0}")]
    RemoveCheckpoint(String),
    /// The kubelet sends this setting to the API only when the node first registers.
    #[display("register")]
    Register,
    #[display("drain")]
    Drain,
    #[display("reboot")]
    Reboot,
    /// An update cannot make the change, so the node needs a new image.
    #[display("image")]
    NewImage,
}

/// The effects of a change. This type has no default, so that whoever makes an entry has to choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OnChange(BTreeSet<Effect>);

crate::values::written_as_text!(OnChange);

impl Effect {
    pub fn restart_service(name: &str) -> Self {
        Self::RestartUnit(format!("{name}.service"))
    }

    pub fn restart_pod(name: impl ToString) -> Self {
        Self::RestartPod(name.to_string())
    }
}

impl OnChange {
    /// No effect is needed, as whatever reads the entry does so on each use, or only at the next boot.
    pub const NOTHING: Self = Self(BTreeSet::new());

    pub fn iter(&self) -> impl Iterator<Item = &Effect> {
        self.0.iter()
    }

    pub fn is_nothing(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }
}

impl From<Effect> for OnChange {
    fn from(effect: Effect) -> Self {
        [effect].into()
    }
}

impl<const N: usize> From<[Effect; N]> for OnChange {
    fn from(effects: [Effect; N]) -> Self {
        Self(effects.into())
    }
}

/// The effects with commas between them, or `-` for none.
impl fmt::Display for OnChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_nothing() {
            return f.write_str("-");
        }
        let words: Vec<String> = self.0.iter().map(Effect::to_string).collect();
        f.write_str(&words.join(","))
    }
}

impl FromStr for OnChange {
    type Err = std::convert::Infallible;

    /// An effect that only a later release knows is taken to need a reboot.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const WITHOUT_NAME: [Effect; 11] = [
            Effect::ImportImages,
            Effect::ApplySiteSettings,
            Effect::LoadKernelSettings,
            Effect::RestartRuntime,
            Effect::ReadManifest,
            Effect::RestartKubelet,
            Effect::ApplyObjects,
            Effect::Register,
            Effect::Drain,
            Effect::Reboot,
            Effect::NewImage,
        ];
        let effect = |word: &str| match word.split_once(':') {
            Some(("pod", name)) => Effect::RestartPod(name.into()),
            Some(("unit", name)) => Effect::RestartUnit(name.into()),
            Some(("checkpoint", path)) => Effect::RemoveCheckpoint(path.into()),
            _ => WITHOUT_NAME
                .into_iter()
                .find(|known| known.to_string() == word)
                .unwrap_or(Effect::Reboot),
        };
        let words = text.split(',').filter(|word| *word != "-");
        Ok(Self(words.map(effect).collect()))
    }
}
