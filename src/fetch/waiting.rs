//! Waits for the network on another thread, so that Ctrl-C need not wait for a server.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nodebake_core::report::Cancellation;

use super::cache::CHUNK;

/// The items that a background thread produces. Once this is dropped, the thread ends at its next
/// send.
pub struct Awaited<T>(Receiver<T>);

impl<T: Send + 'static> Awaited<T> {
    fn start(mut items: impl Iterator<Item = T> + Send + 'static) -> Result<Self> {
        let (sender, receiver) = sync_channel(4);
        thread::Builder::new().spawn(move || items.try_for_each(|item| sender.send(item).ok()))?;
        Ok(Self(receiver))
    }

    /// Waits for the next item, and returns `None` at the end.
    pub fn next(&self, cancellation: &Cancellation) -> Result<Option<T>> {
        loop {
            cancellation.check()?;
            match self.0.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return Ok(received.ok()),
            }
        }
    }
}

pub fn result_of<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    cancellation: &Cancellation,
) -> Result<T> {
    let result = Awaited::start(std::iter::once_with(work))?.next(cancellation)?;
    result.context("a request ended with no result")
}

pub fn chunks_of(mut reader: impl Read + Send + 'static) -> Result<Awaited<io::Result<Vec<u8>>>> {
    let mut buffer = vec![0; CHUNK];
    Awaited::start(std::iter::from_fn(move || match reader.read(&mut buffer) {
        Ok(0) => None,
        read => Some(read.map(|count| buffer.get(..count).unwrap_or_default().to_vec())),
    }))
}
