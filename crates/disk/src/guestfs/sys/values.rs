//! Rust values as libguestfs takes and gives them.

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr::NonNull;

use anyhow::Result;

/// Strings and paths are `const char *`, lists of strings `char *const *`, and `bool` is `int`.
pub trait Argument {
    /// What has to live during the call.
    type ClusterEncoding;
    type C;

    fn hold(self) -> Result<Self::ClusterEncoding>;
    fn as_c(held: &Self::ClusterEncoding) -> Self::C;
}

macro_rules! passed_by_value {
    ($($type:ty $(where $generic:ident)? => $c:ty),+) => {$(
        impl$(<$generic>)? Argument for $type {
            type ClusterEncoding = $c;
            type C = $c;

            fn hold(self) -> Result<$c> {
                Ok(self.into())
            }

            fn as_c(held: &$c) -> $c {
                *held
            }
        }
    )+};
}

passed_by_value!(bool => c_int, i32 => i32, i64 => i64, usize => usize);
passed_by_value!(*const T where T => *const T, *mut T where T => *mut T);

impl Argument for &Path {
    type ClusterEncoding = CString;
    type C = *const c_char;

    fn hold(self) -> Result<CString> {
        Ok(CString::new(self.as_os_str().as_bytes())?)
    }

    fn as_c(held: &CString) -> Self::C {
        held.as_ptr()
    }
}

impl Argument for &str {
    type ClusterEncoding = CString;
    type C = *const c_char;

    fn hold(self) -> Result<CString> {
        Path::new(self).hold()
    }

    fn as_c(held: &CString) -> Self::C {
        held.as_ptr()
    }
}

impl Argument for &[&str] {
    type ClusterEncoding = (Vec<CString>, Vec<*const c_char>);
    type C = *const *const c_char;

    fn hold(self) -> Result<Self::ClusterEncoding> {
        let strings = self
            .iter()
            .map(|text| text.hold())
            .collect::<Result<Vec<_>>>()?;
        let pointers = strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([std::ptr::null()])
            .collect();
        Ok((strings, pointers))
    }

    fn as_c(held: &Self::ClusterEncoding) -> Self::C {
        held.1.as_ptr()
    }
}

/// `()`, `bool` and `i32` are `int`; strings are `char *`; lists of strings are `char **`.
pub trait Returned: Sized {
    type C;

    /// Returns `None` if the value stands for an error.
    ///
    /// # Safety
    /// `value` must come straight from a call that hands it to the caller to free.
    unsafe fn take(value: Self::C) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty: $c:ty = $convert:expr),+) => {$(
        impl Returned for $type {
            type C = $c;

            unsafe fn take(value: $c) -> Option<Self> {
                Some(value).filter(|value| *value != -1).map($convert)
            }
        }
    )+};
}

numbers!((): c_int = drop, bool: c_int = |number| number != 0, i32: c_int = i32::from, i64: i64 = i64::from);

/// The caller frees the buffer.
impl<T> Returned for NonNull<T> {
    type C = *mut T;

    unsafe fn take(value: *mut T) -> Option<Self> {
        Self::new(value)
    }
}

/// A struct that is nothing but `N` fields of `int64_t`, as `guestfs_statns` is.
impl<const N: usize> Returned for [i64; N] {
    type C = *mut Self;

    unsafe fn take(value: *mut Self) -> Option<Self> {
        // SAFETY: such a struct owns nothing, and so is one block from `malloc`.
        unsafe {
            let fields = NonNull::new(value)?.read();
            libc::free(value.cast());
            Some(fields)
        }
    }
}

impl Returned for OsString {
    type C = *mut c_char;

    unsafe fn take(value: *mut c_char) -> Option<Self> {
        let start = NonNull::new(value.cast())?;
        // SAFETY: a returned string ends with NUL, and comes from `malloc`.
        let bytes = unsafe { take_buffer(start, CStr::from_ptr(value).count_bytes()) };
        Some(Self::from_vec(bytes))
    }
}

impl Returned for String {
    type C = *mut c_char;

    unsafe fn take(value: *mut c_char) -> Option<Self> {
        // SAFETY: the caller's promise is passed on.
        let text = unsafe { OsString::take(value) }?;
        Some(text.to_string_lossy().into_owned())
    }
}

impl<T: Returned<C = *mut c_char>> Returned for Vec<T> {
    type C = *mut *mut c_char;

    unsafe fn take(value: Self::C) -> Option<Self> {
        let list = NonNull::new(value)?;
        // SAFETY: a returned list ends with a null pointer, and it and each string come from `malloc`.
        unsafe {
            let items = (0..)
                .map_while(|index| T::take(list.add(index).read()))
                .collect();
            libc::free(value.cast());
            Some(items)
        }
    }
}

/// Copies and frees a buffer.
///
/// # Safety
/// `start` must point to `length` bytes from `malloc` that nothing else uses.
pub unsafe fn take_buffer(start: NonNull<u8>, length: usize) -> Vec<u8> {
    // SAFETY: as the caller promises.
    unsafe {
        let bytes = std::slice::from_raw_parts(start.as_ptr(), length).to_vec();
        libc::free(start.as_ptr().cast());
        bytes
    }
}
