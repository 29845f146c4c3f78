//! `libguestfs.so.0`, loaded at run time, so that everything else works where it is absent.
//!
//! Any `sys` module can declare more calls with [`calls!`]. `guestfs.h` has their signatures.

#![allow(unsafe_code)]

mod api;
mod values;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use libloading::Library;

pub use values::{Argument, Returned, take_buffer};

pub const LIBRARY: &str = "libguestfs.so.0";
pub const REMEDY: &str = "install libguestfs0 and a kernel such as linux-image-generic (Debian, Ubuntu), or libguestfs (Fedora, RHEL)";

/// Without this, the library closes its handles at exit, even those that a thread is using.
const NO_CLOSE_ON_EXIT: c_uint = 2;

/// A `guestfs_h`.
pub struct Handle {
    raw: NonNull<c_void>,
    library: &'static Library,
}

/// What libguestfs said when a call failed.
#[derive(Debug)]
pub struct CallError {
    message: String,
    errno: i32,
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for CallError {}

/// Turns a call's failure with one of `errnos` into `None`.
pub fn none_on_errno<T>(errnos: &[i32], result: Result<T>) -> Result<Option<T>> {
    let expected = |error: &CallError| errnos.contains(&error.errno);
    match result {
        Err(error) if error.downcast_ref().is_some_and(expected) => Ok(None),
        result => result.map(Some),
    }
}

fn library() -> Result<&'static Library> {
    static LOADED: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: loading runs the initialisers of libguestfs, which have no preconditions.
    let loaded = LOADED.get_or_init(|| unsafe { Library::new(LIBRARY) }.ok());
    loaded.as_ref().ok_or_else(|| {
        anyhow!("{LIBRARY} cannot be loaded; {REMEDY}. `nodebake render` works without it")
    })
}

impl Handle {
    pub fn new() -> Result<Self> {
        type Create = unsafe extern "C" fn(c_uint, ...) -> *mut c_void;
        type SetErrorHandler = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void);
        let library = library()?;
        // SAFETY: the types are those of `guestfs.h`, and a null handler turns printing off.
        unsafe {
            let raw = library.get::<Create>("guestfs_create_flags")?(NO_CLOSE_ON_EXIT);
            let raw = NonNull::new(raw).context("libguestfs could not make a handle")?;
            let handle = Self { raw, library };
            handle.symbol::<SetErrorHandler>("guestfs_set_error_handler")?(
                handle.raw(),
                null_mut(),
                null_mut(),
            );
            Ok(handle)
        }
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw.as_ptr()
    }

    /// # Safety
    /// `F` must be the function's true type.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.library.get::<F>(name) };
        Ok(*symbol
            .with_context(|| format!("this libguestfs has no {name}; install a newer one"))?)
    }

    pub fn last_error(&self) -> anyhow::Error {
        type Message = unsafe extern "C" fn(*mut c_void) -> *const c_char;
        type Errno = unsafe extern "C" fn(*mut c_void) -> c_int;
        // SAFETY: the types are those of `guestfs.h`, and the message is copied before another call.
        let read = || unsafe {
            let message = self.symbol::<Message>("guestfs_last_error")?(self.raw());
            let message = if message.is_null() {
                "libguestfs failed".into()
            } else {
                CStr::from_ptr(message).to_string_lossy().into_owned()
            };
            let errno = self.symbol::<Errno>("guestfs_last_errno")?(self.raw());
            Ok(anyhow::Error::new(CallError { message, errno }))
        };
        read().unwrap_or_else(|error| error)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the type is that of `guestfs.h`, and the handle is not used again.
        unsafe {
            if let Ok(close) = self.symbol::<unsafe extern "C" fn(*mut c_void)>("guestfs_close") {
                close(self.raw());
            }
        }
    }
}

/// Declares methods of [`Handle`] that call `guestfs_NAME`. Each must match `guestfs.h`: see
/// [`Argument`] and [`Returned`] for the C type that each Rust type stands for. A call that takes
/// or gives a raw pointer stays private to its `sys` module, under a safe method.
macro_rules! calls {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $type:ty),* $(,)?) -> $result:ty;)+) => {
        impl $crate::guestfs::sys::Handle {$(
            $(#[$doc])*
            $vis fn $name(&self, $($arg: $type),*) -> anyhow::Result<$result> {
                use $crate::guestfs::sys;
                $(let $arg = sys::Argument::hold($arg)?;)*
                // SAFETY: the declaration matches the header, and the arguments outlive the call.
                let value = unsafe {
                    let function: unsafe extern "C" fn(*mut std::ffi::c_void, $(<$type as sys::Argument>::C),*) -> <$result as sys::Returned>::C =
                        self.symbol(concat!("guestfs_", stringify!($name)))?;
                    <$result as sys::Returned>::take(function(self.raw(), $(<$type as sys::Argument>::as_c(&$arg)),*))
                };
                value.ok_or_else(|| self.last_error())
            }
        )+}
    };
}

pub(crate) use calls;
