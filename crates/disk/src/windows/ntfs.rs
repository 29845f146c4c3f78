//! Security descriptors and directory links, as NTFS stores them and ntfs-3g shows them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nodebake_core::plan::windows::Item;

use crate::guestfs::sys::none_on_errno;
use crate::guestfs::{Appliance, in_sysroot};

pub const DESCRIPTOR: &str = "system.ntfs_acl";
pub const REPARSE_POINT: &str = "system.ntfs_reparse_data";

/// The SIDs of SYSTEM and Administrators, without their prefix `S-1-5`.
const SYSTEM: &[u32] = &[18];
const ADMINISTRATORS: &[u32] = &[32, 544];

const FULL_CONTROL: u32 = 0x001f_01ff;
const READ_AND_EXECUTE: u32 = 0x0012_00a9;
/// The descriptor is self-relative, and its list of rights inherits nothing from the parent.
const CONTROL: u16 = 0x9404;
const TO_FILES_AND_DIRECTORIES: u8 = 0x03;
const SYMBOLIC_LINK: u32 = 0xa000_000c;

/// This many paths of the greatest length still fit into one command.
const PATHS_AT_ONCE: usize = 64;

pub struct Attribute {
    pub path: PathBuf,
    pub name: &'static str,
    pub value: Vec<u8>,
}

/// Encodes numbers as little-endian words of 16 bits.
fn words(words: &[usize]) -> Vec<u8> {
    words
        .iter()
        .flat_map(|word| (*word as u16).to_le_bytes())
        .collect()
}

pub fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn sid(parts: &[u32]) -> Vec<u8> {
    let head = [1, parts.len() as u8, 0, 0, 0, 0, 0, 5];
    let parts = parts.iter().flat_map(|part| part.to_le_bytes());
    head.into_iter().chain(parts).collect()
}

/// [`Item::sddl`] in the binary form of [MS-DTYP] 2.4.6.
pub fn descriptor(item: &Item) -> Vec<u8> {
    const HEADER: usize = 20;
    let flags = if item.is_directory() {
        TO_FILES_AND_DIRECTORIES
    } else {
        0
    };
    let mut rights = vec![(SYSTEM, FULL_CONTROL), (ADMINISTRATORS, FULL_CONTROL)];
    rights.extend((item.readers.identifiers().iter()).map(|(_, who)| (*who, READ_AND_EXECUTE)));
    let entries = rights.iter().flat_map(|(who, mask)| {
        let who = sid(who);
        [
            &[0, flags][..],
            &words(&[8 + who.len()]),
            &mask.to_le_bytes(),
            &who,
        ]
        .concat()
    });
    let entries: Vec<_> = entries.collect();
    let list = [words(&[2, 8 + entries.len(), rights.len(), 0]), entries].concat();
    let owner = sid(ADMINISTRATORS);
    let owner_at = HEADER + list.len();
    let offsets =
        [owner_at, owner_at + owner.len(), 0, HEADER].map(|offset| (offset as u32).to_le_bytes());
    [
        &words(&[1, CONTROL.into()]),
        offsets.as_flattened(),
        &list,
        &owner,
        &sid(SYSTEM),
    ]
    .concat()
}

/// A link to an absolute path, in the form of [MS-FSCC] 2.1.2.4.
pub fn link(target: &str) -> Vec<u8> {
    let followed = utf16(&format!(r"\??\{target}"));
    let shown = utf16(target);
    let first = followed.len();
    let second = shown.len();
    let header = words(&[12 + first + second, 0, 0, first, first, second, 0, 0]);
    [&SYMBOLIC_LINK.to_le_bytes()[..], &header, &followed, &shown].concat()
}

pub fn read(appliance: &Appliance, path: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    none_on_errno(&[libc::ENODATA], appliance.attribute(path, name))
}

/// Sets extended attributes with setfattr, because libguestfs's own call truncates a value at its
/// first NUL. Each is read back, because ntfs-3g accepts some values without storing them.
pub fn write(appliance: &Appliance, attributes: &[Attribute]) -> Result<()> {
    // Sorting by name puts descriptors first. Once a directory is a link, the kernel's idea of it
    // is stale.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Attribute { path, name, value } in attributes {
        groups
            .entry((name, value))
            .or_default()
            .push(in_sysroot(path));
    }
    for ((name, value), paths) in groups {
        for paths in paths.chunks(PATHS_AT_ONCE) {
            let value = hex::encode(value);
            let paths = paths.join(" ");
            appliance
                .sh(&format!("setfattr -h -n {name} -v 0x{value} {paths}"))
                .with_context(|| format!("setting {name}"))?;
        }
    }
    for Attribute { path, name, value } in attributes {
        ensure!(
            read(appliance, path, name)?.as_ref() == Some(value),
            "{name} of {} does not read back as it was written; install a newer ntfs-3g",
            path.display()
        );
    }
    Ok(())
}
