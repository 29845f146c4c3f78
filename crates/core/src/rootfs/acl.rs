//! POSIX access ACLs.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};

const VERSION: u32 = 2;
const NO_ID: u32 = u32::MAX;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHER: u16 = 0x20;

/// Permissions by tag and ID, which is the order that Linux wants them in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acl(BTreeMap<(u16, u32), u16>);

impl Acl {
    /// The extended attribute that holds an access ACL.
    pub const ATTRIBUTE: &str = "system.posix_acl_access";

    pub fn from_mode(mode: u32) -> Self {
        Self(BTreeMap::new()).with_mode(mode)
    }

    /// The ACL as `chmod` leaves it. `chmod` gives the group's bits to the mask if there is one.
    pub fn with_mode(mut self, mode: u32) -> Self {
        let has_mask = self.0.contains_key(&(MASK, NO_ID));
        let group = if has_mask { MASK } else { OWNING_GROUP };
        for (tag, shift) in [(OWNER, 6), (group, 3), (OTHER, 0)] {
            self.0.insert((tag, NO_ID), (mode >> shift & 7) as u16);
        }
        self
    }

    /// Lets a user read, and search if this is a directory's ACL. Nobody else gains anything.
    pub fn add_reader(&mut self, uid: u32, directory: bool) {
        // 5 is r-x, and 4 is r--.
        let wanted = if directory { 5 } else { 4 };
        let mask = self.mask();
        for (&(tag, _), permissions) in &mut self.0 {
            if [USER, OWNING_GROUP, GROUP].contains(&tag) {
                // Permissions that the old mask blocked must stay blocked under the wider mask.
                *permissions &= mask | !wanted;
            }
        }
        *self.0.entry((USER, uid)).or_default() |= wanted;
        self.0.insert((MASK, NO_ID), mask | wanted);
    }

    /// The users that the ACL names and lets read.
    pub fn readers(&self) -> impl Iterator<Item = u32> {
        let entries = self.0.iter();
        entries
            .filter(|((tag, _), permissions)| *tag == USER && *permissions & self.mask() & 4 != 0)
            .map(|((_, uid), _)| *uid)
    }

    /// The mode that the file had before any reader was added.
    pub fn own_mode(&self) -> u32 {
        u32::from(self.get(OWNER) << 6 | self.get(OWNING_GROUP) << 3 | self.get(OTHER))
    }

    /// The permission bits of a file that has this ACL.
    pub fn mode(&self) -> u32 {
        u32::from(self.get(OWNER) << 6 | self.mask() << 3 | self.get(OTHER))
    }

    /// Parses the value of [`Self::ATTRIBUTE`], as the kernel gives it to programs.
    pub fn from_attribute(value: &[u8]) -> Result<Self> {
        let entries = value.strip_prefix(&VERSION.to_le_bytes());
        let Some((entries, [])) = entries.map(<[u8]>::as_chunks::<8>) else {
            bail!("an ACL in the image is damaged");
        };
        let entries = entries.iter().map(|&[t0, t1, p0, _, i0, i1, i2, i3]| {
            let tag = u16::from_le_bytes([t0, t1]);
            let id = match tag {
                USER | GROUP => u32::from_le_bytes([i0, i1, i2, i3]),
                _ => NO_ID,
            };
            ((tag, id), u16::from(p0 & 7))
        });
        Ok(Self(entries.collect()))
    }

    pub fn to_attribute(&self) -> Vec<u8> {
        let mut value = VERSION.to_le_bytes().to_vec();
        for ((tag, id), permissions) in &self.0 {
            value.extend(tag.to_le_bytes());
            value.extend(permissions.to_le_bytes());
            value.extend(id.to_le_bytes());
        }
        value
    }

    fn get(&self, tag: u16) -> u16 {
        self.0.get(&(tag, NO_ID)).copied().unwrap_or_default()
    }

    fn mask(&self) -> u16 {
        let mask = self.0.get(&(MASK, NO_ID)).copied();
        mask.unwrap_or_else(|| self.get(OWNING_GROUP))
    }
}

/// The form that `setfacl --set` takes, with numbers for names.
impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(&(tag, id), &permissions)| {
            let who = match tag {
                OWNER => "user:".to_owned(),
                USER => format!("user:{id}"),
                OWNING_GROUP => "group:".to_owned(),
                GROUP => format!("group:{id}"),
                MASK => "mask:".to_owned(),
                _ => "other:".to_owned(),
            };
            let letter = |bit, letter| if permissions & bit == 0 { '-' } else { letter };
            format!(
                "{who}:{}{}{}",
                letter(4, 'r'),
                letter(2, 'w'),
                letter(1, 'x')
            )
        });
        f.write_str(&entries.collect::<Vec<_>>().join(","))
    }
}
