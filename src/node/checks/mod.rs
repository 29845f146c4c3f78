//! What must hold between the spec's values, beyond each one's own type.

mod details;
mod networks;
mod nodes;
mod requirement;
mod site;

pub use details::details;
pub use networks::networks;
pub use nodes::nodes;
