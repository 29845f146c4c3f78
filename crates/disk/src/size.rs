//! A disk's size, as users write it.

use std::str::FromStr;

/// The largest disk, which is far above any node's. Some output formats have a lower limit.
pub const MAX_TIB: u64 = 16;
pub const MAX_BYTES: u64 = MAX_TIB << 40;
const MIB_PER_TIB: u64 = 1 << 20;
const BYTES_PER_MIB: u64 = 1 << 20;

/// A disk's size in bytes, a whole number of mebibytes. Units are powers of 1024, as in qemu-img.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_mebibytes(text) {
            None | Some(0) => Err(format!(
                "`{text}` is not a disk size; write the total size with a unit, such as 20G or 20480M"
            )),
            Some(mebibytes) if mebibytes > MAX_TIB * MIB_PER_TIB => {
                Err(format!("`{text}` is larger than the limit of {MAX_TIB}T"))
            }
            Some(mebibytes) => Ok(Self(mebibytes * BYTES_PER_MIB)),
        }
    }
}

/// Parses a number with a unit, such as `1.5G`, and rounds it up to whole mebibytes.
fn parse_mebibytes(text: &str) -> Option<u64> {
    let lower = text.trim().to_lowercase();
    let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let mib_per_unit = match lower.strip_prefix(digits)? {
        "m" | "mb" | "mi" | "mib" => 1.0,
        "g" | "gb" | "gi" | "gib" => 1024.0,
        "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
        _ => return None,
    };
    // f64 would also accept a sign or a leading dot.
    if !digits.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let amount: f64 = digits.trim_end().parse().ok()?;
    Some((amount * mib_per_unit).ceil() as u64)
}
