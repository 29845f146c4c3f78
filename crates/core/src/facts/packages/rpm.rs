//! Reads rpm's SQLite database, whose rows are package headers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::package::{Package, SourcePackage};
use crate::rootfs::ReadFs;

const DATABASE: &str = "rpmdb.sqlite";
const NAME: u32 = 1000;
const VERSION: u32 = 1001;
const RELEASE: u32 = 1002;
const EPOCH: u32 = 1003;
const VENDOR: u32 = 1011;
const ARCH: u32 = 1022;
const SOURCE_RPM: u32 = 1044;
const PROVIDES: u32 = 1047;
const FOLDER_INDEXES: u32 = 1116;
const FILE_NAMES: u32 = 1117;
const FOLDERS: u32 = 1118;
const MODULE: u32 = 5096;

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
    read_each(fs, package)
}

/// Returns the paths in the packages of one vendor.
pub fn paths_from(fs: &dyn ReadFs, vendor: &str) -> Result<BTreeSet<String>> {
    let lists = read_each(fs, |header| {
        header.text(VENDOR).filter(|own| own == vendor)?;
        let folders = header.texts(FOLDERS)?;
        let indexes = header.value(FOLDER_INDEXES)?.chunks_exact(4);
        let path = |(name, index): (String, &[u8])| {
            let folder = folders.get(usize::try_from(number(index, 0)?).ok()?)?;
            Some(format!("{folder}{name}"))
        };
        let names = header.texts(FILE_NAMES)?.into_iter();
        Some(names.zip(indexes).filter_map(path).collect::<Vec<_>>())
    })?;
    Ok(lists.into_iter().flatten().flatten().collect())
}

/// Returns what `read` makes of each header, or `None` if the image has no database.
fn read_each<T>(fs: &dyn ReadFs, read: impl Fn(&Header) -> Option<T>) -> Result<Option<Vec<T>>> {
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
    let packages = query.query_map([], |row| {
        let bytes = row.get::<_, Vec<u8>>(0)?;
        Ok(Header::parse(&bytes).and_then(|header| read(&header)))
    })?;
    Ok(Some(
        packages
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()?,
    ))
}

/// A header is two counts, an index of 16-byte entries (tag, type, offset, count), and their data.
struct Header<'a> {
    index: &'a [u8],
    data: &'a [u8],
}

impl<'a> Header<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let index_bytes = usize::try_from(number(bytes, 0)?).ok()?.checked_mul(16)?;
        let (index, data) = bytes.get(8..)?.split_at_checked(index_bytes)?;
        Some(Self { index, data })
    }

    fn entry(&self, tag: u32) -> Option<&[u8]> {
        let mut entries = self.index.chunks_exact(16);
        entries.find(|entry| number(entry, 0) == Some(tag))
    }

    /// The data from the start of the tag's value on.
    fn value(&self, tag: u32) -> Option<&[u8]> {
        let offset = usize::try_from(number(self.entry(tag)?, 8)?).ok()?;
        self.data.get(offset..)
    }

    fn texts(&self, tag: u32) -> Option<Vec<String>> {
        let count = usize::try_from(number(self.entry(tag)?, 12)?).ok()?;
        let texts = self.value(tag)?.split(|byte| *byte == 0).take(count);
        let texts = texts.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Some(texts.collect())
    }

    fn text(&self, tag: u32) -> Option<String> {
        self.texts(tag)?.into_iter().next()
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Signing keys are stored as packages without an architecture, and so are left out.
fn package(header: &Header) -> Option<Package> {
    Some(Package {
        kind: "rpm",
        name: header.text(NAME)?,
        version: format!("{}-{}", header.text(VERSION)?, header.text(RELEASE)?),
        epoch: header.value(EPOCH).and_then(|bytes| number(bytes, 0)),
        arch: header.text(ARCH)?,
        provides: header.texts(PROVIDES).unwrap_or_default(),
        source: header.text(SOURCE_RPM).and_then(|file| source(&file)),
        vendor: header.text(VENDOR),
        module: header.text(MODULE),
    })
}

/// Reads a file name of the form `NAME-VERSION-RELEASE.src.rpm`.
fn source(file: &str) -> Option<SourcePackage> {
    let (stem, _kind) = file.strip_suffix(".rpm")?.rsplit_once('.')?;
    let (rest, release) = stem.rsplit_once('-')?;
    let (name, version) = rest.rsplit_once('-')?;
    Some(SourcePackage {
        name: name.to_owned(),
        version: format!("{version}-{release}"),
    })
}
