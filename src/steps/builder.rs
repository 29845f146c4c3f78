//! Collects the entries that steps make. Unless a step says otherwise, root owns them.

use anyhow::Result;

use crate::plan::{Access, Action, Content, Edit, Entry, HostFile, ImagePath, Plan};
use crate::platform::Os;

pub struct Builder {
    pub plan: Plan,
    pub(super) step: &'static str,
}

impl Builder {
    pub(super) fn new(os: Os) -> Self {
        Self {
            plan: Plan::new(os),
            step: "",
        }
    }

    pub fn add(&mut self, action: Action) {
        self.plan.entries.push(Entry {
            step: self.step,
            action,
        });
    }

    fn add_at(
        &mut self,
        path: impl AsRef<str>,
        action: impl FnOnce(ImagePath) -> Action,
    ) -> Result<()> {
        self.add(action(ImagePath::new(path)?));
        Ok(())
    }

    pub fn directory(&mut self, path: impl AsRef<str>, mode: u32) -> Result<()> {
        self.add_at(path, |path| Action::Directory {
            path,
            access: Access::root(mode),
        })
    }

    pub fn file(
        &mut self,
        path: impl AsRef<str>,
        mode: u32,
        bytes: impl Into<Vec<u8>>,
    ) -> Result<()> {
        self.file_with(
            path,
            Access::root(mode),
            Content::Bytes(bytes.into()),
            false,
        )
    }

    /// A file that only root can read, and that no plan, diff or log shows.
    pub fn secret(&mut self, path: impl AsRef<str>, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.file_with(
            path,
            Access::root(0o600),
            Content::Bytes(bytes.into()),
            true,
        )
    }

    pub fn copy(&mut self, path: impl AsRef<str>, mode: u32, file: HostFile) -> Result<()> {
        self.file_with(path, Access::root(mode), Content::Host(file), false)
    }

    pub fn file_with(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        content: Content,
        secret: bool,
    ) -> Result<()> {
        self.add_at(path, |path| Action::File {
            path,
            access,
            content,
            secret,
        })
    }

    pub fn link(&mut self, path: impl AsRef<str>, target: impl Into<String>) -> Result<()> {
        self.add_at(path, |path| Action::Link {
            path,
            target: target.into(),
        })
    }

    pub fn remove(
        &mut self,
        dir: impl AsRef<str>,
        globs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        self.add_at(dir, |dir| Action::Remove {
            dir,
            names: globs.into_iter().map(Into::into).collect(),
        })
    }

    pub fn edit(&mut self, path: impl AsRef<str>, edit: Edit) -> Result<()> {
        self.add_at(path, |path| Action::Edit { path, edit })
    }

    /// The files so far whose bytes the Plan holds, less the secret ones.
    pub fn open_files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.plan.actions().filter_map(|action| match action {
            Action::File {
                path,
                content: Content::Bytes(bytes),
                secret: false,
                ..
            } => Some((path.as_str(), &bytes[..])),
            _ => None,
        })
    }
}
