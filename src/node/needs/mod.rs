//! What a Linux node needs of its operating system. `bake` and `verify` both go by this table.

mod duties;
mod lacks;
mod of_node;
mod table;

pub use duties::{Duties, SiteSettings};
pub use table::{CONTAINERD_PACKAGES, NEEDS, Need, PLUGINS_PACKAGE, Thing};
pub(super) use table::{drivers, program};
