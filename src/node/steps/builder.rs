//! Collects the entries that steps make. Unless a step says otherwise, root owns them.

use anyhow::Result;
use nodebake_core::document::to_yaml;
use nodebake_core::plan::{
    Access, Action, Content, Edit, Entry, FileKind, ImagePath, Lines, OnChange, Outline,
    PartialContent, Reference, Setting, Syntax, UnknownPart, Unresolved, windows,
};
use nodebake_core::secrets::Secrecy;
use serde_json::Value;

/// A step gets a builder that can only remove things. To write anything, the step must first call [`Self::on_change`].
pub struct Builder<'a, Choice = ()> {
    pub outline: &'a mut Outline,
    pub(super) step: &'static str,
    on_change: Choice,
}

/// Makes entries that all have one [`OnChange`].
pub type Entries<'a> = Builder<'a, OnChange>;

/// A file of settings that a user may have put a secret in.
pub struct SettingsFile {
    pub text: String,
    /// The file's mode if it holds no secret.
    pub mode: u32,
    pub secrecy: Secrecy,
    pub syntax: Option<Syntax>,
}

/// A file whose bytes the Plan holds.
pub struct PlannedFile<'a> {
    pub path: &'a str,
    pub bytes: &'a [u8],
    pub kind: FileKind,
}

impl<'a> Builder<'a> {
    pub(super) fn new(outline: &'a mut Outline, step: &'static str) -> Self {
        Self {
            outline,
            step,
            on_change: (),
        }
    }
}

impl<Choice> Builder<'_, Choice> {
    /// Says what must happen on a running node when the entries that follow change, come or go.
    pub fn on_change(&mut self, on_change: impl Into<OnChange>) -> Entries<'_> {
        Builder {
            outline: self.outline,
            step: self.step,
            on_change: on_change.into(),
        }
    }

    /// Says what must happen when anything at or below `path` changes, whichever step writes it.
    pub fn on_change_below(&mut self, path: &str, on_change: impl Into<OnChange>) {
        self.outline.plan.readers.add(path, &on_change.into());
    }

    /// Adds an action that removes something from the base. An update does not repeat the removal, because
    /// whatever a running node has at that path is the node's own state.
    pub fn clean(&mut self, action: Action) {
        self.on_change(OnChange::NOTHING).add(action);
    }

    pub fn clean_file(&mut self, path: &str, edit: Edit) -> Result<()> {
        self.on_change(OnChange::NOTHING).edit(path, edit)
    }

    pub fn remove(
        &mut self,
        dir: impl AsRef<str>,
        globs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        self.clean(Action::Remove {
            dir: ImagePath::new(dir)?,
            names: globs.into_iter().map(Into::into).collect(),
        });
        Ok(())
    }

    /// The files that the steps have added so far, except those that are read from the host.
    pub fn files(&self) -> impl Iterator<Item = PlannedFile<'_>> {
        let actions = self.outline.plan.actions();
        actions.filter_map(|action| match action {
            Action::File {
                path,
                content: Content::Bytes(bytes),
                kind,
                ..
            } => Some(PlannedFile {
                path: path.as_str(),
                bytes,
                kind: *kind,
            }),
            _ => None,
        })
    }
}

