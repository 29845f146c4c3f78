//! Makes calls to Packer.

use std::io::{BufReader, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use rmpv::Value;

use super::Message;
use crate::transport::Stream;

/// The calling side of a channel. Calls from several threads are made one at a time.
pub struct Client {
    stream: Stream,
    sequence: Mutex<u64>,
}

impl Client {
    pub fn new(stream: Stream) -> Self {
        let sequence = Mutex::default();
        Self { stream, sequence }
    }

    pub fn call(&self, method: &str, argument: impl Into<Value>) -> Result<Value> {
        self.exchange(method, argument.into())
            .with_context(|| format!("calling Packer's {method}"))
    }

    fn exchange(&self, method: &str, body: Value) -> Result<Value> {
        let mut sequence = self.sequence.lock().unwrap_or_else(PoisonError::into_inner);
        *sequence += 1;
        let call = Message {
            method: method.to_owned(),
            sequence: *sequence,
            error: None,
            body,
        };
        (&self.stream).write_all(&call.encode()?)?;
        // Packer sends nothing after the reply, so dropping the buffer loses no bytes.
        let reply = Message::decode(&mut BufReader::new(&self.stream))?.context("no reply")?;
        ensure!(
            reply.sequence == *sequence,
            "the reply belongs to another call"
        );
        match reply.error {
            Some(error) if !error.is_empty() => bail!(error),
            _ => Ok(reply.body),
        }
    }
}
