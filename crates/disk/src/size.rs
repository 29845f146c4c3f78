//! A disk's size, as users write it.

use std::str::FromStr;

/// This limit is far above any node's disk. Some output formats have a lower one of their own.
pub const MAX_TIB: u64 = 16;

/// A disk's size in bytes, a whole number of mebibytes. Units are powers of 1024, as in qemu-img.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let mebibytes = match lower.strip_prefix(number) {
            Some("m" | "mb" | "mi" | "mib") => Some(1.0),
            Some("g" | "gb" | "gi" | "gib") => Some(1024.0),
            Some("t" | "tb" | "ti" | "tib") => Some(1024.0 * 1024.0),
            _ => None,
        };
        let number = Some(number.trim_end())
            .filter(|number| number.starts_with(|c: char| c.is_ascii_digit()));
        let number = number.and_then(|number| number.parse::<f64>().ok());
        match number
            .zip(mebibytes)
            .map(|(number, unit)| (number * unit).ceil() as u64)
        {
            None | Some(0) => Err(format!(
                "`{text}` is not a disk size; write the whole size with a unit, such as 20G or 20480M"
            )),
            Some(size) if size > MAX_TIB << 20 => {
                Err(format!("`{text}` is larger than the limit of {MAX_TIB}T"))
            }
            Some(size) => Ok(Self(size << 20)),
        }
    }
}
