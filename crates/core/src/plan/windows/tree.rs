//! Every path of a Windows Plan, parents included, and who may use each.
//!
//! Nothing inherits its rights. A directory's descriptor does not spread to what is written
//! offline, and the root of a drive lets any user change what is below it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Action, SETUP_COMPLETE};
use crate::plan::{Access, Action as PlanAction, Content, ImagePath, Plan};

pub struct Item<'a> {
    pub shape: Shape<'a>,
    /// Who may read and run the item, besides administrators and SYSTEM.
    pub readers: Readers,
    /// Whether the item gets its descriptor even where the base has the path already.
    pub enforced: bool,
}

/// Who may read an item. The variants are ordered from the fewest readers to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readers {
    Nobody,
    Containers,
    Users,
}

impl Readers {
    fn of(access: &Access, is_directory: bool) -> Self {
        match access.mode {
            mode if mode & 0o004 != 0 => Self::Users,
            0o750 if is_directory => Self::Containers,
            _ => Self::Nobody,
        }
    }

    /// Each security identifier as SDDL writes it, and as its numbers below `S-1-5`.
    pub fn identifiers(self) -> &'static [(&'static str, &'static [u32])] {
        match self {
            Self::Nobody => &[],
            // Every process in a container is in the first group. LocalService and NetworkService are the accounts of
            // HostProcess pods.
            Self::Containers => &[("S-1-5-93-0", &[93, 0]), ("LS", &[19]), ("NS", &[20])],
            Self::Users => &[("BU", &[32, 545])],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape<'a> {
    Directory,
    File(&'a Content),
    Link(&'a str),
    /// A batch file that holds this line first, and then the Plan's content or else the base's.
    Batch(&'a str, Option<&'a Content>),
}

impl Item<'_> {
    pub fn is_directory(&self) -> bool {
        matches!(self.shape, Shape::Directory | Shape::Link(_))
    }

    /// The item's security descriptor: owned by Administrators, with full control for them and for
    /// SYSTEM.
    pub fn sddl(&self) -> String {
        // OICI makes a directory's entries inherit. FA is full access, and 0x1200a9 is read and execute.
        let flags = if self.is_directory() { "OICI" } else { "" };
        let readers = self.readers.identifiers().iter();
        let users: String = readers
            .map(|(who, _)| format!("(A;{flags};0x1200a9;;;{who})"))
            .collect();
        format!("O:BAG:SYD:PAI(A;{flags};FA;;;SY)(A;{flags};FA;;;BA){users}")
    }
}

/// Every path of `plan`. Each path comes after its parent.
pub fn tree(plan: &Plan) -> Result<BTreeMap<ImagePath, Item<'_>>> {
    let item = |shape, access: Option<&Access>| Item {
        shape,
        readers: access.map_or(Readers::Users, |access| {
            Readers::of(access, shape == Shape::Directory)
        }),
        enforced: matches!(shape, Shape::File(_) | Shape::Link(_)),
    };
    let mut tree = BTreeMap::new();
    for action in plan.actions() {
        let (path, shape, access) = match action {
            PlanAction::Directory { path, access } => (path, Shape::Directory, Some(access)),
            PlanAction::File {
                path,
                access,
                content,
                ..
            } => (path, Shape::File(content), Some(access)),
            PlanAction::Windows(Action::DirectoryLink { path, target }) => {
                (path, Shape::Link(target), None)
            }
            _ => continue,
        };
        tree.insert(path.clone(), item(shape, access));
    }
    for action in plan.windows_actions() {
        if let Action::AfterSetup { line } = action {
            let batch = tree.entry(ImagePath::new(SETUP_COMPLETE)?);
            let batch = batch.or_insert(item(Shape::Directory, None));
            batch.shape = match batch.shape {
                Shape::File(content) => Shape::Batch(line, Some(content)),
                _ => Shape::Batch(line, None),
            };
        }
    }
    let parents: Vec<_> = tree.keys().flat_map(ImagePath::ancestors).collect();
    for parent in parents {
        tree.entry(parent).or_insert(item(Shape::Directory, None));
    }
    let protected = plan.windows_actions().flat_map(|action| match action {
        Action::Protect { directories } => directories.as_slice(),
        _ => &[],
    });
    for path in protected {
        if let Some(item) = tree.get_mut(path) {
            item.enforced = true;
        }
    }
    // Windows lets anyone traverse a directory that they may not read, so the files in it must deny access too.
    let mut closed = BTreeMap::new();
    for (path, item) in &mut tree {
        let above = path
            .parent()
            .and_then(|parent| closed.get(&parent).copied());
        item.readers = item.readers.min(above.unwrap_or(Readers::Users));
        closed.insert(path.clone(), item.readers);
    }
    Ok(tree)
}
