//! `os-release`, and other files of `KEY=value` lines.

use anyhow::Result;

use crate::rootfs::ReadFs;

pub struct OsRelease(String);

impl OsRelease {
    pub fn read(fs: &dyn ReadFs) -> Result<Self> {
        Ok(Self(match fs.text("/etc/os-release")? {
            Some(text) => text,
            None => fs.text("/usr/lib/os-release")?.unwrap_or_default(),
        }))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        setting(&self.0, key)
    }

    /// The first number of `VERSION_ID`.
    pub fn major(&self) -> Option<u64> {
        self.get("VERSION_ID")?.split('.').next()?.parse().ok()
    }

    /// The distribution's own ID, and then the IDs of the distributions that it is like.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let lists = ["ID", "ID_LIKE"]
            .into_iter()
            .filter_map(|key| self.get(key));
        lists.flat_map(str::split_whitespace)
    }
}

/// The value that a file of `KEY=value` lines gives to `key`.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let (_, value) = settings.rfind(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches(['"', '\'']))
}
