//! Go's `net/rpc`, in MessagePack, over one channel.

mod message;
#[cfg(test)]
mod tests;

use std::io::{BufReader, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
pub use rmpv::Value;

use super::transport::Stream;
pub use message::Message;

/// The side that answers. Replies may come from any thread, in any order.
pub struct Server {
    stream: Stream,
    replying: Mutex<()>,
}

impl Server {
    pub fn new(stream: Stream) -> Self {
        let replying = Mutex::default();
        Self { stream, replying }
    }

    /// Each call, until Packer closes the channel.
    pub fn calls(&self) -> impl Iterator<Item = Result<Message>> {
        let mut input = BufReader::new(&self.stream);
        std::iter::from_fn(move || Message::decode(&mut input).transpose())
    }

    pub fn reply(&self, call: &Message, result: Result<Value>) -> Result<()> {
        let (error, body) = match result {
            Ok(body) => (String::new(), body),
            Err(error) => (format!("{error:#}"), Value::Nil),
        };
        let reply = Message {
            method: call.method.clone(),
            sequence: call.sequence,
            error: Some(error),
            body,
        };
        let _turn = self.replying.lock().unwrap_or_else(PoisonError::into_inner);
        Ok((&self.stream).write_all(&reply.encode()?)?)
    }
}

/// The side that calls. Threads take turns.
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
        // Nothing follows the one reply, so the buffer may go with it.
        let reply = Message::decode(&mut BufReader::new(&self.stream))?.context("no reply")?;
        ensure!(reply.sequence == *sequence, "the reply is to another call");
        match reply.error {
            Some(error) if !error.is_empty() => bail!(error),
            _ => Ok(reply.body),
        }
    }
}

/// A Go struct.
pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let fields = fields.into_iter();
    Value::Map(fields.map(|(name, value)| (name.into(), value)).collect())
}

pub fn field<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    let mut fields = record.as_map()?.iter();
    let (_, value) = fields.find(|(key, _)| key.as_str() == Some(name))?;
    Some(value)
}
