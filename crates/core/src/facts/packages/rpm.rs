//! Reads rpm's SQLite database, whose rows are package headers.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Package;
use crate::rootfs::ReadFs;

const DATABASE: &str = "rpmdb.sqlite";
const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const ARCH: u32 = 1022;
const PROVIDES: u32 = 1047;

/// Copies the image's database into `dir`, and returns the copy's path. `None` if it has none.
pub fn copy_database(fs: &dyn ReadFs, dir: &Path) -> Result<Option<PathBuf>> {
    for source in ["/usr/lib/sysimage/rpm", "/var/lib/rpm"] {
        if fs.exists(format!("{source}/{DATABASE}"))? {
            // Recent rows may still be in the write-ahead log.
            for name in [DATABASE, &format!("{DATABASE}-wal")] {
                if let Some((real, _)) = fs.find(format!("{source}/{name}"))? {
                    fs.copy_out(&real, &mut std::fs::File::create(dir.join(name))?)?;
                }
            }
            return Ok(Some(dir.join(DATABASE)));
        }
    }
    Ok(None)
}

pub(super) fn packages(fs: &dyn ReadFs) -> Result<Option<Vec<Package>>> {
    let dir = tempfile::tempdir()?;
    let Some(database) = copy_database(fs, dir.path())? else {
        return Ok(None);
    };
    let connection = rusqlite::Connection::open(database)?;
    // Views are turned off, as a view in the image's database could make the query run for ever.
    connection.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
        false,
    )?;
    let mut query = connection.prepare("SELECT blob FROM Packages")?;
    let packages = query.query_map([], |row| Ok(package(&row.get::<_, Vec<u8>>(0)?)))?;
    Ok(Some(
        packages
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()?,
    ))
}

/// A header is two counts, an index of 16-byte entries (tag, type, offset, count), and their data.
/// Signing keys are stored as packages without an architecture, and so are left out.
fn package(header: &[u8]) -> Option<Package> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (index, data) = header
        .get(8..)?
        .split_at_checked(usize::try_from(number(header, 0)?).ok()?.checked_mul(16)?)?;
    let entry = |tag| {
        index
            .chunks_exact(16)
            .find(|entry| number(entry, 0) == Some(tag))
    };
    let value = |tag| data.get(usize::try_from(number(entry(tag)?, 8)?).ok()?..);
    let texts = |tag| {
        let count = usize::try_from(number(entry(tag)?, 12)?).ok()?;
        let texts = value(tag)?.split(|byte| *byte == 0).take(count);
        let texts = texts.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Some(texts.collect::<Vec<_>>())
    };
    let text = |tag| texts(tag)?.into_iter().next();
    Some(Package {
        kind: "rpm",
        name: text(NAME)?,
        version: format!("{}-{}", text(VERSION)?, text(RELEASE)?),
        epoch: value(EPOCH).and_then(|bytes| number(bytes, 0)),
        arch: text(ARCH)?,
        provides: texts(PROVIDES).unwrap_or_default(),
    })
}
