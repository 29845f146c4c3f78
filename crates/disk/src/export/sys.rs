//! A system call that has no safe wrapper.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

/// Starts writing a file to the disk and does not wait, so that a later sync has less to do.
pub fn start_writeback(file: &File) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
