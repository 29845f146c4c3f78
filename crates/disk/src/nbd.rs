//! Serves a disk to the appliance's qemu, by the part of the NBD protocol that qemu needs.
//!
//! This lets one appliance write many images, and read host files that were not known at its
//! launch. qemu never opens the base or an output.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use nodebake_core::sparse;

use super::device::BlockDevice;

pub const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\x00\x03";
pub const CLIENT_WANTS_NO_PADDING: u32 = 2;
const OPTION_REPLY: u64 = 0x0003_e889_0455_65a9;
pub const OPTION_EXPORT_NAME: u32 = 1;
const UNSUPPORTED: u32 = 0x8000_0001;
/// These bits say that there are flags, and that the disk takes trims and writes of zeros.
const TRANSMISSION_FLAGS: u16 = 1 | 1 << 5 | 1 << 6;
pub const REQUEST: u32 = 0x2560_9513;
const REPLY: u32 = 0x6744_6698;
const READ: u16 = 0;
const WRITE: u16 = 1;
const DISCONNECT: u16 = 2;
const TRIM: u16 = 4;
const WRITE_ZEROS: u16 = 6;
const INVALID: u32 = 22;

/// Requests are passed on in pieces that stay in the processor's cache.
const PIECE: usize = 256 << 10;

/// Serves one client until it disconnects. An error of the disk is returned, and is not sent to the
/// client: qemu would pause for ever on a full disk, and a guest might ignore any other error.
pub fn serve(socket: &UnixStream, disk: &dyn BlockDevice) -> io::Result<()> {
    let mut client = Client(BufReader::new(socket));
    match client
        .greet(disk.size())
        .and_then(|()| client.transmit(disk))
    {
        Ok(()) | Err(End::ClientLeft) => Ok(()),
        Err(End::Disk(error)) => Err(error),
    }
}

enum End {
    ClientLeft,
    Disk(io::Error),
}

struct Client<'a>(BufReader<&'a UnixStream>);

impl Client<'_> {
    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), End> {
        self.0.read_exact(buffer).map_err(|_| End::ClientLeft)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], End> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), End> {
        self.0
            .get_mut()
            .write_all(bytes)
            .map_err(|_| End::ClientLeft)
    }

    fn greet(&mut self, size: u64) -> Result<(), End> {
        self.send(GREETING)?;
        let flags = u32::from_be_bytes(self.take()?);
        loop {
            // Each option has a magic number, a type, a length and data, of which only the type
            // matters.
            self.take::<8>()?;
            let option = u32::from_be_bytes(self.take()?);
            for _ in 0..u32::from_be_bytes(self.take()?) {
                self.take::<1>()?;
            }
            if option == OPTION_EXPORT_NAME {
                let is_padded = flags & CLIENT_WANTS_NO_PADDING == 0;
                let padding = vec![0; if is_padded { 124 } else { 0 }];
                return self.send(
                    &[
                        &size.to_be_bytes()[..],
                        &TRANSMISSION_FLAGS.to_be_bytes(),
                        &padding,
                    ]
                    .concat(),
                );
            }
            let refusal = [option, UNSUPPORTED, 0].map(u32::to_be_bytes);
            self.send(&[&OPTION_REPLY.to_be_bytes(), refusal.as_flattened()].concat())?;
        }
    }

    fn transmit(&mut self, disk: &dyn BlockDevice) -> Result<(), End> {
        let mut buffer = vec![0; PIECE];
        while u32::from_be_bytes(self.take()?) == REQUEST {
            // The command's flags are ignored.
            self.take::<2>()?;
            let command = u16::from_be_bytes(self.take()?);
            let cookie = self.take::<8>()?;
            let start = u64::from_be_bytes(self.take()?);
            let end = start.saturating_add(u32::from_be_bytes(self.take()?).into());
            let reply =
                |error: u32| [&REPLY.to_be_bytes()[..], &error.to_be_bytes(), &cookie].concat();
            let pieces = sparse::pieces(start..end, PIECE);
            match command {
                READ => {
                    self.send(&reply(0))?;
                    for (offset, length) in pieces {
                        let piece = buffer.split_at_mut(length).0;
                        disk.read_at(piece, offset).map_err(End::Disk)?;
                        self.send(piece)?;
                    }
                }
                WRITE => {
                    for (offset, length) in pieces {
                        let piece = buffer.split_at_mut(length).0;
                        self.fill(piece)?;
                        disk.write_at(piece, offset).map_err(End::Disk)?;
                    }
                    self.send(&reply(0))?;
                }
                TRIM | WRITE_ZEROS => {
                    disk.zero(start..end).map_err(End::Disk)?;
                    self.send(&reply(0))?;
                }
                DISCONNECT => break,
                _ => self.send(&reply(INVALID))?,
            }
        }
        Ok(())
    }
}
