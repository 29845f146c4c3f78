//! Kernel arguments, in the files of a base's boot loader.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::ReadFs;
use super::stage::Stage;

/// How to tell the lines of a boot file that hold kernel arguments.
#[derive(Clone, Copy)]
pub enum ArgumentLines {
    /// The line's first word is one of these, in either letter case.
    StartingWith(&'static [&'static str]),
    Holding(&'static str),
    All,
}

use ArgumentLines::{All, Holding, StartingWith};

const GRUB: ArgumentLines = StartingWith(&["linux", "linux16", "linuxefi"]);
const OPTIONS: ArgumentLines = StartingWith(&["options"]);
const APPEND: ArgumentLines = StartingWith(&["append"]);
/// Raspberry Pi OS keeps a note in prose at the old path of `cmdline.txt`, which must be told from the arguments.
const RASPBERRY_PI: ArgumentLines = Holding("root=");

/// Each boot file, or folder of `.conf` files, with its lines of kernel arguments.
pub const BOOT_FILES: [(&str, ArgumentLines); 13] = [
    ("/boot/grub/grub.cfg", GRUB),
    ("/boot/grub2/grub.cfg", GRUB),
    ("/boot/efi/EFI/centos/grub.cfg", GRUB),
    ("/boot/efi/EFI/redhat/grub.cfg", GRUB),
    ("/boot/loader/entries", OPTIONS),
    ("/boot/efi/loader/entries", OPTIONS),
    ("/efi/loader/entries", OPTIONS),
    ("/boot/extlinux/extlinux.conf", APPEND),
    ("/boot/syslinux/syslinux.cfg", APPEND),
    ("/boot/cmdline.txt", RASPBERRY_PI),
    ("/boot/firmware/cmdline.txt", RASPBERRY_PI),
    ("/boot/firmware/current/cmdline.txt", RASPBERRY_PI),
    ("/etc/kernel/cmdline", All),
];

impl ArgumentLines {
    fn include(self, line: &str) -> bool {
        let first = line.split_whitespace().next();
        let first = first.filter(|word| !word.starts_with('#'));
        first.is_some_and(|first| match self {
            StartingWith(words) => words.iter().any(|word| word.eq_ignore_ascii_case(first)),
            Holding(text) => line.contains(text),
            All => true,
        })
    }

    /// The pattern by which sed finds the same lines on a node.
    pub fn sed_pattern(self) -> String {
        match self {
            StartingWith(words) => format!(r"^[[:space:]]*\({}\)[[:space:]]", words.join(r"\|")),
            Holding(text) => format!("^[^#]*{text}"),
            All => "^[^#]".into(),
        }
    }
}

pub(super) fn files(fs: &dyn ReadFs, path: &str) -> Result<Vec<PathBuf>> {
    let mut files = fs.entries(path)?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension == "conf")
    });
    files.push(path.into());
    Ok(files)
}

pub(super) fn has_arguments(path: &str, line: &str) -> bool {
    let mut rows = BOOT_FILES.iter();
    rows.any(|(file, lines)| *file == path && lines.include(line))
}

/// The words of the lines of arguments at `path`. A file on a filesystem that the engine cannot read has none.
fn words_at(fs: &dyn ReadFs, path: &str) -> Vec<String> {
    let files = files(fs, path).unwrap_or_default();
    let texts: Vec<_> = files
        .iter()
        .filter_map(|file| fs.text(file).ok()?)
        .collect();
    let lines = texts.iter().flat_map(|text| text.lines());
    let lines = lines.filter(|line| has_arguments(path, line));
    lines
        .flat_map(str::split_whitespace)
        .map(String::from)
        .collect()
}

/// The boot files that give this base's kernel its arguments.
pub fn boot_files(fs: &dyn ReadFs) -> Vec<&'static str> {
    let paths = BOOT_FILES.iter().map(|&(path, _)| path);
    paths
        .filter(|path| !words_at(fs, path).is_empty())
        .collect()
}

/// The kernel arguments of all of this base's boot entries.
pub fn boot_arguments(fs: &dyn ReadFs) -> BTreeSet<String> {
    let paths = BOOT_FILES.iter().map(|&(path, _)| path);
    paths.flat_map(|path| words_at(fs, path)).collect()
}

/// Puts `words` at the end of each line of arguments that lacks them, or takes them out.
pub(super) fn set(stage: &mut Stage, path: &str, words: &str, is_wanted: bool) -> Result<()> {
    for file in files(stage.view(), path)? {
        let Some(old) = stage.view().bytes(&file)? else {
            continue;
        };
        let new =
            old.split_inclusive(|byte| *byte == b'\n').map(|bytes| {
                match std::str::from_utf8(bytes) {
                    Ok(line) if has_arguments(path, line) => {
                        changed(line, words, is_wanted).into_bytes()
                    }
                    _ => bytes.to_vec(),
                }
            });
        stage.set_bytes(&file, new.collect::<Vec<_>>().concat())?;
    }
    Ok(())
}

fn changed(line: &str, words: &str, is_wanted: bool) -> String {
    let (text, end) = line.split_at(line.trim_end_matches(['\r', '\n']).len());
    match (
        format!("{text} ").rsplit_once(&format!(" {words} ")),
        is_wanted,
    ) {
        (None, true) => format!("{text} {words}{end}"),
        (Some((before, "")), false) => format!("{before}{end}"),
        (Some((before, after)), false) => format!("{before} {}{end}", after.trim_end()),
        _ => line.to_owned(),
    }
}
