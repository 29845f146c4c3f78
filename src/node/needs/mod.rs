//! What a Linux node needs of its operating system. `bake` and `verify` both go by this table.

mod duties;
mod lacks;
mod of_node;
mod removal;
mod table;

pub use duties::{Duties, SiteSettings};
pub use removal::{Loss, loss_without};
pub use table::{CONTAINERD_PACKAGES, NEEDS, Need, PLUGINS_PACKAGE, Thing};
pub(super) use table::{FIRMWARE, amd64_drivers, drivers, program};
