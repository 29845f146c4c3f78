//! Reads what an earlier bake left in a base, and works out how to undo it.

use std::cmp::Reverse;

use anyhow::Result;

use crate::error::refuse;
use crate::plan::{Access, Action, Content, FileKind, ImagePath, Plan, windows};
use crate::platform::Os;
use crate::record::{AMENDMENTS, INVENTORY, Record, Replaced, SCRIPT_CHANGES};
use crate::rootfs::{self, Kind, ReadFs};

/// The limit on a record's size, which is enough for a million files.
const MAX_RECORD_MIB: u64 = 256;

/// The image's record. It is `None` if nodebake did not bake the image, or if the release that
/// baked it kept no record.
pub fn record(fs: &dyn ReadFs, os: Os) -> Result<Option<Record>> {
    let path = Record::path(os);
    let Some(bytes) = read(fs, path)? else {
        return Ok(None);
    };
    let mut record = Record::parse(&bytes, path)?;
    let amendments = read(fs, AMENDMENTS)?.unwrap_or_default();
    for line in amendments
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
    {
        record = record.amended_by(Record::parse(line, AMENDMENTS)?);
    }
    Ok(Some(record))
}

fn read(fs: &dyn ReadFs, path: &str) -> Result<Option<Vec<u8>>> {
    let Some((real, stat)) = fs.find(path)?.filter(|(_, stat)| stat.kind == Kind::File) else {
        return Ok(None);
    };
    if stat.size > MAX_RECORD_MIB << 20 {
        refuse!("{path} in the image is larger than the limit of {MAX_RECORD_MIB} MiB; remove it");
    }
    let mut bytes = Vec::new();
    fs.copy_out(&real, &mut bytes)?;
    Ok(Some(bytes))
}

/// The files of the base as they were before it was baked, as far as its `record` tells.
pub fn unbaked<'a>(
    fs: &'a dyn ReadFs,
    record: Option<&Record>,
    os: Os,
) -> Result<impl ReadFs + use<'a>> {
    let plan = record.map(|record| undo(fs, record, os)).transpose()?;
    rootfs::after(fs, &plan.unwrap_or(Plan::new(os)))
}

/// Returns the Plan that removes what `record` lists, and restores what the bake replaced. A file whose bytes were not
/// kept is restored empty, so the next bake must write or clean it.
pub fn undo(fs: &dyn ReadFs, record: &Record, os: Os) -> Result<Plan> {
    // Links are deleted first, as a link to a directory would keep the base's file from being restored at its path.
    let links = record.links.keys().map(ImagePath::new);
    let mut actions = vec![Action::Delete(links.collect::<Result<_>>()?)];
    let own = [Record::path(os), INVENTORY, AMENDMENTS, SCRIPT_CHANGES].map(ImagePath::new);
    let mut to_delete = own.into_iter().collect::<Result<Vec<_>>>()?;
    for name in record.paths() {
        let path = ImagePath::new(name)?;
        let copy = Record::copy_of(name)?;
        match record.replaced.get(name).cloned() {
            Some(Replaced::Link(target)) => actions.push(Action::Link { path, target }),
            Some(Replaced::File { uid, gid, mode, .. }) => {
                actions.push(Action::File {
                    path,
                    access: Access {
                        uid,
                        gid,
                        ..Access::root(mode)
                    },
                    content: Content::Bytes(fs.bytes(copy.as_path())?.unwrap_or_default()),
                    kind: FileKind::Configuration,
                });
                to_delete.push(copy);
            }
            None => to_delete.push(path),
        }
    }
    for dir in &record.directories {
        to_delete.push(ImagePath::new(dir)?);
    }
    to_delete.sort_by_key(|path| Reverse(path.names().count()));
    actions.push(Action::Delete(to_delete));
    actions.extend(record.accounts.iter().cloned().map(Action::RemoveAccount));
    for (path, edit) in &record.edits {
        let path = ImagePath::new(path)?;
        let edit = edit.clone();
        actions.push(Action::Edit { path, edit });
    }
    for (name, _) in record.services.iter().filter(|(_, file)| file.is_none()) {
        actions.push(Action::Windows(windows::Action::RemoveService {
            name: name.clone(),
        }));
    }
    Ok(Plan::of_actions(os, "record", actions))
}
