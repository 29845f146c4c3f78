//! A message is two MessagePack values in a row, a header and a body, with no length before them.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail};
use rmpv::Value;
use rmpv::decode::read_value_with_max_depth;
use rmpv::encode::write_value;

use super::{field, record};

pub const MAX_BYTES: u64 = 4 << 20;
/// The deepest nesting as rmpv counts it, which is two levels for each list or map.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub method: String,
    pub sequence: u64,
    /// Only a reply has this field. An empty text means success.
    pub error: Option<String>,
    pub body: Value,
}

impl Message {
    /// Reads the next message, or `None` at the end of the input. Memory grows with the bytes that
    /// are read, not with the lengths that they claim.
    pub fn decode(input: &mut impl BufRead) -> Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut input = input.take(MAX_BYTES);
        let mut next = || match read_value_with_max_depth(&mut input, MAX_DEPTH) {
            Err(_) if input.limit() == 0 => {
                bail!("a message is over the limit of {} MiB", MAX_BYTES >> 20)
            }
            value => value.context("reading a message"),
        };
        let header = next()?;
        let text = |name| field(&header, name)?.as_str().map(str::to_owned);
        let sequence = field(&header, "Seq").and_then(Value::as_u64);
        Ok(Some(Self {
            method: text("ServiceMethod").context("a message names no method")?,
            sequence: sequence.context("a message has no sequence number")?,
            error: text("Error"),
            body: next()?,
        }))
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let always = [
            ("ServiceMethod", self.method.as_str().into()),
            ("Seq", self.sequence.into()),
        ];
        let error = self.error.as_deref().map(|error| ("Error", error.into()));
        let mut bytes = Vec::new();
        write_value(&mut bytes, &record(always.into_iter().chain(error)))?;
        write_value(&mut bytes, &self.body)?;
        Ok(bytes)
    }
}
