//! Notes in the image which of nodebake's own files the scripts have changed.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use nodebake_core::contents::ScriptChanges;
use nodebake_core::facts::earlier;
use nodebake_core::platform::Os;
use nodebake_core::record::{Record, SCRIPT_CHANGES};
use nodebake_core::report::Reporter;

use super::appliance::Appliance;
use super::files::Files;
use super::sys::none_on_errno;

const NAMED_IN_NOTICE: usize = 3;

/// The recorded paths as they were before any script ran.
pub struct Watch<'a> {
    appliance: &'a Appliance,
    record: Record,
    stamps: BTreeMap<String, Option<Stamp>>,
}

/// An inode with the time of its last change, which no program can set back.
#[derive(PartialEq)]
struct Stamp {
    inode: i64,
    changed: (i64, i64),
}

impl<'a> Watch<'a> {
    /// Returns `None` if the image has no record.
    pub fn start(appliance: &'a Appliance) -> Result<Option<Self>> {
        let Some(record) = earlier::record(&Files::new(appliance, Vec::new()), Os::Linux)? else {
            return Ok(None);
        };
        let mut stamps = BTreeMap::new();
        for path in record.paths().chain(&record.directories) {
            stamps.insert(path.clone(), stamp(appliance, path)?);
        }
        Ok(Some(Self {
            appliance,
            record,
            stamps,
        }))
    }

    pub fn finish(self, report: &dyn Reporter) -> Result<()> {
        let mut changed = Vec::new();
        for (path, before) in &self.stamps {
            let now = stamp(self.appliance, path)?;
            // A directory changes with each new entry, so only its removal counts.
            let is_kept_directory = now.is_some() && self.record.directories.contains(path);
            if now != *before && !is_kept_directory {
                changed.push(path);
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        let files = Files::new(self.appliance, Vec::new());
        let changes = ScriptChanges::of_paths(&files, &self.record, changed.iter().copied())?;
        // A script that has removed the record leaves nothing to compare the list with.
        if files.view().exists(Record::path(Os::Linux))? {
            let path = files.view().resolve(SCRIPT_CHANGES)?;
            self.appliance
                .write_file(&path, changes.to_text()?.as_bytes())?;
            self.appliance.chmod(0o600, &path)?;
        }
        let named = changed.iter().take(NAMED_IN_NOTICE);
        let mut list: Vec<_> = named.map(ToString::to_string).collect();
        let more = changed.len() - list.len();
        list.extend((more > 0).then(|| format!("and {more} more")));
        report.notice(&format!(
            "the scripts changed files that nodebake wrote, and an update that replaces one loses that change: {}",
            list.join(", ")
        ));
        Ok(())
    }
}

fn stamp(appliance: &Appliance, path: &str) -> Result<Option<Stamp>> {
    let fields = appliance.lstatns(Path::new(path));
    let fields = none_on_errno(&[libc::ENOENT, libc::ENOTDIR, libc::ELOOP], fields)?;
    // The indices are those of `st_ino`, `st_ctime_sec` and `st_ctime_nsec` in `guestfs_statns`.
    Ok(fields.map(|fields| Stamp {
        inode: fields[1],
        changed: (fields[14], fields[15]),
    }))
}
