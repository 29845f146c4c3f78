//! Reads the text files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::error::{bad_input, refuse};

const MAX_MIB: u64 = 8;

/// The file's text with LF line ends. It may be UTF-8, or UTF-16 with a byte order mark.
pub fn read(path: &Path) -> Result<String> {
    read_up_to(path, MAX_MIB)
}

pub fn read_up_to(path: &Path, max_mib: u64) -> Result<String> {
    decode(&bytes_up_to(path, max_mib)?, &path.display().to_string())
}

/// The bytes of a file that may be text or not.
pub fn bytes(path: &Path) -> Result<Vec<u8>> {
    bytes_up_to(path, MAX_MIB)
}

fn bytes_up_to(path: &Path, max_mib: u64) -> Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((max_mib << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| bad_input!("{name}: cannot read it: {error}"))?;
    if bytes.len() as u64 > max_mib << 20 {
        refuse!("{name}: it is larger than the limit of {max_mib} MiB");
    }
    Ok(bytes)
}

/// Like [`read`], for bytes that `name` stands for in messages.
pub fn decode(bytes: &[u8], name: &str) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let suspect = |c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER);
    if let Some(line) = text.lines().position(|line| line.contains(suspect)) {
        refuse!(
            "{name}:{}: this is not UTF-8 text; save the file as UTF-8",
            line + 1
        );
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Replaces the characters that a terminal or an XML reader would act on, in text from an image.
pub fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}
