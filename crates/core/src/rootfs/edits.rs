//! Changes to the base's own files. They work on bytes, so that no other line is disturbed.

use anyhow::Result;

use super::fstab::Line;
use super::stage::Stage;
use super::{Kind, boot};
use crate::error::{bad_input, refuse};
use crate::plan::{Edit, ImagePath};

const BEGIN: &str = "# BEGIN nodebake";
const END: &str = "# END nodebake";

/// This goes before each swap line that nodebake comments out, so that nodebake can tell those
/// lines from others.
const SWAP_MARK: &[u8] = b"# nodebake: ";

pub fn apply(stage: &mut Stage, path: &ImagePath, edit: &Edit) -> Result<()> {
    let unended = || bad_input!("{path} in the base has `{BEGIN}` but no `{END}`; repair it there");
    let (found, makes_file) = match edit {
        Edit::Truncate => return truncate(stage, path),
        Edit::AddKernelArgs(words) => return boot::set(stage, path.as_str(), words, true),
        Edit::DropKernelArgs(words) => return boot::set(stage, path.as_str(), words, false),
        Edit::Block(lines) | Edit::Hold(lines) => {
            (stage.view().bytes(path.as_path())?, !lines.is_empty())
        }
        _ => (stage.view().bytes(path.as_path())?, false),
    };
    let Some(old) = found.or(makes_file.then(Vec::new)) else {
        return Ok(());
    };
    let new = match edit {
        Edit::DisableSwap => without_swap(&old),
        Edit::EnableSwap => {
            let lines = lines(&old).map(|line| line.strip_prefix(SWAP_MARK).unwrap_or(line));
            lines.collect::<Vec<_>>().concat()
        }
        Edit::Block(block) => with_block(&old, block).ok_or_else(unended)?,
        Edit::ForgetName => {
            let others = lines(&old).filter(|line| {
                line.trim_ascii().split(u8::is_ascii_whitespace).next() != Some(b"127.0.1.1")
            });
            with_block(&others.collect::<Vec<_>>().concat(), &[]).ok_or_else(unended)?
        }
        Edit::ForgetMachine => {
            let others = lines(&old).filter(|line| !names_a_machine(line));
            others.collect::<Vec<_>>().concat()
        }
        Edit::Hold(names) => match with_selection(&old, names, "install", "hold") {
            (_, Some(name)) => refuse!(
                "osPackages.hold names `{name}`, which is not installed; correct it, or add it to osPackages.install"
            ),
            (new, None) => new,
        },
        Edit::Release(names) => {
            let (new, _missing) = with_selection(&old, names, "hold", "install");
            new
        }
        Edit::Truncate | Edit::AddKernelArgs(_) | Edit::DropKernelArgs(_) => old,
    };
    stage.set_bytes(path.as_path(), new)
}

/// Whether a line of an `ifcfg` file or of a NetworkManager profile holds for only one machine.
pub fn names_a_machine(line: &[u8]) -> bool {
    const KEYS: [&str; 5] = [
        "HWADDR=",
        "HOSTNAME=",
        "DHCP_HOSTNAME=",
        "mac-address=",
        "dhcp-hostname=",
    ];
    let line = line.trim_ascii_start();
    KEYS.iter().any(|key| line.starts_with(key.as_bytes()))
}

fn truncate(stage: &mut Stage, path: &ImagePath) -> Result<()> {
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

/// dpkg's status file with another selection for these packages, and the first of them that is not
/// installed.
fn with_selection<'a>(
    status: &[u8],
    names: &'a [String],
    from: &str,
    to: &str,
) -> (Vec<u8>, Option<&'a String>) {
    let mut new = Vec::new();
    let mut missing: Vec<_> = names.iter().collect();
    let mut current = None;
    for line in lines(status) {
        if let Some(name) = line.strip_prefix(b"Package: ") {
            current = names
                .iter()
                .find(|wanted| wanted.as_bytes() == name.trim_ascii());
        }
        if line.starts_with(b"Status: ") && line.ends_with(b" installed\n") && current.is_some() {
            missing.retain(|name| Some(*name) != current);
            let line = String::from_utf8_lossy(line);
            new.extend(
                line.replace(&format!(": {from} "), &format!(": {to} "))
                    .bytes(),
            );
        } else {
            new.extend(line);
        }
    }
    (new, missing.first().copied())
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
        if Line::parse(&String::from_utf8_lossy(line)).is_some_and(|entry| entry.is_swap()) {
            new.extend(SWAP_MARK);
        }
        new.extend(line);
    }
    new
}

/// `old` with `block` in the place of any earlier block. The result is `None` if an earlier block
/// has no end, as it is then not clear what belongs to it.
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
