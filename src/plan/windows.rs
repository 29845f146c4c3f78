//! What only a Windows image can hold.

use super::{Description, ImagePath};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// An NTFS directory link.
    DirectoryLink { path: ImagePath, target: ImagePath },
}

impl Action {
    /// Completes `plain`, which has the step and the path.
    pub fn describe<'a>(&self, plain: Description<'a>) -> Description<'a> {
        match self {
            Self::DirectoryLink { target, .. } => Description {
                kind: "link",
                detail: format!("-> {target}"),
                ..plain
            },
        }
    }

    /// The path that the action writes.
    pub fn path(&self) -> Option<&ImagePath> {
        match self {
            Self::DirectoryLink { path, .. } => Some(path),
        }
    }
}
