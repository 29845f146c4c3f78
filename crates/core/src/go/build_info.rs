//! Finds and parses a program's build info.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::executable::{Executable, ReadAt, number};
use super::main_version::main_version;

const MAGIC: &[u8] = b"\xff Go buildinf:";
const ALIGNMENT: usize = 16;
const HEADER_BYTES: usize = 32;
const FLAGS_OFFSET: usize = 15;
/// From Go 1.18 this flag is set, and the strings follow the header. Before, the header points at them.
const STRINGS_ARE_INLINE: u8 = 2;
/// The list of modules has a marker of this length at each end.
const MARKER_BYTES: usize = 16;
/// The list of a program with a thousand modules takes an eighth of this.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildInfo {
    /// The release of Go and its standard library, such as `1.24.9`.
    pub go_version: String,
    /// The program's own module. A program that was built without modules has none.
    pub main: Option<Module>,
    pub dependencies: Vec<Module>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// A module that was built from a working tree may have no version.
    pub version: Option<String>,
}

impl BuildInfo {
    /// Returns `None` for a file that is not a Go program.
    pub fn read(read: ReadAt) -> Result<Option<Self>> {
        let program = Executable::open(read)?;
        let mut section = program.start_of(".go.buildinfo", MAX_BYTES)?;
        if section.is_empty() && read(0, 2)? == b"MZ" {
            section = program.start_of(".data", MAX_BYTES)?;
        }
        let starts = (0..section.len()).step_by(ALIGNMENT);
        let mut candidates = starts.filter_map(|start| section.get(start..));
        let Some(info) = candidates.find(|rest| rest.starts_with(MAGIC)) else {
            return Ok(None);
        };
        let flags = info.get(FLAGS_OFFSET).copied().unwrap_or_default();
        if flags & STRINGS_ARE_INLINE != 0 {
            let strings = inline_strings(info.get(HEADER_BYTES..).unwrap_or_default());
            return Ok(strings.and_then(|(version, modules)| Self::parse(version, modules)));
        }
        let version = string_behind(&program, number(info, 16, 8))?;
        let modules = string_behind(&program, number(info, 24, 8))?;
        Ok(Self::parse(&version, &modules))
    }

    fn parse(version: &[u8], modules: &[u8]) -> Option<Self> {
        // Experiments and a vendor's name may follow the release.
        let version = str::from_utf8(version).ok()?.strip_prefix("go")?;
        let version = version.split([' ', '-']).next()?;
        let unmarked = modules.get(MARKER_BYTES..modules.len().saturating_sub(MARKER_BYTES));
        let text = String::from_utf8_lossy(unmarked.unwrap_or_default());
        let mut main = None;
        let mut dependencies = Vec::new();
        let mut linker_flags = "";
        for line in text.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["mod", path, version, ..] => main = Some(Module::new(path, version)),
                ["dep", path, version, ..] => dependencies.push(Module::new(path, version)),
                // This replaces the module of the line before.
                ["=>", path, version, ..] => {
                    dependencies.pop();
                    dependencies.push(Module::new(path, version));
                }
                ["build", setting] if setting.starts_with("-ldflags=") => linker_flags = setting,
                _ => {}
            }
        }
        // A dependency without a version is a folder of the program's own source.
        dependencies.retain(|module| module.version.is_some() && !module.path.is_empty());
        dependencies.sort();
        dependencies.dedup();
        let main = main.filter(|main| !main.path.is_empty());
        Some(Self {
            go_version: version.to_owned(),
            main: main.map(|Module { path, version }| Module {
                version: main_version(&path, version, linker_flags),
                path,
            }),
            dependencies,
        })
    }
}

impl Module {
    fn new(path: &str, version: &str) -> Self {
        Self {
            path: path.to_owned(),
            version: version.starts_with('v').then(|| version.to_owned()),
        }
    }
}

fn inline_strings(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (version, rest) = counted_string(bytes)?;
    let (modules, _) = counted_string(rest)?;
    Some((version, modules))
}

/// Splits off a string that follows its length. Each byte of the length holds seven bits, lowest
/// first, and all but the last have their top bit set.
fn counted_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let last = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    let (digits, rest) = bytes.split_at_checked(last + 1)?;
    let digits = digits.iter().rev();
    let length = digits.fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    rest.split_at_checked(length)
}

/// Reads the Go string at `address`, which is a pointer to its bytes and their number.
fn string_behind(program: &Executable, address: Option<u64>) -> Result<Vec<u8>> {
    let header = program.at_address(address.unwrap_or_default(), 16)?;
    match number(&header, 0, 8).zip(number(&header, 8, 8)) {
        Some((start, length)) if length <= MAX_BYTES => program.at_address(start, length),
        _ => Ok(Vec::new()),
    }
}
