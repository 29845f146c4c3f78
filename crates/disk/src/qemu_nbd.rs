//! Reads a disk image in place, through qemu-nbd, which knows every format and follows backing files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, absolute};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail};
use nodebake_core::publish::Scratch;
use nodebake_core::report::Cancellation;
use nodebake_core::tool::{POLL, Process};

use super::device::BlockDevice;
use super::nbd::{CLIENT_WANTS_NO_PADDING, GREETING, OPTION_EXPORT_NAME, REQUEST};
use super::qemu_img::REMEDY;
use super::signatures::InputFormat;
use super::working::{CLUSTER_BYTES, pieces};

/// How many clusters are cached. Filesystems read a block at a time, and qemu would decompress a
/// whole cluster for each read.
const CLUSTERS_KEPT: usize = 64;

/// What lies past the end of the disk reads as zeros.
pub struct ServedImage {
    socket: UnixStream,
    size: u64,
    /// The cached clusters, by their offsets. The lock also keeps two requests apart.
    clusters: Mutex<HashMap<u64, Vec<u8>>>,
    _server: Process,
}

impl ServedImage {
    pub fn open(
        image: &Path,
        format: InputFormat,
        size: u64,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let scratch = Scratch::for_sockets()?;
        let path = scratch.path().join("base");
        let mut command = Command::new("qemu-nbd");
        command.args(["--read-only", "--format", format.name(), "--socket"]);
        let mut server = Process::start(command.arg(&path).arg(absolute(image)?), REMEDY)?;
        while !server.has_ended()? {
            cancellation.check()?;
            if let Ok(socket) = UnixStream::connect(&path).and_then(greet) {
                return Ok(Self {
                    socket,
                    size,
                    clusters: Mutex::default(),
                    _server: server,
                });
            }
            std::thread::sleep(POLL);
        }
        let (Ok(said) | Err(said)) = server.finish(cancellation)?;
        bail!("reading {}: {said}", image.display())
    }

    fn fetch(&self, start: u64) -> io::Result<Vec<u8>> {
        let length = self.size.saturating_sub(start).min(CLUSTER_BYTES) as u32;
        let mut socket = &self.socket;
        let mut reply = [0; 16];
        // The flags, the command to read and the cookie are all zero.
        let request = [&REQUEST.to_be_bytes()[..], &[0; 12], &start.to_be_bytes()].concat();
        socket.write_all(&[request, length.to_be_bytes().into()].concat())?;
        socket.read_exact(&mut reply)?;
        // Bytes 4 to 7 of the reply are its error code.
        if !matches!(reply, [_, _, _, _, 0, 0, 0, 0, ..]) {
            return Err(io::Error::other("the disk image is truncated or damaged"));
        }
        let mut cluster = vec![0; CLUSTER_BYTES as usize];
        socket.read_exact(cluster.split_at_mut(length as usize).0)?;
        Ok(cluster)
    }
}

/// Does the NBD handshake for the default export. The size and flags in the reply are not needed.
fn greet(mut socket: UnixStream) -> io::Result<UnixStream> {
    socket.read_exact(&mut [0; GREETING.len()])?;
    socket.write_all(&CLIENT_WANTS_NO_PADDING.to_be_bytes())?;
    socket.write_all(&[&b"IHAVEOPT"[..], &OPTION_EXPORT_NAME.to_be_bytes(), &[0; 4]].concat())?;
    socket.read_exact(&mut [0; 10])?;
    Ok(socket)
}

impl BlockDevice for ServedImage {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut clusters = self.clusters.lock().unwrap_or_else(PoisonError::into_inner);
        for piece in pieces(offset..offset + buffer.len() as u64) {
            if clusters.len() > CLUSTERS_KEPT {
                clusters.clear();
            }
            let start = piece.start - piece.start % CLUSTER_BYTES;
            let within = piece.start % CLUSTER_BYTES;
            let cluster = match clusters.entry(start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.fetch(start)?),
            };
            // This moves the buffer on, and stops at its end or at the cluster's.
            Write::write(&mut buffer, cluster.split_at(within as usize).1).map(drop)?;
        }
        Ok(())
    }
}
