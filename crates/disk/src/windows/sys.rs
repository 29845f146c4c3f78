//! The calls of libguestfs for NTFS and the registry.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::path::Path;
use std::ptr::{NonNull, null};

use anyhow::Result;

use crate::guestfs::sys::{Handle, calls, take_buffer};

calls! {
    pub fn ntfs_3g_probe(for_writing: bool, device: &str) -> i32;
    pub fn mount_vfs(options: &str, kind: &str, device: &str, mount_point: &str) -> ();

    pub fn hivex_close() -> ();
    pub fn hivex_root() -> i64;
    /// Returns 0 if there is none.
    pub fn hivex_node_get_child(node: i64, name: &str) -> i64;
    pub fn hivex_node_add_child(node: i64, name: &str) -> i64;
    pub fn hivex_node_delete_child(node: i64) -> ();
    /// Returns 0 if there is none.
    pub fn hivex_node_get_value(node: i64, name: &str) -> i64;
    pub fn hivex_value_type(value: i64) -> i64;

    fn hivex_open_argv(path: &Path, options: *const HiveOptions) -> ();
    fn hivex_commit(other_path: *const c_char) -> ();
    fn hivex_value_value(value: i64, length: *mut usize) -> NonNull<u8>;
    fn hivex_node_set_value(node: i64, name: &str, kind: i64, data: *const u8, length: usize) -> ();
}

#[repr(C)]
struct HiveOptions {
    /// Bit N says that the Nth of the other fields is set.
    given: u64,
    verbose: c_int,
    debug: c_int,
    write: c_int,
    tolerate_damage: c_int,
}

impl Handle {
    pub fn open_hive(&self, path: &Path, for_writing: bool) -> Result<()> {
        let options = HiveOptions {
            // Only `write` is set.
            given: 0b100,
            verbose: 0,
            debug: 0,
            write: for_writing.into(),
            tolerate_damage: 0,
        };
        self.hivex_open_argv(path, &raw const options)
    }

    /// Writes the open hive back into its own file, which keeps its descriptor.
    pub fn save_hive(&self) -> Result<()> {
        self.hivex_commit(null())
    }

    pub fn hive_data(&self, value: i64) -> Result<Vec<u8>> {
        let mut length = 0;
        let start = self.hivex_value_value(value, &raw mut length)?;
        // SAFETY: the call gave this buffer and its length, for the caller to free.
        Ok(unsafe { take_buffer(start, length) })
    }

    pub fn set_hive_data(&self, node: i64, name: &str, kind: i64, data: &[u8]) -> Result<()> {
        self.hivex_node_set_value(node, name, kind, data.as_ptr(), data.len())
    }
}
