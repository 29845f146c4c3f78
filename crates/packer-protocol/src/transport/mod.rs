//! Numbered channels to Packer: yamux streams over one Unix socket.

mod frame;
mod listener;
mod session;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};

#[cfg(fuzzing)]
pub use frame::Frame;
pub use listener::Listener;
use session::Session;
pub use session::Stream;

/// Opens and accepts numbered channels. The side that dials opens a stream and writes the channel
/// number, and the other side echoes it.
pub struct Broker {
    session: Session,
    last_channel: AtomicU32,
}

impl Broker {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self {
            session: Session::serve(socket)?,
            last_channel: AtomicU32::new(0),
        })
    }

    /// A number to give Packer, and then to [`accept`](Self::accept).
    pub fn new_channel(&self) -> u32 {
        self.last_channel.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn accept(&self, channel: u32) -> Result<Stream> {
        let accept = || {
            let stream = self.session.accept()?;
            expect_number(&stream, channel)?;
            (&stream).write_all(&channel.to_le_bytes())?;
            anyhow::Ok(stream)
        };
        accept().with_context(|| format!("waiting for Packer on channel {channel}"))
    }

    pub fn dial(&self, channel: u32) -> Result<Stream> {
        let dial = || {
            let stream = self.session.open()?;
            (&stream).write_all(&channel.to_le_bytes())?;
            expect_number(&stream, channel)?;
            anyhow::Ok(stream)
        };
        dial().with_context(|| format!("calling Packer on channel {channel}"))
    }

    /// Ends every stream, so that no thread goes on waiting for Packer.
    pub fn hang_up(&self) {
        self.session.hang_up();
    }
}

fn expect_number(mut stream: &Stream, channel: u32) -> Result<()> {
    let mut number = [0; 4];
    stream.read_exact(&mut number)?;
    let number = u32::from_le_bytes(number);
    ensure!(
        number == channel,
        "Packer sent the unexpected channel number {number}"
    );
    Ok(())
}
