//! An overlay as a directory.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use nodebake_core::plan::Plan;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, Directory};

use super::contents;

pub fn pack(mut overlay: Plan, root: &Path, report: &dyn Reporter) -> Result<()> {
    contents::drop_named_readers(&mut overlay, report);
    fs::create_dir(root)?;
    // Inherited from the host, a default ACL would be copied on to the node. There is rarely one.
    for attribute in ["system.posix_acl_default", rootfs::Acl::ATTRIBUTE] {
        let _ = rustix::fs::removexattr(root, attribute);
    }
    // Copying the overlay gives this mode to the node's `/`. Each secret has its own mode.
    fs::set_permissions(root, Permissions::from_mode(0o755))?;
    let actions: Vec<_> = overlay.actions().collect();
    rootfs::apply(&mut Directory::new(root), &overlay, &actions, report)?;
    Ok(())
}
