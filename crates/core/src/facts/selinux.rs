//! How a Linux system sets up SELinux.

use anyhow::Result;

use super::os_release::setting;
use crate::rootfs::ReadFs;

pub const CONFIG: &str = "/etc/selinux/config";
/// While this file exists, the system's files are still to be labelled.
pub const RELABEL_MARK: &str = "/.autorelabel";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selinux {
    /// The text of [`CONFIG`].
    pub config: Option<String>,
    /// The policy that the configuration names is installed.
    pub has_policy: bool,
}

impl Selinux {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        let config = fs.text(CONFIG)?;
        let name = config
            .as_deref()
            .and_then(|text| setting(text, "SELINUXTYPE"));
        let name = name.unwrap_or("targeted");
        Ok(Self {
            has_policy: fs.exists(format!("/etc/selinux/{name}/contexts/files/file_contexts"))?,
            config,
        })
    }

    pub fn is_on(&self) -> bool {
        self.config.as_deref().is_some_and(turns_on)
    }
}

/// Whether a text of [`CONFIG`] turns SELinux on, in either mode.
pub fn turns_on(config: &str) -> bool {
    setting(config, "SELINUX").is_some_and(|mode| !mode.eq_ignore_ascii_case("disabled"))
}