impl Entries<'_> {
    pub fn add(&mut self, action: Action) {
        if let Action::Windows(windows::Action::Service(service)) = &action {
            self.outline.services.insert(service.name.into(), None);
        }
        self.outline.plan.entries.push(Entry {
            step: self.step,
            action,
            on_change: self.on_change.clone(),
        });
    }

    /// Records a setting of the node that cannot be read from any one file.
    pub fn setting(&mut self, name: &str, lines: impl Into<Option<Lines>>) -> &mut Setting {
        let on_change = self.on_change.clone();
        self.outline.set(self.step, name, on_change, lines.into())
    }

    pub fn directory(&mut self, path: impl AsRef<str>, mode: u32) -> Result<()> {
        self.add(Action::Directory {
            path: ImagePath::new(path)?,
            access: Access::root(mode),
        });
        Ok(())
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

    /// Writes a Kubernetes configuration file, which only root may read.
    pub fn yaml(&mut self, path: impl AsRef<str>, value: &Value, secrecy: Secrecy) -> Result<()> {
        let file = SettingsFile {
            text: to_yaml(value)?,
            mode: 0o600,
            secrecy,
            syntax: Some(Syntax::Yaml),
        };
        self.settings_file(path, file)
    }

    /// Writes a text file, which has this `mode` unless a secret went into it.
    pub fn text(
        &mut self,
        path: impl AsRef<str>,
        mode: u32,
        text: String,
        secrecy: Secrecy,
    ) -> Result<()> {
        let file = SettingsFile {
            text,
            mode,
            secrecy,
            syntax: None,
        };
        self.settings_file(path, file)
    }

    pub fn settings_file(&mut self, path: impl AsRef<str>, file: SettingsFile) -> Result<()> {
        if let Some(syntax) = file.syntax {
            self.outline.syntaxes.insert(ImagePath::new(&path)?, syntax);
        }
        let mode = if file.secrecy.is_secret() {
            0o600
        } else {
            file.mode
        };
        self.made_from(path, Access::root(mode), file.text.into(), file.secrecy)
    }

    /// Writes a file that is as secret as its sources. The file stays unresolved if a source was withheld.
    pub fn made_from(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        bytes: Vec<u8>,
        secrecy: Secrecy,
    ) -> Result<()> {
        let kind = match secrecy {
            Secrecy::Public => FileKind::Configuration,
            Secrecy::Known => FileKind::Secret,
            Secrecy::Withheld(sources) => {
                let draft = PartialContent {
                    bytes,
                    unknown: UnknownPart::Anywhere,
                };
                let reference = Reference::Secret(sources);
                return self.draft(path, access, FileKind::Secret, reference, Some(draft));
            }
        };
        self.file_with(path, access, kind, Content::Bytes(bytes))
    }

    pub fn file_with(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        content: Content,
    ) -> Result<()> {
        self.add(Action::File {
            path: ImagePath::new(path)?,
            access,
            content,
            kind,
        });
        Ok(())
    }

    /// Writes a file that is made from credentials. `text` is `None` if the state lacks one of them.
    pub fn credential(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        text: Option<impl Into<Vec<u8>>>,
    ) -> Result<()> {
        self.outline.credentials.insert(ImagePath::new(&path)?);
        match text {
            Some(text) => self.file_with(path, access, kind, Content::Bytes(text.into())),
            None => self.refer(path, access, kind, Reference::Credential),
        }
    }

    /// Adds the program with this file name from the artifacts.
    pub fn program(&mut self, path: impl AsRef<str>, name: &str) -> Result<()> {
        self.programs(path, Reference::Program(name.into()))
    }

    pub fn programs(&mut self, path: impl AsRef<str>, reference: Reference) -> Result<()> {
        self.refer(path, Access::root(0o755), FileKind::Program, reference)
    }

    /// Adds a file whose content is not known yet. `reference` says where the content will come from.
    pub fn refer(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        reference: Reference,
    ) -> Result<()> {
        self.draft(path, access, kind, reference, None)
    }

    /// Works like [`Self::refer`], and keeps a `draft` of the part of the file that is already known.
    pub fn draft(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        kind: FileKind,
        reference: Reference,
        draft: Option<PartialContent>,
    ) -> Result<()> {
        let follows_setting = matches!(
            reference,
            Reference::Addon(_)
                | Reference::Image(_)
                | Reference::LockedImage(_)
                | Reference::Listing
        );
        self.outline.unresolved.push(Unresolved {
            step: self.step,
            path: ImagePath::new(path)?,
            access,
            kind,
            reference,
            on_change: self.on_change.clone(),
            follows_setting,
            draft,
        });
        Ok(())
    }

    /// Writes a file that lists other files. It is only a draft while one of their names is unknown.
    pub fn listing(
        &mut self,
        path: impl AsRef<str>,
        access: Access,
        text: String,
        knows_names: bool,
    ) -> Result<()> {
        let kind = FileKind::Configuration;
        if knows_names {
            return self.file_with(path, access, kind, Content::Bytes(text.into()));
        }
        let draft = PartialContent {
            bytes: text.into(),
            unknown: UnknownPart::Anywhere,
        };
        self.draft(path, access, kind, Reference::Listing, Some(draft))
    }

    /// Writes the file that defines a service which starts at boot.
    pub fn service(&mut self, name: &str, path: &str, mode: u32, text: String) -> Result<()> {
        let file = Some(ImagePath::new(path)?);
        self.outline.services.insert(name.into(), file);
        self.file(path, mode, text)
    }

    pub fn link(&mut self, path: impl AsRef<str>, target: impl Into<String>) -> Result<()> {
        self.add(Action::Link {
            path: ImagePath::new(path)?,
            target: target.into(),
        });
        Ok(())
    }

    pub fn edit(&mut self, path: impl AsRef<str>, edit: Edit) -> Result<()> {
        let path = ImagePath::new(path)?;
        self.add(Action::Edit { path, edit });
        Ok(())
    }
}
