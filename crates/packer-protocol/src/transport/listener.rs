//! The socket that Packer connects to, once.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    /// The protocol does not authenticate the peer, so `folder` must be private.
    pub fn bind(folder: &Path) -> std::io::Result<Self> {
        let path = folder.join("socket");
        Ok(Self {
            socket: UnixListener::bind(&path)?,
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for Packer to connect. The wait has a limit, so that a Packer that was killed leaves
    /// no plugin behind.
    pub fn accept(self) -> Result<UnixStream> {
        self.socket.set_nonblocking(true)?;
        let started = Instant::now();
        while started.elapsed() < CONNECT_TIMEOUT {
            match self.socket.accept() {
                Ok((socket, _)) => {
                    socket.set_nonblocking(false)?;
                    return Ok(socket);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                Err(error) => return Err(error).context("waiting for Packer to connect"),
            }
        }
        bail!("Packer did not connect within {CONNECT_TIMEOUT:?}")
    }
}
