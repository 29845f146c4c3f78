//! Trees and Plans for tests, written as text.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;

use super::{Directory, Kind, ReadFs, Visited, Walk};
use crate::plan::OnChange;
use crate::plan::{Access, Account, Action, Content, Entry, FileKind, HostFile, ImagePath, Plan};
use crate::platform::Os;

/// A tree from entries such as `etc/`, `root/ 700`, `lib -> usr/lib`, `motd = hello` and
/// `key 600 = secret`. Parents are made as needed.
pub fn tree(entries: &[&str]) -> (TempDir, Directory) {
    let dir = TempDir::new().unwrap();
    for entry in entries {
        let (head, content) = entry.split_once(" = ").unwrap_or((entry, ""));
        let (name, rest) = head.split_once(' ').unwrap_or((head, ""));
        let path = dir.path().join(name);
        for parent in path.ancestors().skip(1).collect::<Vec<_>>().iter().rev() {
            if fs::create_dir(parent).is_ok() {
                set_mode(parent, 0o755);
            }
        }
        let mode = |usual| u32::from_str_radix(rest, 8).unwrap_or(usual);
        if let Some(target) = rest.strip_prefix("-> ") {
            symlink(target, path).unwrap();
        } else if name.ends_with('/') {
            fs::create_dir(&path).unwrap();
            set_mode(&path, mode(0o755));
        } else {
            fs::write(&path, content).unwrap();
            set_mode(&path, mode(0o644));
        }
    }
    let directory = Directory::new(dir.path());
    (dir, directory)
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// Lists a tree in the syntax of [`tree`], sorted. Directories that have entries and the usual mode are left out.
pub fn listing(fs: &dyn ReadFs) -> Vec<String> {
    let mut lines = Vec::new();
    for visited in Walk::below(fs, "/").unwrap() {
        let Visited { real: path, stat } = visited.unwrap();
        let name = path.strip_prefix("/").unwrap().display();
        let mode = |usual| {
            if stat.mode == usual {
                String::new()
            } else {
                format!(" {:o}", stat.mode)
            }
        };
        match stat.kind {
            Kind::Link => lines.push(format!(
                "{name} -> {}",
                fs.read_link(&path).unwrap().display()
            )),
            Kind::Directory => {
                if fs.list(&path).unwrap().is_empty() || stat.mode != 0o755 {
                    lines.push(format!("{name}/{}", mode(0o755)));
                }
            }
            _ => lines.push(format!(
                "{name}{} = {}",
                mode(0o644),
                fs.text(&path).unwrap().unwrap()
            )),
        }
    }
    lines.sort();
    lines
}

pub fn plan(actions: impl IntoIterator<Item = Action>) -> Plan {
    let entries = actions.into_iter().map(|action| Entry {
        on_change: OnChange::NOTHING,
        step: "test",
        action,
    });
    Plan {
        entries: entries.collect(),
        ..Plan::new(Os::Linux)
    }
}

pub fn path(path: &str) -> ImagePath {
    ImagePath::new(path).unwrap()
}

pub fn file(at: &str, text: &str) -> Action {
    file_with(at, text, Access::root(0o644))
}

/// A file that is a secret if others may not read it.
pub fn file_with(at: &str, text: &str, access: Access) -> Action {
    Action::File {
        path: path(at),
        kind: match access.mode & 0o004 {
            0 => FileKind::Secret,
            _ => FileKind::Configuration,
        },
        access,
        content: Content::Bytes(text.into()),
    }
}

/// A host file of this size, whether or not anything is at `path`.
pub fn host_file(path: impl AsRef<std::path::Path>, size: u64) -> HostFile {
    let path = path.as_ref();
    let mut file = HostFile::new(
        path,
        &path.metadata().or_else(|_| std::fs::metadata("/")).unwrap(),
    );
    file.size = size;
    file
}

pub fn directory(at: &str, mode: u32) -> Action {
    Action::Directory {
        path: path(at),
        access: Access::root(mode),
    }
}

pub fn link(at: &str, target: &str) -> Action {
    Action::Link {
        path: path(at),
        target: target.into(),
    }
}

pub fn readable_by(mode: u32, readers: &[&str]) -> Access {
    Access {
        readers: strings(readers),
        ..Access::root(mode)
    }
}

pub fn kube() -> Action {
    Action::Account(Account {
        name: "kube".into(),
        uid: 144,
        gid: 144,
        home: "/".into(),
        shell: "/sbin/nologin".into(),
    })
}

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}
