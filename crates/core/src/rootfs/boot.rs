//! Kernel arguments, in the files of a base's boot loader.

use std::path::PathBuf;

use anyhow::Result;

use super::ReadFs;
use super::stage::Stage;

const GRUB: &str = "linux linux16 linuxefi";

/// Each boot file, or folder of `.conf` files, with the keywords that start its lines of kernel arguments. With no
/// keyword, every line has arguments.
pub const BOOT_FILES: [(&str, &str); 10] = [
    ("/boot/grub/grub.cfg", GRUB),
    ("/boot/grub2/grub.cfg", GRUB),
    ("/boot/efi/EFI/centos/grub.cfg", GRUB),
    ("/boot/efi/EFI/redhat/grub.cfg", GRUB),
    ("/boot/loader/entries", "options"),
    ("/boot/efi/loader/entries", "options"),
    ("/efi/loader/entries", "options"),
    ("/boot/extlinux/extlinux.conf", "append"),
    ("/boot/syslinux/syslinux.cfg", "append"),
    ("/etc/kernel/cmdline", ""),
];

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
    let starts = BOOT_FILES
        .iter()
        .find_map(|&(file, starts)| (file == path).then_some(starts));
    let first = line
        .split_whitespace()
        .next()
        .filter(|word| !word.starts_with('#'));
    starts.zip(first).is_some_and(|(starts, first)| {
        starts.is_empty()
            || starts
                .split(' ')
                .any(|start| start.eq_ignore_ascii_case(first))
    })
}

/// The boot files that give this base's kernel its arguments. A file on a filesystem that the
/// engine cannot read is left out.
pub fn boot_files(fs: &dyn ReadFs) -> Vec<&'static str> {
    let is_used = |path: &&str| {
        let files = files(fs, path).unwrap_or_default();
        let mut texts = files.iter().filter_map(|file| fs.text(file).ok()?);
        texts.any(|text| text.lines().any(|line| has_arguments(path, line)))
    };
    BOOT_FILES
        .iter()
        .map(|&(path, _)| path)
        .filter(is_used)
        .collect()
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
