//! YAML and JSON as a tree that remembers where each value came from, so that layers can be
//! merged and a mistake still be reported at its own file and line.

mod de;
mod keys;
mod limits;
pub mod manifest;
mod origin;
mod setting;
mod toml;
mod tree;
mod versioned;
mod yaml;

pub use self::toml::to_toml;
pub use de::{OneOrMore, Overrides};
/// Merges as RFC 7396 does: maps merge, null deletes, the rest replaces.
pub use json_patch::merge as merge_patch;
pub use keys::{display_keys, starts_as};
pub use origin::Origin;
pub use setting::{apply_setting, keys_of};
pub use tree::{Kind, REFERENCES, Tree};
pub use versioned::versioned_json;
pub use yaml::{parse, read, to_yaml};
