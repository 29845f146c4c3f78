//! The calls that start an appliance and work on files.

use std::ffi::{OsString, c_char, c_int};
use std::path::Path;
use std::ptr::{NonNull, null};

use anyhow::Result;

use super::{Argument, Handle, calls, take_buffer};

calls! {
    pub fn set_backend(backend: &str) -> ();
    pub fn get_backend_settings() -> Vec<String>;
    pub fn set_backend_setting(name: &str, value: &str) -> ();
    pub fn set_tmpdir(dir: &Path) -> ();
    pub fn set_autosync(on: bool) -> ();
    pub fn set_append(kernel_arguments: &str) -> ();
    pub fn set_smp(processors: i32) -> ();
    pub fn get_memsize() -> i32;
    pub fn set_memsize(mebibytes: i32) -> ();
    pub fn set_network(on: bool) -> ();
    pub fn launch() -> ();
    pub fn debug(command: &str, arguments: &[&str]) -> String;

    pub fn lstatns(path: &Path) -> [i64; 22];
    pub fn statvfs(path: &Path) -> [i64; 11];
    pub fn ls(dir: &Path) -> Vec<OsString>;
    pub fn readlink(path: &Path) -> OsString;

    pub fn mkdir(path: &Path) -> ();
    pub fn ln_s(target: &Path, path: &Path) -> ();
    pub fn chmod(mode: i32, path: &Path) -> ();
    pub fn lchown(uid: i32, gid: i32, path: &Path) -> ();
    pub fn truncate(path: &Path) -> ();
    pub fn truncate_size(path: &Path, size: i64) -> ();
    pub fn utimens(path: &Path, atime: i64, atime_ns: i64, mtime: i64, mtime_ns: i64) -> ();
    pub fn acl_set_file(path: &Path, kind: &str, acl: &str) -> ();
    pub fn rm(path: &Path) -> ();
    pub fn rm_rf(path: &Path) -> ();

    fn get_trace() -> bool;
    fn set_trace(on: bool) -> ();
    fn add_drive_opts_argv(name: &str, options: *const DriveOptions) -> ();
    fn pread(path: &Path, count: i32, offset: i64, length: *mut usize) -> NonNull<u8>;
    fn lgetxattr(path: &Path, name: &str, length: *mut usize) -> NonNull<u8>;
    fn lsetxattr(name: &str, value: &str, length: i32, path: &Path) -> ();
    fn write(path: &Path, bytes: *const u8, length: usize) -> ();
}

#[repr(C)]
struct DriveOptions {
    /// Bit N says that the Nth of the other fields is set.
    given: u64,
    readonly: c_int,
    format: *const c_char,
    iface: *const c_char,
    name: *const c_char,
    label: *const c_char,
    protocol: *const c_char,
    server: *const *const c_char,
    username: *const c_char,
    secret: *const c_char,
    cachemode: *const c_char,
    discard: *const c_char,
    copyonread: c_int,
    blocksize: c_int,
}

impl Handle {
    /// Adds the raw disk that is served at `socket`, as `/dev/disk/guestfs/LABEL`.
    pub fn add_nbd_drive(&self, socket: &str, label: &str) -> Result<()> {
        let label = label.hold()?;
        let server = [format!("unix:{socket}").as_str()].as_slice().hold()?;
        let options = DriveOptions {
            // The bits are those of format, label, protocol, server, cachemode and discard.
            given: 0b110_0111_0010,
            readonly: 0,
            format: c"raw".as_ptr(),
            iface: null(),
            name: null(),
            label: label.as_ptr(),
            protocol: c"nbd".as_ptr(),
            server: <&[&str]>::as_c(&server),
            username: null(),
            secret: null(),
            // Outputs are synced once, when they are complete.
            cachemode: c"unsafe".as_ptr(),
            discard: c"besteffort".as_ptr(),
            copyonread: 0,
            blocksize: 0,
        };
        self.add_drive_opts_argv("", &raw const options)
    }

    /// Up to `count` bytes of a file, which must be under the protocol's limit of 4 MiB.
    pub fn read_piece(&self, path: &Path, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut length = 0;
        let count = count.try_into()?;
        let offset = offset.try_into()?;
        let start = self.untraced(|| self.pread(path, count, offset, &raw mut length))?;
        // SAFETY: the call gave this buffer and its length, for the caller to free.
        Ok(unsafe { take_buffer(start, length) })
    }

    /// An extended attribute of a file or of a link itself.
    pub fn attribute(&self, path: &Path, name: &str) -> Result<Vec<u8>> {
        let mut length = 0;
        let start = self.lgetxattr(path, name, &raw mut length)?;
        // SAFETY: the call gave this buffer and its length, for the caller to free.
        Ok(unsafe { take_buffer(start, length) })
    }

    /// Sets an extended attribute to a text and the NUL that ends it. Binary values cannot pass.
    pub fn set_text_attribute(&self, path: &Path, name: &str, value: &str) -> Result<()> {
        self.lsetxattr(name, value, (value.len() + 1).try_into()?, path)
    }

    /// Creates a file, or overwrites an existing file in place.
    pub fn write_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.untraced(|| self.write(path, bytes.as_ptr(), bytes.len()))
    }

    /// Runs `call` with tracing off. `LIBGUESTFS_TRACE` prints the first 256 bytes of a buffer,
    /// which can be a whole private key.
    fn untraced<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.get_trace()? {
            return call();
        }
        self.set_trace(false)?;
        let result = call();
        self.set_trace(true)?;
        result
    }
}
