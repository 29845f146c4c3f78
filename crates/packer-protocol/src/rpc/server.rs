//! Answers Packer's calls.

use std::io::{BufReader, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rmpv::Value;

use super::Message;
use crate::transport::Stream;

/// The answering side of a channel. Replies may come from any thread, in any order.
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
