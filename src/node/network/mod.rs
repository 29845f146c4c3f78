//! Which pod network a cluster has.

mod charts;
mod choice;

pub use charts::PluginChart;
pub use choice::{
    Network, RememberedNetwork, default_plugin, has_own_config, needs_overlay_network,
};
