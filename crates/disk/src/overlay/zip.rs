//! An overlay as a zip archive.

use std::io::{Seek, Write};
use std::mem::ManuallyDrop;
use std::path::Path;

use anyhow::Result;
use nodebake_core::plan::{Action, Plan};
use nodebake_core::report::Reporter;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::archive;

pub fn pack(overlay: Plan, path: &Path, report: &dyn Reporter) -> Result<()> {
    archive::create(&overlay, path, |out, time| {
        write(&overlay, time, out, report)
    })
}

fn write(overlay: &Plan, time: u64, out: impl Write + Seek, report: &dyn Reporter) -> Result<()> {
    let time = time::OffsetDateTime::from_unix_timestamp(time as i64)?;
    let time = zip::DateTime::try_from(time::PrimitiveDateTime::new(time.date(), time.time()));
    let options = SimpleFileOptions::default().last_modified_time(time.unwrap_or_default());
    // Dropping the writer would try to finish the archive, which after a failed write it cannot do.
    let mut zip = ManuallyDrop::new(ZipWriter::new(out));
    for action in overlay.actions() {
        let name = action
            .path()
            .map_or("", |path| path.as_str().trim_start_matches('/'));
        match action {
            Action::Directory { access, .. } => {
                zip.add_directory(name, options.unix_permissions(access.mode))?;
            }
            Action::File {
                access, content, ..
            } => {
                let large = content.size() > u64::from(u32::MAX / 2);
                zip.start_file(
                    name,
                    options.unix_permissions(access.mode).large_file(large),
                )?;
                content.copy_to(&mut *zip, report.cancellation())?;
            }
            Action::Link { target, .. } => zip.add_symlink(name, target, options)?,
            _ => {}
        }
    }
    ManuallyDrop::into_inner(zip).finish()?;
    Ok(())
}
