//! Changes to the base's own files. They work on bytes, so that no other line is disturbed.

use anyhow::Result;

use super::Kind;
use super::fstab::Line;
use super::stage::Stage;
use crate::error::refuse;
use crate::plan::{Edit, ImagePath};

const BEGIN: &str = "# BEGIN nodebake";
const END: &str = "# END nodebake";

pub fn apply(stage: &mut Stage, path: &ImagePath, edit: &Edit) -> Result<()> {
    match edit {
        Edit::DisableSwap => match stage.view().bytes(path.as_path())? {
            Some(fstab) => stage.set_bytes(path.as_path(), without_swap(&fstab)),
            None => Ok(()),
        },
        Edit::Block(block) => {
            let old = stage.view().bytes(path.as_path())?.unwrap_or_default();
            let Some(new) = with_block(&old, block) else {
                refuse!("{path} in the base has `{BEGIN}` but no `{END}`; repair it there");
            };
            stage.set_bytes(path.as_path(), new)
        }
        Edit::Truncate => {
            let real = stage.view().resolve_parent(path.as_path())?;
            if let Some((found, stat)) = stage.view().find(&real)?
                && found == real
                && stat.kind == Kind::File
                && stat.size > 0
            {
                stage.empty(&real);
            }
            Ok(())
        }
    }
}

/// Each line with its line end.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n')
}

pub fn append_line(bytes: &mut Vec<u8>, line: &str) {
    if bytes.last().is_some_and(|&last| last != b'\n') {
        bytes.push(b'\n');
    }
    bytes.extend(line.bytes().chain([b'\n']));
}

fn without_swap(fstab: &[u8]) -> Vec<u8> {
    let mut new = Vec::new();
    for line in lines(fstab) {
        if Line::parse(&String::from_utf8_lossy(line)).is_some_and(|it| it.is_swap()) {
            new.extend(b"# ");
        }
        new.extend(line);
    }
    new
}

/// `None` if an earlier block has no end, so that it is not clear what belongs to it.
fn with_block(old: &[u8], block: &[String]) -> Option<Vec<u8>> {
    let mut new = Vec::new();
    let mut inside = false;
    for line in lines(old) {
        match line.trim_ascii() {
            marker if marker == BEGIN.as_bytes() => inside = true,
            marker if marker == END.as_bytes() => inside = false,
            _ if inside => {}
            _ => new.extend(line),
        }
    }
    if !block.is_empty() {
        append_line(&mut new, &format!("{BEGIN}\n{}\n{END}", block.join("\n")));
    }
    (!inside).then_some(new)
}
