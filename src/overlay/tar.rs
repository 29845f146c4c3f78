//! An overlay as a tar archive.
//!
//! A directory that is only a parent gets no member. Unpacked over a real root, such a member would
//! replace the link `/lib` with a directory, or reset the mode of `/root`.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use tar::{Builder, EntryType, Header};

use crate::plan::{Access, Action, Plan};
use crate::report::{Cancellation, Reporter};
use crate::rootfs::{Acl, Body, Creation};

const BLOCK: u64 = 512;

/// `overlay` holds only directories, files and links, each after its parents.
pub(super) fn write(
    overlay: &Plan,
    time: u64,
    out: impl Write,
    report: &dyn Reporter,
) -> Result<()> {
    let mut archive = Writer::new(out, time);
    let link = Access::root(0o777);
    for action in overlay.actions() {
        let (path, access, body) = match action {
            Action::Directory { path, access } => (path, access, Body::Directory),
            Action::File {
                path,
                access,
                content,
                ..
            } => (path, access, Body::File(content.clone())),
            Action::Link { path, target } => (path, &link, Body::Link(target.into())),
            _ => continue,
        };
        // The mode is left without the ACL's mask. Were it there, a tar that ignores ACLs would
        // give the readers' rights to the file's group.
        let acl = acl_text(access, body == Body::Directory);
        let records = acl.iter().map(|acl| ("SCHILY.acl.access", acl.as_bytes()));
        let member = Creation {
            path: path.as_path().to_owned(),
            uid: access.uid,
            gid: access.gid,
            mode: access.mode,
            body,
        };
        archive.append(&member, &records.collect::<Vec<_>>(), report.cancellation())?;
    }
    archive.finish()
}

/// Readers that are given by name keep it, for tar to look up where it unpacks.
fn acl_text(access: &Access, directory: bool) -> Option<String> {
    if access.readers.is_empty() {
        return None;
    }
    // Stands for each name in turn, as no user has this number.
    const NAMED: u32 = u32::MAX;
    let mut acl = Acl::from_mode(access.mode);
    let mut names = std::collections::BTreeSet::new();
    for reader in &access.readers {
        let uid = reader.parse().inspect_err(|_| _ = names.insert(reader));
        acl.add_reader(uid.unwrap_or(NAMED), directory);
    }
    let text = acl.to_string();
    let entries =
        text.split(',').flat_map(
            |entry| match entry.strip_prefix(&format!("user:{NAMED}:")) {
                Some(rights) => names
                    .iter()
                    .map(|name| format!("user:{name}:{rights}"))
                    .collect(),
                None => vec![entry.to_owned()],
            },
        );
    Some(entries.collect::<Vec<_>>().join(","))
}

/// Writes POSIX tar members with numeric owners.
pub struct Writer<W: Write> {
    archive: Builder<W>,
    time: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, time: u64) -> Self {
        let archive = Builder::new(out);
        Self { archive, time }
    }

    /// Adds a member, after any PAX `records` for it.
    pub fn append(
        &mut self,
        member: &Creation,
        records: &[(&str, &[u8])],
        cancellation: &Cancellation,
    ) -> Result<()> {
        cancellation.check()?;
        let mut records = records.to_vec();
        let mut header = Header::new_ustar();
        header.set_uid(member.uid.into());
        header.set_gid(member.gid.into());
        header.set_mode(member.mode);
        header.set_mtime(self.time);
        header.set_size(member.body.size());
        header.set_entry_type(match member.body {
            Body::Directory => EntryType::Directory,
            Body::File(_) => EntryType::Regular,
            Body::Link(_) => EntryType::Symlink,
        });
        let name = member.path.strip_prefix("/")?;
        if header.clone().set_path(name).is_ok() {
            header.set_path(name)?;
        } else {
            header.set_path("long-name")?;
            records.push(("path", name.as_os_str().as_bytes()));
        }
        if let Body::Link(target) = &member.body {
            let target = target.as_os_str().as_bytes();
            if header.set_link_name_literal(target).is_err() {
                header.set_link_name_literal("long-name")?;
                records.push(("linkpath", target));
            }
        }
        header.set_cksum();
        self.archive.append_pax_extensions(records)?;
        let out = self.archive.get_mut();
        out.write_all(header.as_bytes())?;
        if let Body::File(content) = &member.body {
            content.copy_to(out, cancellation)?;
            let padding = content.size().next_multiple_of(BLOCK) - content.size();
            out.write_all(&vec![0; padding as usize])?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.archive.finish()?)
    }
}
