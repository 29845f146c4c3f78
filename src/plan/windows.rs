//! What only a Windows image can hold.

use super::ImagePath;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// An NTFS directory link.
    DirectoryLink { path: ImagePath, target: ImagePath },
}

impl Action {
    /// The path that the action writes.
    pub fn path(&self) -> Option<&ImagePath> {
        match self {
            Self::DirectoryLink { path, .. } => Some(path),
        }
    }
}
