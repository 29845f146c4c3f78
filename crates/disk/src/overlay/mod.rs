//! Writes a Plan as a directory or an archive.

mod contents;
mod tar;
#[cfg(test)]
mod tests;
mod zip;

use std::fs::{self, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::export::OutputFormat;
use anyhow::{Context, Result};
use nodebake_core::compress::{self, Codec};
use nodebake_core::error::refuse;
use nodebake_core::plan::Plan;
use nodebake_core::publish::{self, Draft, Drafts};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, Directory};

/// The time in archives without `SOURCE_DATE_EPOCH`: the start of 1980, the earliest that zip holds.
const FIXED_TIME: u64 = 315_532_800;
const BUFFER: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum ArchiveFormat {
    Tar,
    TarGz,
    Zip,
}

/// Refuses an output that [`draft`] would refuse whatever the Plan.
pub fn check(output: &Path, force: bool) -> Result<()> {
    publish::source_date()?;
    match archive(output)? {
        Some(_) => publish::check_file(output, force),
        None => publish::check_directory(output, force),
    }
}

/// Drafts a directory, or the kind of archive that the extension of `output` names.
pub fn draft(plan: &Plan, output: &Path, drafts: &Drafts, report: &dyn Reporter) -> Result<Draft> {
    let overlay = contents::of(plan)?;
    let path = drafts.path(output);
    match archive(output)? {
        None => write_directory(overlay, &path, report),
        Some(archive) => write_archive(&overlay, archive, &path, report),
    }
    .with_context(|| format!("writing {}", output.display()))?;
    Ok(Draft::new(output, plan.holds_secrets()))
}

/// Returns `None` for a directory.
fn archive(output: &Path) -> Result<Option<ArchiveFormat>> {
    let name = output.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    let shown = output.display();
    if shown.to_string() == "-" {
        refuse!("an overlay cannot go to standard output; name a directory or an archive");
    }
    Ok(
        match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "tar" => Some(ArchiveFormat::Tar),
            "tgz" => Some(ArchiveFormat::TarGz),
            "gz" if name.ends_with(".tar.gz") => Some(ArchiveFormat::TarGz),
            "zip" => Some(ArchiveFormat::Zip),
            _ if shown.to_string().ends_with('/') => None,
            "gz" | "xz" | "txz" | "bz2" | "tbz2" | "zst" | "7z" => refuse!(
                "{shown}: nodebake does not write this kind of archive; use .tar, .tar.gz or .zip"
            ),
            _ if OutputFormat::of(output).is_ok() => {
                refuse!("{shown} names a disk image; make one with `nodebake bake`")
            }
            _ => None,
        },
    )
}

fn write_directory(mut overlay: Plan, root: &Path, report: &dyn Reporter) -> Result<()> {
    contents::drop_named_readers(&mut overlay, report);
    fs::create_dir(root)?;
    // Inherited from the host, a default ACL would be copied on to the node. There is rarely one.
    for attribute in ["system.posix_acl_default", rootfs::Acl::ATTRIBUTE] {
        let _ = rustix::fs::removexattr(root, attribute);
    }
    // Copying the overlay gives this mode to the node's `/`. Each secret has its own mode.
    fs::set_permissions(root, Permissions::from_mode(0o755))?;
    let actions: Vec<_> = overlay.actions().collect();
    rootfs::apply(&mut Directory::new(root), &overlay, &actions, report)?;
    Ok(())
}

fn write_archive(
    overlay: &Plan,
    archive: ArchiveFormat,
    path: &Path,
    report: &dyn Reporter,
) -> Result<()> {
    let time = publish::source_date()?.unwrap_or(FIXED_TIME);
    let file = publish::create(path, overlay.holds_secrets())?;
    let mut out = BufWriter::with_capacity(BUFFER, file);
    match archive {
        ArchiveFormat::Tar => tar::write(overlay, time, &mut out, report)?,
        ArchiveFormat::TarGz => {
            let mut gzip = compress::Writer::new(Codec::Gzip, &mut out)?;
            tar::write(overlay, time, &mut gzip, report)?;
            gzip.finish()?;
        }
        ArchiveFormat::Zip => zip::write(overlay, time, &mut out, report)?,
    }
    Ok(out.flush()?)
}
