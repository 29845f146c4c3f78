//! An inode, as the library hands it over.

use std::ffi::c_int;

use nodebake_core::rootfs::{Kind, Stat};

/// An inode's number.
pub type Ino = u32;

const PERMISSIONS: u16 = 0o7777;
const REGULAR: u16 = 0o100_000;
const IMMUTABLE_OR_APPEND_ONLY: u32 = 0x10 | 0x20;
const INDEXED: u32 = 0x1000;
const HAS_EXTENTS: u32 = 0x8_0000;
/// The header of an extent tree with room for four extents, and none in it.
const NO_EXTENTS: [u8; 8] = [0x0a, 0xf3, 0, 0, 4, 0, 0, 0];

/// A `struct ext2_inode_large`. All zeros is an inode that is not in use.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Inode {
    mode: u16,
    uid: u16,
    size: u32,
    accessed: u32,
    changed: u32,
    modified: u32,
    _deleted: u32,
    gid: u16,
    pub links: u16,
    _sectors: u32,
    flags: u32,
    _version: u32,
    /// The map of the file's blocks, or the target of a short link.
    map: [[u8; 30]; 2],
    _generation_and_attribute_block: [u32; 2],
    size_high: u32,
    _more_high_halves: [u32; 2],
    uid_high: u16,
    gid_high: u16,
    _checksum: u32,
    /// How many of the bytes from here on are fields. Attributes may follow those.
    extra_size: u16,
    _checksum_high: u16,
    changed_extra: u32,
    modified_extra: u32,
    accessed_extra: u32,
    _rest: [u32; 4],
}

const _: () = assert!(size_of::<Inode>() == 160);

impl Inode {
    pub const ROOT: Ino = 2;

    pub fn empty_file(extents: bool) -> Self {
        let mut inode = Self {
            mode: REGULAR,
            links: 1,
            ..Self::default()
        };
        if extents {
            inode.flags = HAS_EXTENTS;
            let start = inode.map.as_flattened_mut().iter_mut();
            start.zip(NO_EXTENTS).for_each(|(to, byte)| *to = byte);
        }
        inode
    }

    pub fn stat(&self) -> Stat {
        let id = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);
        Stat::new(
            self.mode.into(),
            id(self.uid_high, self.uid),
            id(self.gid_high, self.gid),
            u64::from(self.size_high) << 32 | u64::from(self.size),
        )
    }

    pub fn is_directory(&self) -> bool {
        self.stat().kind == Kind::Directory
    }

    pub fn is_indexed(&self) -> bool {
        self.flags & INDEXED != 0
    }

    pub fn set_indexed(&mut self) {
        self.flags |= INDEXED;
    }

    /// Whether `chattr` has made the file immutable or append-only.
    pub fn is_locked(&self) -> bool {
        self.flags & IMMUTABLE_OR_APPEND_ONLY != 0
    }

    /// The file type to store in a directory entry for this inode, as an `EXT2_FT_*` value.
    pub fn entry_type(&self) -> c_int {
        match self.stat().kind {
            Kind::Other => 0,
            Kind::File => 1,
            Kind::Directory => 2,
            Kind::Link => 7,
        }
    }

    /// A link's target, if it is short enough to be kept in the inode.
    pub fn short_target(&self) -> Option<&[u8]> {
        let map = self.map.as_flattened();
        let length = self.stat().size as usize;
        map.get(..length).filter(|_| length < map.len())
    }

    pub fn set_owner(&mut self, uid: u32, gid: u32) {
        (self.uid, self.uid_high) = (uid as u16, (uid >> 16) as u16);
        (self.gid, self.gid_high) = (gid as u16, (gid >> 16) as u16);
    }

    pub fn set_mode(&mut self, mode: u32) {
        self.mode = self.mode & !PERMISSIONS | mode as u16 & PERMISSIONS;
    }

    /// Sets the times of access, change and modification, in seconds since 1970.
    pub fn touch(&mut self, now: u64) {
        (self.accessed, self.changed, self.modified) = (now as u32, now as u32, now as u32);
        if self.extra_size >= 16 {
            // The seconds above are signed, and these bits carry them past 2038.
            let epoch = ((now + (1 << 31)) >> 32) as u32 & 3;
            (self.accessed_extra, self.changed_extra) = (epoch, epoch);
            self.modified_extra = epoch;
        }
    }
}
