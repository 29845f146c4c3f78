//! The files that a script is given, or that Ansible reads, as the Plan lists them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nodebake_core::plan::{Content, ScriptContent, ScriptFile, ScriptFileKind};
use nodebake_core::secrets;

use super::sources::{Source, SourceFile};

/// Reads a file or a folder as a `source` of `files` is read. The second argument is its place in
/// the spec.
pub type ReadSource<'a> = &'a dyn Fn(PathBuf, &str) -> Result<Arc<Vec<(String, Source)>>>;

/// Lists the `entries` of a file or a folder, which goes by `name`.
pub fn listed(name: &str, entries: &[(String, Source)]) -> Vec<ScriptFile> {
    let file = |(below, source): &(String, Source)| ScriptFile {
        name: match below.as_str() {
            "" => name.to_owned(),
            below => format!("{name}/{below}"),
        },
        kind: match source {
            Source::Directory { .. } => ScriptFileKind::Directory,
            Source::Link(target) => ScriptFileKind::Link(target.clone()),
            Source::File(source) => ScriptFileKind::File {
                content: ScriptContent {
                    content: Content::Host(source.file.clone()),
                    is_secret: is_secret(source),
                },
                is_executable: source.mode & 0o100 != 0,
            },
        },
    };
    entries.iter().map(file).collect()
}

/// The last name of a path, or of the folder that it stands for if it ends in `.` or `..`.
pub fn own_name(path: &Path) -> String {
    let real = path.canonicalize().unwrap_or_default();
    let name = path.file_name().or(real.file_name()).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Whether text that Ansible reads holds a secret. A line with a template only refers to one.
pub fn holds_secret(text: &str) -> bool {
    let mut literal_lines = text.lines().filter(|line| !line.contains("{{"));
    secrets::has_private_key(text.as_bytes()) || literal_lines.any(secrets::is_in_text)
}

fn is_secret(source: &SourceFile) -> bool {
    source.has_private_key || source.mode & 0o004 == 0 || holds_secret(&source.text)
}
