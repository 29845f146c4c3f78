//! The block's schema, as Packer's HCL decoder wants it.

mod gob;
mod protobuf;

/// Packer 1.12 and later ask for protobuf, unless some installed plugin cannot speak it.
#[derive(Clone, Copy)]
pub enum Encoding {
    Gob,
    Protobuf,
}

pub struct Attribute {
    pub name: String,
    pub kind: Kind,
    pub is_required: bool,
}

/// Lists and maps hold strings. Packer turns numbers into strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    String,
    List,
    Map,
}

impl Encoding {
    pub fn encode(self, attributes: &[Attribute]) -> Vec<u8> {
        match self {
            Self::Gob => gob::object_spec(attributes),
            Self::Protobuf => protobuf::object_spec(attributes),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::String => "string",
            Self::List => "list(string)",
            Self::Map => "map(string)",
        })
    }
}
