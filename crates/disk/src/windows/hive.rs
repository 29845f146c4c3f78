//! A registry hive of the mounted volume.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::plan::windows::Value;
use nodebake_core::rootfs::{Kind, ReadFs};

use super::Caseless;
use super::ntfs::utf16;
use crate::guestfs::Appliance;

pub const SYSTEM: &str = "/Windows/System32/config/SYSTEM";
pub const SOFTWARE: &str = "/Windows/System32/config/SOFTWARE";

/// A value's type and bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct Data {
    kind: i64,
    bytes: Vec<u8>,
}

impl From<&Value> for Data {
    fn from(value: &Value) -> Self {
        let with_nul = |text: &str| utf16(&format!("{text}\0"));
        // The types are REG_SZ, REG_EXPAND_SZ, REG_BINARY, REG_DWORD and REG_MULTI_SZ.
        let (kind, bytes) = match value {
            Value::String(text) => (1, with_nul(text)),
            Value::ExpandString(text) => (2, with_nul(text)),
            Value::Binary(bytes) => (3, bytes.clone()),
            Value::DWord(number) => (4, number.to_le_bytes().into()),
            Value::MultiString(texts) => (7, with_nul(&format!("{}\0", texts.join("\0")))),
        };
        Self { kind, bytes }
    }
}

impl Data {
    pub fn text(&self) -> String {
        let (text, _) = encoding_rs::UTF_16LE.decode_without_bom_handling(&self.bytes);
        text.split('\0').next().unwrap_or_default().to_owned()
    }

    pub fn number(&self) -> Option<u32> {
        self.bytes
            .first_chunk()
            .map(|bytes| u32::from_le_bytes(*bytes))
    }
}

/// An open hive. The appliance holds one at a time. Keys have `\` between their names, in any
/// letter case.
pub struct Hive<'a> {
    appliance: &'a Appliance,
    root: i64,
}

/// Returns the hive's real path, after checking that its header is valid and that the hive is not
/// dirty. `name` is the disk's name in messages.
pub fn find(files: &Caseless, path: &str, name: &str) -> Result<PathBuf> {
    let (real, stat) = files.locate(Path::new(path))?;
    if stat.is_none_or(|stat| stat.kind != Kind::File) {
        refuse!("{name} has no registry hive {path}; use the image of an installed Windows");
    }
    let header = files.read_at(&real, 0, 512)?;
    let words = header.as_chunks().0.iter();
    let words: Vec<_> = words.map(|bytes| u32::from_le_bytes(*bytes)).collect();
    // The header has two sequence numbers, which differ while a write is unfinished. Its last word
    // is a checksum.
    match words.as_slice() {
        [_, begun, ended, ..] if header.starts_with(b"regf") && begun != ended => refuse!(
            "{name}: the registry hive {path} is dirty, with changes still in its logs that an edit would lose; boot the image, and shut it down with `shutdown /s /t 0`"
        ),
        [summed @ .., sum] if header.starts_with(b"regf") && checksum(summed) == *sum => Ok(real),
        _ => Err(damaged(name, &real)),
    }
}

fn checksum(words: &[u32]) -> u32 {
    words
        .iter()
        .fold(0, |sum, word| sum ^ word)
        .clamp(1, u32::MAX - 1)
}

pub fn damaged(name: &str, path: &Path) -> anyhow::Error {
    bad_input!(
        "{name}: the registry hive {} is damaged; boot the image so that Windows repairs it, or use another base",
        path.display()
    )
}

impl<'a> Hive<'a> {
    pub fn open(appliance: &'a Appliance, real: &Path, for_writing: bool) -> Result<Self> {
        appliance.open_hive(real, for_writing)?;
        let root = appliance.hivex_root()?;
        Ok(Self { appliance, root })
    }

    /// Returns hivex's handle for a key. With `create`, missing keys are added.
    fn node(&self, key: &str, create: bool) -> Result<Option<i64>> {
        let mut node = self.root;
        for name in key.split('\\') {
            node = match self.appliance.hivex_node_get_child(node, name)? {
                0 if create => self.appliance.hivex_node_add_child(node, name)?,
                0 => return Ok(None),
                child => child,
            };
        }
        Ok(Some(node))
    }

    pub fn has(&self, key: &str) -> Result<bool> {
        Ok(self.node(key, false)?.is_some())
    }

    pub fn get(&self, key: &str, name: &str) -> Result<Option<Data>> {
        let Some(node) = self.node(key, false)? else {
            return Ok(None);
        };
        let value = self.appliance.hivex_node_get_value(node, name)?;
        if value == 0 {
            return Ok(None);
        }
        let kind = self.appliance.hivex_value_type(value)?;
        let bytes = self.appliance.hive_data(value)?;
        Ok(Some(Data { kind, bytes }))
    }

    pub fn text(&self, key: &str, name: &str) -> Result<Option<String>> {
        Ok(self.get(key, name)?.as_ref().map(Data::text))
    }

    pub fn set(&self, key: &str, name: &str, Data { kind, bytes }: &Data) -> Result<()> {
        match self.node(key, true)? {
            Some(node) => self.appliance.set_hive_data(node, name, *kind, bytes),
            None => Ok(()),
        }
    }

    /// Deletes a key and all below it.
    pub fn delete(&self, key: &str) -> Result<()> {
        let node = self.node(key, false)?;
        node.map_or(Ok(()), |node| self.appliance.hivex_node_delete_child(node))
    }

    pub fn save(self) -> Result<()> {
        self.appliance.save_hive()
    }
}

impl Drop for Hive<'_> {
    fn drop(&mut self) {
        let _ = self.appliance.hivex_close();
    }
}
