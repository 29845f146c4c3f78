//! What kind of machine a node is. The spec states these, or `bake` reads them from the base.

/// An enum that is written as one of a few fixed words, in the spec and in messages alike.
#[macro_export]
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$meta])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}

pub use keywords;

keywords! { Os { Linux = "linux", Windows = "windows" } }

keywords! { Arch { Amd64 = "amd64", Arm64 = "arm64" } }

keywords! { OsFamily { Debian = "debian", Redhat = "redhat", Other = "other" } }

keywords! { InitSystem { Systemd = "systemd", Sysvinit = "sysvinit" } }

keywords! {
    NetworkManager {
        Networkd = "networkd",
        Nm = "network-manager",
        Ifupdown = "ifupdown",
        NetworkScripts = "network-scripts",
    }
}

keywords! {
    Provider {
        Aws = "aws",
        Azure = "azure",
        Gce = "gce",
        Vsphere = "vsphere",
        Openstack = "openstack",
        Proxmox = "proxmox",
        Kubevirt = "kubevirt",
        Nutanix = "nutanix",
        Metal = "metal",
    }
}

keywords! {
    EngineName {
        #[schemars(description = EngineName::Guestfs.description())]
        Guestfs = "guestfs",
        #[schemars(description = EngineName::Direct.description())]
        Direct = "direct",
        #[schemars(description = EngineName::Auto.description())]
        Auto = "auto",
    }
}

impl EngineName {
    /// What both the spec's schema and `--help` say of the engine.
    pub fn description(self) -> &'static str {
        match self {
            Self::Guestfs => "libguestfs, which handles every base",
            Self::Direct => {
                "libext2fs, for plain ext4 bases: much faster, as it starts no virtual machine"
            }
            Self::Auto => "The direct engine for all that it can do, and libguestfs for the rest",
        }
    }
}

impl Arch {
    /// The architecture of the machine that runs nodebake.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };
}
