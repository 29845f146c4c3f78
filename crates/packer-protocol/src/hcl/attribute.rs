//! The attributes of a block, and their types.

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
