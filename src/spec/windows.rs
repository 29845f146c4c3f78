//! The settings of a Windows node.

use nodebake_core::platform::keywords;
use nodebake_core::values::{PortRange, checked_text};

use super::section::section;

keywords! { ServiceManager { WindowsService = "windows_service", Nssm = "nssm" } }

checked_text!(Drive, "a drive's letter, such as C", |text| {
    let rest = text.strip_prefix(|c: char| c.is_ascii_alphabetic());
    matches!(rest, Some("" | ":" | ":\\" | ":/"))
});

impl Drive {
    /// Returns the drive in the form `C:`, however it was written.
    pub fn prefix(&self) -> String {
        format!("{self:.1}:").to_uppercase()
    }
}

section! {
    WindowsSpec {
        /// What runs the kubelet and kube-proxy: Windows' own service manager, or nssm. For nssm, put `nssm.exe` among the binaries, or in the base's `\k`.
        service_manager: ServiceManager = ServiceManager::WindowsService,
        /// The letter of the drive that Windows is on once it has booted.
        system_drive: Drive = Drive("C".into()),
        /// The ports that Windows uses for outgoing connections, set at first boot. Each Service takes some of them, so the default is wider than Windows' own.
        dynamic_port_range: PortRange = PortRange(34000, 65535),
        /// At first boot, tells Microsoft Defender not to scan the files that the kubelet, kube-proxy and containerd open.
        defender_exclusions: bool = true,
    }
}
