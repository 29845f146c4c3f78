//! The system calls with which a program is started.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel kill the command when the thread that starts it ends, even by SIGKILL.
pub fn end_with_this_thread(command: &mut Command) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: `arrange` makes two system calls and allocates nothing, which is safe after a fork.
    unsafe { command.pre_exec(arrange) };
}

/// A file that needs no directory, and so no free space on any disk.
pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("nodebake", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}
