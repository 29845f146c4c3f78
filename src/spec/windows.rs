//! The settings of a Windows node.

use super::section::section;
use crate::platform::keywords;

keywords! { ServiceManager { WindowsService = "windows_service", Nssm = "nssm" } }

section! {
    WindowsSpec {
        /// What runs the kubelet: Windows' own service manager, or nssm.
        service_manager: ServiceManager = ServiceManager::WindowsService,
    }
}
