//! Collects the entries that steps make. Unless a step says otherwise, root owns them.

use anyhow::Result;

use crate::plan::{
    Access, Action, Content, Edit, Entry, FileKind, ImagePath, Outline, Reference, Unresolved,
    windows,
};

pub struct Builder<'a> {
    pub outline: &'a mut Outline,
    pub(super) step: &'static str,
}

impl Builder<'_> {
    pub fn add(&mut self, action: Action) {
        if let Action::Windows(windows::Action::Service(service)) = &action {
            self.outline.services.insert(service.name.into(), None);
        }
        self.outline.plan.entries.push(Entry {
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
        let content = Content::Bytes(bytes.into());
        self.file_with(path, Access::root(mode), FileKind::Configuration, content)
    }

    /// Kubernetes' own configuration, which only root may read.
    pub fn yaml(&mut self, path: impl AsRef<str>, value: &serde_json::Value) -> Result<()> {
        self.settings(path, 0o600, value, crate::document::to_yaml(value)?)
    }

    /// The `text` of these `settings`, as a secret if the user has put one among them.
    pub fn settings(
        &mut self,
        path: impl AsRef<str>,
        mode: u32,
        settings: &serde_json::Value,
        text: String,
    ) -> Result<()> {
        match crate::secrets::is_in(settings) {
            true => self.secret(path, text),
            false => self.file(path, mode, text),
        }
    }

    /// A file that only root can read, and that no plan, diff or log shows.
    pub fn secret(&mut self, path: impl AsRef<str>, bytes: impl Into<Vec<u8>>) -> Result<()> {
        let content = Content::Bytes(bytes.into());
        self.file_with(path, Access::root(0o600), FileKind::Secret, content)
    }

    pub fn file_with(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        content: Content,
    ) -> Result<()> {
        self.add_at(path, |path| Action::File {
            path,
            access,
            content,
            kind,
        })
    }

    /// A file that is made from credentials. It has no `text` if the state lacks one of them.
    pub fn credential(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        text: Option<impl Into<Vec<u8>>>,
    ) -> Result<()> {
        match text {
            Some(text) => self.file_with(path, access, kind, Content::Bytes(text.into())),
            None => self.refer(path, access, kind, Reference::Credential),
        }
    }

    /// The program with this file name, from the artifacts.
    pub fn program(&mut self, path: impl AsRef<str>, name: &str) -> Result<()> {
        self.programs(path, Reference::Program(name.into()))
    }

    pub fn programs(&mut self, path: impl AsRef<str>, reference: Reference) -> Result<()> {
        self.refer(path, Access::root(0o755), FileKind::Program, reference)
    }

    pub fn refer(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        reference: Reference,
    ) -> Result<()> {
        let (step, path) = (self.step, ImagePath::new(path)?);
        self.outline.unresolved.push(Unresolved {
            step,
            path,
            access,
            kind,
            reference,
        });
        Ok(())
    }

    /// A script that lists other files. It has no `text` while one of their names is not known.
    pub fn listing(&mut self, path: impl AsRef<str>, text: Option<String>) -> Result<()> {
        match text {
            Some(text) => self.file(path, 0o755, text),
            None => self.refer(
                path,
                Access::root(0o755),
                FileKind::Configuration,
                Reference::Listing,
            ),
        }
    }

    /// Writes the file that defines a service which starts at boot.
    pub fn service(&mut self, name: &str, path: &str, mode: u32, text: String) -> Result<()> {
        self.outline
            .services
            .insert(name.into(), Some(ImagePath::new(path)?));
        self.file(path, mode, text)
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

    /// The files so far whose bytes the Plan holds.
    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8], FileKind)> {
        self.outline
            .plan
            .actions()
            .filter_map(|action| match action {
                Action::File {
                    path,
                    content: Content::Bytes(bytes),
                    kind,
                    ..
                } => Some((path.as_str(), &bytes[..], *kind)),
                _ => None,
            })
    }
}
