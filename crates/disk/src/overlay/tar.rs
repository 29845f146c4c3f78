//! An overlay as a tar archive.
//!
//! A directory that is only a parent gets no member. Unpacked over a real root, such a member would
//! replace the link `/lib` with a directory, or reset the mode of `/root`.

use std::io::Write;

use anyhow::Result;
use nodebake_core::plan::{Access, Action, Plan};
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::Acl;
use tar::{Builder, EntryType, Header};

const BLOCK: u64 = 512;

/// `overlay` holds only directories, files and links, each after its parents.
pub fn write(overlay: &Plan, time: u64, out: impl Write, report: &dyn Reporter) -> Result<()> {
    let mut archive = Builder::new(out);
    let link = Access::root(0o777);
    for action in overlay.actions() {
        report.cancellation().check()?;
        let (path, access, kind, size) = match action {
            Action::Directory { path, access } => (path, access, EntryType::Directory, 0),
            Action::File {
                path,
                access,
                content,
                ..
            } => (path, access, EntryType::Regular, content.size()),
            Action::Link { path, .. } => (path, &link, EntryType::Symlink, 0),
            _ => continue,
        };
        let acl = acl_text(access, kind.is_dir());
        let mut records: Vec<_> = acl
            .iter()
            .map(|text| ("SCHILY.acl.access", text.as_bytes()))
            .collect();
        let mut header = Header::new_ustar();
        header.set_uid(access.uid.into());
        header.set_gid(access.gid.into());
        // The mode is left without the ACL's mask. Were it there, a tar that ignores ACLs would
        // give the readers' rights to the file's group.
        header.set_mode(access.mode);
        header.set_mtime(time);
        header.set_size(size);
        header.set_entry_type(kind);
        let name = path.as_str().trim_start_matches('/');
        if header.clone().set_path(name).is_ok() {
            header.set_path(name)?;
        } else {
            header.set_path("long-name")?;
            records.push(("path", name.as_bytes()));
        }
        if let Action::Link { target, .. } = action
            && header.set_link_name_literal(target).is_err()
        {
            header.set_link_name_literal("long-name")?;
            records.push(("linkpath", target.as_bytes()));
        }
        header.set_cksum();
        archive.append_pax_extensions(records)?;
        let out = archive.get_mut();
        out.write_all(header.as_bytes())?;
        if let Action::File { content, .. } = action {
            content.copy_to(out, report.cancellation())?;
            out.write_all(&vec![0; (size.next_multiple_of(BLOCK) - size) as usize])?;
        }
    }
    Ok(archive.finish()?)
}

/// Readers that are given by name keep it, for tar to look up where it unpacks.
fn acl_text(access: &Access, directory: bool) -> Option<String> {
    if access.readers.is_empty() {
        return None;
    }
    // This stands for each name in turn, as no user has this number.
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
