//! An entry as `plan` shows it. A description never holds a file's content.

use std::fmt;

use serde::Serialize;

use super::{Access, Action, Content, Edit, Entry, ImagePath};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description<'a> {
    pub step: &'static str,
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<&'a ImagePath>,
    #[serde(flatten)]
    pub access: Option<Permissions<'a>>,
    /// A link's target, a file's source, or what an edit or a removal does.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    pub secret: bool,
    /// It changes a base, so an overlay leaves it out.
    pub bake_only: bool,
    /// It is done at first boot.
    pub deferred: bool,
}

#[derive(Serialize)]
pub struct Permissions<'a> {
    mode: String,
    uid: u32,
    gid: u32,
    readers: &'a [String],
}

impl<'a> Permissions<'a> {
    fn of(access: &'a Access) -> Option<Self> {
        Some(Self {
            mode: format!("{:04o}", access.mode),
            uid: access.uid,
            gid: access.gid,
            readers: &access.readers,
        })
    }
}

impl<'a> Description<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        let action = &entry.action;
        let plain = Self {
            step: entry.step,
            path: action.path(),
            secret: action.is_secret(),
            bake_only: !action.fits_overlay(),
            ..Self::default()
        };
        let (kind, access, detail) = match action {
            Action::Directory { access, .. } => {
                ("directory", Permissions::of(access), String::new())
            }
            Action::File {
                access,
                content: Content::Bytes(_),
                ..
            } => ("file", Permissions::of(access), String::new()),
            Action::File {
                access,
                content: Content::Host(file),
                ..
            } => (
                "file",
                Permissions::of(access),
                format!("from {}", file.path.display()),
            ),
            Action::Link { target, .. } => ("link", None, format!("-> {target}")),
            Action::Remove { names, .. } => ("remove", None, names.join(" ")),
            Action::Clear { .. } => ("clear", None, String::new()),
            Action::Account(account) => (
                "account",
                None,
                format!("{} {}:{}", account.name, account.uid, account.gid),
            ),
            Action::RemoveAccount(name) => ("remove-account", None, name.clone()),
            Action::Packages(files) => (
                "packages",
                None,
                files
                    .iter()
                    .map(|file| file.path.to_string_lossy())
                    .collect::<Vec<_>>()
                    .join(" "),
            ),
            Action::Run { name, .. } => ("run", None, name.clone()),
            Action::Edit {
                edit: Edit::DisableSwap,
                ..
            } => ("edit", None, "comment out swap".into()),
            Action::Edit {
                edit: Edit::Truncate,
                ..
            } => ("edit", None, "empty it".into()),
            Action::Edit {
                edit: Edit::Block(lines),
                ..
            } => ("edit", None, format!("add {}", lines.join("; "))),
            Action::Windows(action) => return action.describe(plain),
        };
        Self {
            kind,
            access,
            detail,
            ..plain
        }
    }
}

impl super::Plan {
    /// The steps that put something in the Plan, in order.
    pub fn steps(&self) -> Vec<&'static str> {
        let mut steps: Vec<_> = self.entries.iter().map(|entry| entry.step).collect();
        steps.dedup();
        steps
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9}", self.kind)?;
        if let Some(path) = self.path {
            write!(f, " {path}")?;
        }
        if let Some(Permissions {
            mode,
            uid,
            gid,
            readers,
        }) = &self.access
        {
            write!(f, " {mode} {uid}:{gid}")?;
            readers
                .iter()
                .try_for_each(|reader| write!(f, " +{reader}"))?;
        }
        if !self.detail.is_empty() {
            write!(f, " {}", self.detail)?;
        }
        let marks = [
            (self.secret, "secret"),
            (self.bake_only, "bake only"),
            (self.deferred, "deferred to first boot"),
        ];
        marks
            .iter()
            .filter(|(is_set, _)| *is_set)
            .try_for_each(|(_, mark)| write!(f, " ({mark})"))
    }
}
