//! Opens a base, checks that it is safe to write, and applies a Plan to it.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::files::ExtFiles;
use super::grow;
use super::layout::Layout;
use super::refusal::{DirectCannot, unsupported};
use super::sys::version;
use crate::engine::{Engine, Part};
use crate::window::Window;
use nodebake_core::error::bad_input;
use nodebake_core::facts::{self, Facts, selinux};
use nodebake_core::plan::{Action, Content, Plan};
use nodebake_core::publish;
use nodebake_core::report::{Cancellation, Reporter};
use nodebake_core::rootfs::{self, ReadFs, fstab};

struct Direct {
    disk: Window,
    layout: Layout,
    cancellation: Cancellation,
    /// Whether the base is known to be safe to write.
    checked: bool,
}

/// Refuses a base that this engine cannot read. [`Engine::check`] decides whether it can write one.
pub fn open(disk: Window, name: &str, report: &dyn Reporter) -> Result<Box<dyn Engine>> {
    version().context(DirectCannot("start".into()))?;
    let direct = Direct::new(disk, name, report.cancellation().clone())?;
    Ok(Box::new(direct))
}

/// Refuses actions that run the image's own programs.
fn check_actions<'a>(actions: impl Iterator<Item = &'a Action>) -> Result<()> {
    for action in actions {
        let work = match action {
            Action::RemovePackages(_) => "remove packages".to_owned(),
            Action::Packages(_) => "install packages".to_owned(),
            Action::Prepare { .. } => "fill containerd's store".to_owned(),
            Action::Run { name, .. } => format!("run the script {name}"),
            Action::File {
                path,
                content: Content::Bytes(bytes),
                ..
            } if path.as_str() == selinux::CONFIG
                && selinux::turns_on(&String::from_utf8_lossy(bytes)) =>
            {
                let cause = bad_input!("it does not label files; use --engine guestfs");
                return Err(cause.context(DirectCannot("turn SELinux on".into())));
            }
            _ => continue,
        };
        let cause = bad_input!("it does not run programs inside the image; use --engine guestfs");
        return Err(cause.context(DirectCannot(work)));
    }
    Ok(())
}

/// Returns the time to give to written files, in seconds since 1970.
fn now() -> Result<u64> {
    let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Ok(publish::source_date()?.unwrap_or(clock.as_secs()))
}

impl Direct {
    fn new(disk: Window, name: &str, cancellation: Cancellation) -> Result<Self> {
        Ok(Self {
            layout: Layout::find(&disk, name)?,
            disk,
            cancellation,
            checked: false,
        })
    }

    fn check_base(&mut self) -> Result<()> {
        if self.checked {
            return Ok(());
        }
        let name = &self.layout.name;
        for (_, volume) in self.layout.volumes() {
            if let Some(obstacle) = volume.superblock()?.obstacle() {
                return Err(volume.refusal(name, obstacle));
            }
        }
        // This is where the library refuses features that it can read but not write.
        let tree: &dyn ReadFs = &ExtFiles::to_write(&self.layout, now()?)?;
        let selinux = tree.text("/etc/selinux/config")?.unwrap_or_default();
        let mode = facts::os_release::setting(&selinux, "SELINUX");
        if mode.is_some_and(|mode| !mode.eq_ignore_ascii_case("disabled")) {
            return Err(unsupported(name, "needs SELinux labels on new files"));
        }
        self.checked = true;
        Ok(())
    }
}

impl Engine for Direct {
    fn read(&mut self, work: &mut dyn FnMut(&dyn ReadFs) -> Result<()>) -> Result<()> {
        work(&ExtFiles::to_read(&self.layout)?)
    }

    fn facts(&mut self) -> Result<Facts> {
        facts::linux::read(&ExtFiles::to_read(&self.layout)?)
    }

    fn check(&mut self, plan: &Plan) -> Result<()> {
        check_actions(plan.actions())?;
        self.check_base()
    }

    fn absent_mounts(&self) -> Vec<PathBuf> {
        let unreadable = self
            .layout
            .foreign
            .iter()
            .filter(|mount| mount.fat.is_none())
            .map(|mount| &mount.point);
        self.layout
            .covered
            .iter()
            .chain(unreadable)
            .cloned()
            .collect()
    }

    fn grow(&mut self) -> Result<()> {
        self.check_base()?;
        grow::grow(&self.disk, &self.layout, now()?, &self.cancellation)?;
        self.layout = Layout::find(&self.disk, &self.layout.name)?;
        Ok(())
    }

    fn write(&mut self, part: &Part, report: &dyn Reporter) -> Result<()> {
        check_actions(part.actions.iter().copied())?;
        self.check_base()?;
        let mut tree = ExtFiles::to_write(&self.layout, now()?)?;
        let changes = rootfs::apply(&mut tree, part.plan, part.actions, report)?;
        fstab::warn_of_hidden(&changes, &self.layout.covered, report);
        tree.close(part.trim)
    }
}
