//! The host's side of one qemu process: its drives, and a watchdog that kills it after a stall or a
//! cancellation.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nodebake_core::publish::Scratch;
use nodebake_core::report::Cancellation;
use rustix::net::{UCred, sockopt};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::payload::{self, Payload};
use super::sys::Handle;
use crate::device::BlockDevice;
use crate::nbd;
use crate::working::WorkingDisk;

pub const DISK_LABEL: &str = "disk";
const POLL: Duration = Duration::from_millis(20);
const SECTOR: usize = 512;
/// The time limit of a launch, which is about thirty times what an emulated launch takes. An
/// emulated kernel occasionally hangs as it boots.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Supervisor {
    state: Arc<State>,
    sockets: Vec<PathBuf>,
    threads: Vec<JoinHandle<()>>,
    pub scratch: Scratch,
}

#[derive(Default)]
struct State {
    qemu: OnceLock<Qemu>,
    /// Whether the guest's kernel has booted far enough to read a drive.
    guest_runs: AtomicBool,
    is_launched: AtomicBool,
    stalled: AtomicBool,
    /// Why the host could not serve a drive.
    fault: OnceLock<String>,
    is_over: AtomicBool,
}

struct Qemu {
    pid: Pid,
    /// Unlike the process ID, this cannot come to mean another process. Old kernels have none.
    pidfd: Option<OwnedFd>,
    started: Instant,
}

impl Supervisor {
    /// Gives `handle` its drives. The guest is stopped if it has read no drive within
    /// `first_read_timeout`, or if its launch does not end.
    pub fn start(
        handle: &Handle,
        image: &Arc<WorkingDisk>,
        payload: &Arc<Payload>,
        first_read_timeout: Option<Duration>,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let mut supervisor = Self {
            state: Arc::default(),
            sockets: Vec::new(),
            threads: Vec::new(),
            scratch: Scratch::for_sockets()?,
        };
        let disk = WatchedDisk {
            image: Arc::clone(image),
            state: Arc::clone(&supervisor.state),
        };
        supervisor.add_drive(handle, DISK_LABEL, Arc::new(disk))?;
        supervisor.add_drive(handle, payload::LABEL, Arc::clone(payload) as _)?;
        let state = Arc::clone(&supervisor.state);
        let cancellation = cancellation.clone();
        supervisor.threads.push(std::thread::spawn(move || {
            while !state.is_over.load(Ordering::SeqCst) {
                if state.is_late(first_read_timeout) {
                    state.stalled.store(true, Ordering::SeqCst);
                    state.kill();
                } else if cancellation.is_cancelled() {
                    state.kill();
                }
                std::thread::sleep(POLL);
            }
        }));
        Ok(supervisor)
    }

    pub fn note_launch(&self) {
        self.state.is_launched.store(true, Ordering::SeqCst);
    }

    pub fn has_stalled(&self) -> bool {
        self.state.stalled.load(Ordering::SeqCst)
    }

    pub fn fault(&self) -> Option<&String> {
        self.state.fault.get()
    }

    /// Kills qemu. This loses nothing, as each write is done before the guest is told so.
    pub fn kill(&self) {
        self.state.kill();
    }

    fn add_drive(
        &mut self,
        handle: &Handle,
        label: &str,
        disk: Arc<dyn BlockDevice>,
    ) -> Result<()> {
        let path = self.scratch.path().join(label);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("making the socket {}", path.display()))?;
        handle.add_nbd_drive(&path.to_string_lossy(), label)?;
        self.sockets.push(path);
        let state = Arc::clone(&self.state);
        self.threads.push(std::thread::spawn(move || {
            if let Ok((socket, _)) = listener.accept() {
                drop(listener);
                state.serve(&socket, disk.as_ref());
            }
        }));
        Ok(())
    }
}

/// A supervisor must be dropped after the handle is closed, which waits for qemu to end.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.state.is_over.store(true, Ordering::SeqCst);
        for socket in &self.sockets {
            // This wakes a thread that qemu never connected to.
            let _ = UnixStream::connect(socket);
        }
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl State {
    fn serve(&self, socket: &UnixStream, disk: &dyn BlockDevice) {
        if self.is_over.load(Ordering::SeqCst) {
            return;
        }
        if let Ok(UCred { pid, .. }) = sockopt::socket_peercred(socket) {
            self.qemu.get_or_init(|| Qemu {
                pid,
                pidfd: pidfd_open(pid, PidfdFlags::empty()).ok(),
                started: Instant::now(),
            });
        }
        if let Err(error) = nbd::serve(socket, disk) {
            let _ = self.fault.set(error.to_string());
            self.kill();
        }
    }

    fn is_late(&self, first_read_timeout: Option<Duration>) -> bool {
        let Some(qemu) = self.qemu.get() else {
            return false;
        };
        let limit = match first_read_timeout {
            _ if self.is_launched.load(Ordering::SeqCst) => return false,
            Some(first_read_timeout) if !self.guest_runs.load(Ordering::SeqCst) => {
                first_read_timeout
            }
            _ => LAUNCH_TIMEOUT,
        };
        qemu.started.elapsed() > limit
    }

    fn kill(&self) {
        let _ = match self.qemu.get() {
            Some(Qemu {
                pidfd: Some(pidfd), ..
            }) => pidfd_send_signal(pidfd, Signal::KILL),
            Some(Qemu { pid, .. }) => kill_process(*pid, Signal::KILL),
            None => Ok(()),
        };
    }
}

/// The image, as a drive that notices the guest's first read.
struct WatchedDisk {
    image: Arc<WorkingDisk>,
    state: Arc<State>,
}

impl BlockDevice for WatchedDisk {
    fn size(&self) -> u64 {
        self.image.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // As it starts, qemu itself reads the first sector. Linux reads whole pages.
        if buffer.len() != SECTOR {
            self.state.guest_runs.store(true, Ordering::SeqCst);
        }
        self.image.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.image.write_at(bytes, offset)
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        self.image.zero(range)
    }
}
