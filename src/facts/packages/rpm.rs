//! Reads rpm's SQLite database, whose rows are package headers.

use std::path::Path;

use anyhow::Result;

use super::Package;
use crate::rootfs::ReadFs;

const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const ARCH: u32 = 1022;

pub fn packages(fs: &dyn ReadFs, database: &Path) -> Result<Vec<Package>> {
    let dir = tempfile::tempdir()?;
    // Recent rows may still be in the write-ahead log.
    for suffix in ["", "-wal"] {
        if let Some((real, _)) = fs.find(format!("{}{suffix}", database.display()))? {
            fs.copy_out(
                &real,
                &mut std::fs::File::create(dir.path().join(format!("db{suffix}")))?,
            )?;
        }
    }
    let connection = rusqlite::Connection::open(dir.path().join("db"))?;
    // The image's own views could make the query run for ever.
    connection.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        false,
    )?;
    let mut query = connection.prepare("SELECT blob FROM Packages")?;
    let packages = query.query_map([], |row| Ok(package(&row.get::<_, Vec<u8>>(0)?)))?;
    Ok(packages
        .filter_map(Result::transpose)
        .collect::<Result<_, _>>()?)
}

/// A header is two counts, an index of 16-byte entries (tag, type, offset, count), and their data.
/// Signing keys are stored as packages without an architecture, and so are left out.
fn package(header: &[u8]) -> Option<Package> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (index, data) = header
        .get(8..)?
        .split_at_checked(usize::try_from(number(header, 0)?).ok()?.checked_mul(16)?)?;
    let value = |tag| {
        let entry = index
            .chunks_exact(16)
            .find(|entry| number(entry, 0) == Some(tag))?;
        data.get(usize::try_from(number(entry, 8)?).ok()?..)
    };
    let text = |tag| {
        Some(
            std::ffi::CStr::from_bytes_until_nul(value(tag)?)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    Some(Package {
        kind: "rpm",
        name: text(NAME)?,
        version: format!("{}-{}", text(VERSION)?, text(RELEASE)?),
        epoch: value(EPOCH).and_then(|bytes| number(bytes, 0)),
        arch: text(ARCH)?,
    })
}
