//! The block's schema, as Packer's HCL decoder wants it.

mod attribute;
mod gob;
mod protobuf;

pub use attribute::{Attribute, Kind};

/// Packer 1.12 and later ask for protobuf, unless some installed plugin cannot speak it.
#[derive(Clone, Copy)]
pub enum Encoding {
    Gob,
    Protobuf,
}

impl Encoding {
    pub fn encode(self, attributes: &[Attribute]) -> Vec<u8> {
        match self {
            Self::Gob => gob::object_spec(attributes),
            Self::Protobuf => protobuf::object_spec(attributes),
        }
    }
}
