//! The paths in a base that both its facts and the steps name.

/// Where nodebake writes its sysctls. It sorts last, and is not part of the base's own settings.
pub const SYSCTL_FILE: &str = "/etc/sysctl.d/zz-nodebake.conf";

pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const CONTAINERD_DROP_INS: &str = "/etc/containerd/conf.d";
pub const WINDOWS_CONTAINERD_CONFIG: &str = "/Program Files/containerd/config.toml";
/// Where a bake keeps the file that it replaced, for `verify` and later bakes.
pub const WINDOWS_CONTAINERD_CONFIG_OF_BASE: &str = "/Program Files/containerd/config.toml.base";
pub const INTERFACES: &str = "/etc/network/interfaces";
pub const RESOLVER: &str = "/etc/resolv.conf";
pub const NETWORK_SCRIPTS: &str = "/etc/sysconfig/network-scripts";
/// The path of chrony's configuration in the Debian family, and its path in the other families.
pub const CHRONY_CONFIGS: [&str; 2] = ["/etc/chrony/chrony.conf", "/etc/chrony.conf"];
pub const JOURNALS: &str = "/var/log/journal";
