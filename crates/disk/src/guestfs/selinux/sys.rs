//! The host's `libselinux.so.1`, as the reader of another system's `file_contexts`. It needs no
//! SELinux on the host, and libguestfs's packages depend on it.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{NonNull, null_mut};

use anyhow::{Context, Result};
use libloading::Library;

const FILE_CONTEXTS_BACKEND: c_uint = 0;
const OPTION_PATH: c_int = 3;

#[repr(C)]
struct Setting {
    kind: c_int,
    value: *const c_char,
}

type Open = unsafe extern "C" fn(c_uint, *const Setting, c_uint) -> *mut c_void;
type FindLabel = unsafe extern "C" fn(*mut c_void, *mut *mut c_char, *const c_char, c_int) -> c_int;
type Close = unsafe extern "C" fn(*mut c_void);

pub struct Contexts {
    handle: NonNull<c_void>,
    lookup: FindLabel,
    close: Close,
}

impl Contexts {
    /// Reads `file` and its companions, such as `file.local` and `file.subs_dist`.
    pub fn open(file: &Path) -> Result<Self> {
        let file = CString::new(file.as_os_str().as_bytes())?;
        let setting = Setting {
            kind: OPTION_PATH,
            value: file.as_ptr(),
        };
        // SAFETY: the types are those of `selinux/label.h`, and the library is never unloaded.
        unsafe {
            let library =
                Library::new("libselinux.so.1").context("this machine has no libselinux.so.1")?;
            let library = std::mem::ManuallyDrop::new(library);
            let lookup = *library.get("selabel_lookup_raw")?;
            let close = *library.get("selabel_close")?;
            let handle =
                library.get::<Open>("selabel_open")?(FILE_CONTEXTS_BACKEND, &raw const setting, 1);
            let handle = NonNull::new(handle).ok_or_else(io::Error::last_os_error);
            let handle = handle.context("libselinux cannot read the image's file_contexts")?;
            Ok(Self {
                handle,
                lookup,
                close,
            })
        }
    }

    /// The label for a path whose `st_mode` has these type bits, or `None` if it should have none.
    pub fn label(&self, path: &Path, kind: u32) -> Result<Option<String>> {
        let key = CString::new(path.as_os_str().as_bytes())?;
        let mut label = null_mut();
        // SAFETY: the handle is open, and on success `label` is a string that is ours to free.
        unsafe {
            if (self.lookup)(
                self.handle.as_ptr(),
                &raw mut label,
                key.as_ptr(),
                kind.cast_signed(),
            ) != 0
            {
                return match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    error => Err(error).with_context(|| {
                        format!("finding the SELinux label of {}", path.display())
                    }),
                };
            }
            let text = CStr::from_ptr(label).to_string_lossy().into_owned();
            libc::free(label.cast());
            Ok(Some(text))
        }
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.close)(self.handle.as_ptr()) }
    }
}
