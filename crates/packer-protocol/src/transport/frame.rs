//! yamux frames: `version u8, type u8, flags u16, stream u32, length u32`, big-endian.

use std::io::{self, BufRead, ErrorKind};

/// The number of bytes that each side of a new stream may send before it needs more credit. The
/// window is never enlarged, so no frame is larger.
pub const WINDOW: u32 = 256 * 1024;

pub const SYN: u16 = 1;
pub const ACK: u16 = 2;
pub const FIN: u16 = 4;
pub const RST: u16 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub stream: u32,
    pub flags: u16,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Data(Vec<u8>),
    /// A window update, which lets the other side send this many more bytes.
    Credit(u32),
    Ping(u32),
    GoAway(u32),
}

impl Frame {
    pub fn new(stream: u32, flags: u16, body: Body) -> Self {
        Self {
            stream,
            flags,
            body,
        }
    }

    /// Reads the next frame, or `None` at the end of the input.
    pub fn decode(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let [version, kind] = take(input)?;
        let flags = u16::from_be_bytes(take(input)?);
        let stream = u32::from_be_bytes(take(input)?);
        let length = u32::from_be_bytes(take(input)?);
        let body = match (version, kind) {
            (0, 0) if length > WINDOW => {
                return Err(malformed(format!(
                    "a frame of {length} bytes is over the limit of {WINDOW}"
                )));
            }
            (0, 0) => {
                let mut data = vec![0; length as usize];
                input.read_exact(&mut data)?;
                Body::Data(data)
            }
            (0, 1) => Body::Credit(length),
            (0, 2) => Body::Ping(length),
            (0, 3) => Body::GoAway(length),
            _ => {
                return Err(malformed(format!(
                    "a frame has version {version} and type {kind}, which is not yamux"
                )));
            }
        };
        Ok(Some(Self::new(stream, flags, body)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let (kind, length, data): (u8, u32, &[u8]) = match &self.body {
            Body::Data(data) => (0, data.len() as u32, data),
            Body::Credit(credit) => (1, *credit, &[]),
            Body::Ping(value) => (2, *value, &[]),
            Body::GoAway(reason) => (3, *reason, &[]),
        };
        [
            &[0, kind][..],
            &self.flags.to_be_bytes(),
            &self.stream.to_be_bytes(),
            &length.to_be_bytes(),
            data,
        ]
        .concat()
    }
}

pub fn malformed(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}

fn take<const N: usize>(input: &mut impl BufRead) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}
