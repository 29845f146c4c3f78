//! Writes tar archives, whose bytes depend on nothing but their members and one given time.

use std::io::{self, Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use tar::{Builder, EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

const BLOCK: usize = 512;
/// The placeholder in a header for a name that only fits in a pax record.
const LONG_NAME: &str = "long-name";

/// The kind of headers that an archive has.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Headers are ustar's, and what does not fit in them goes into pax records.
    Posix,
    /// Headers are those of GNU tar's own format, the only one that holds a sparse file.
    Gnu,
}

/// What an archive says of one directory, file or link.
pub struct Member<'a> {
    pub name: &'a str,
    pub kind: MemberKind<'a>,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The access ACL as text. Only [`Dialect::Posix`] holds one.
    pub acl: Option<String>,
}

#[derive(Clone, Copy)]
pub enum MemberKind<'a> {
    Directory,
    File {
        size: u64,
    },
    Link {
        target: &'a str,
    },
    /// A file of `size` bytes, of which only the `extents` are stored.
    SparseFile {
        size: u64,
        extents: &'a [Range<u64>],
    },
}

pub struct TarWriter<W: Write> {
    builder: Builder<W>,
    dialect: Dialect,
    /// The time of every member, in seconds since 1970.
    time: u64,
}

impl<'a> Member<'a> {
    /// A member that root owns and everyone may read.
    pub fn new(name: &'a str, kind: MemberKind<'a>) -> Self {
        let mode = match kind {
            MemberKind::Directory => 0o755,
            MemberKind::File { .. } | MemberKind::SparseFile { .. } => 0o644,
            MemberKind::Link { .. } => 0o777,
        };
        Self {
            name,
            kind,
            mode,
            uid: 0,
            gid: 0,
            acl: None,
        }
    }

    /// How many bytes of content follow the member's headers.
    fn stored_size(&self) -> u64 {
        match self.kind {
            MemberKind::Directory | MemberKind::Link { .. } => 0,
            MemberKind::File { size } => size,
            MemberKind::SparseFile { extents, .. } => {
                extents.iter().map(|extent| extent.end - extent.start).sum()
            }
        }
    }
}

impl<W: Write> TarWriter<W> {
    pub fn new(out: W, dialect: Dialect, time: u64) -> Self {
        Self {
            builder: Builder::new(out),
            dialect,
            time,
        }
    }

    pub fn directory(&mut self, name: &str) -> Result<()> {
        self.add(&Member::new(name, MemberKind::Directory), io::empty())
    }

    pub fn text(&mut self, name: &str, text: &str) -> Result<()> {
        self.file(name, text.len() as u64, text.as_bytes())
    }

    pub fn file(&mut self, name: &str, size: u64, content: impl Read) -> Result<()> {
        self.add(&Member::new(name, MemberKind::File { size }), content)
    }

    pub fn add(&mut self, member: &Member, mut content: impl Read) -> Result<()> {
        self.add_with(member, |out| {
            let copied = io::copy(&mut content, out)?;
            let name = member.name;
            ensure!(
                copied == member.stored_size(),
                "{name} changed while it was being copied"
            );
            Ok(())
        })
    }

    /// `write_content` must write exactly as many bytes as the member stores.
    pub fn add_with(
        &mut self,
        member: &Member,
        write_content: impl FnOnce(&mut W) -> Result<()>,
    ) -> Result<()> {
        match self.dialect {
            Dialect::Posix => self.write_posix_headers(member)?,
            Dialect::Gnu => self.write_gnu_headers(member)?,
        }
        let out = self.builder.get_mut();
        write_content(out)?;
        let size = member.stored_size();
        let padding = size.next_multiple_of(BLOCK as u64) - size;
        Ok(out.write_all(&[0; BLOCK][..padding as usize])?)
    }

    pub fn finish(self) -> Result<W> {
        let mut out = self.builder.into_inner()?;
        out.flush()?;
        Ok(out)
    }

    /// Fills in the fields that both dialects write alike.
    fn fill(&self, mut header: Header, member: &Member) -> Header {
        header.set_mode(member.mode);
        header.set_uid(member.uid.into());
        header.set_gid(member.gid.into());
        header.set_mtime(self.time);
        header.set_size(member.stored_size());
        header
    }

    fn write_posix_headers(&mut self, member: &Member) -> Result<()> {
        let mut header = self.fill(Header::new_ustar(), member);
        let mut records = Vec::new();
        if let Some(acl) = &member.acl {
            records.push(("SCHILY.acl.access", acl.as_bytes()));
        }
        // A name that does not fit may be left partly written in the header, so it is tried on a copy first.
        if header.clone().set_path(member.name).is_ok() {
            header.set_path(member.name)?;
        } else {
            header.set_path(LONG_NAME)?;
            records.push(("path", member.name.as_bytes()));
        }
        match member.kind {
            MemberKind::Directory => header.set_entry_type(EntryType::Directory),
            MemberKind::File { .. } => header.set_entry_type(EntryType::Regular),
            MemberKind::Link { target } => {
                header.set_entry_type(EntryType::Symlink);
                if header.set_link_name_literal(target).is_err() {
                    header.set_link_name_literal(LONG_NAME)?;
                    records.push(("linkpath", target.as_bytes()));
                }
            }
            MemberKind::SparseFile { .. } => bail!("a sparse file needs GNU tar's format"),
        }
        header.set_cksum();
        self.builder.append_pax_extensions(records)?;
        Ok(self.builder.get_mut().write_all(header.as_bytes())?)
    }

    fn write_gnu_headers(&mut self, member: &Member) -> Result<()> {
        ensure!(member.acl.is_none(), "an ACL needs the POSIX tar format");
        let mut header = self.fill(Header::new_gnu(), member);
        let mut more_extents = Vec::new();
        match member.kind {
            MemberKind::Directory => header.set_entry_type(EntryType::Directory),
            // An empty type means a plain file too. Filling it in would change the digest of every
            // image archive, and so make an update replace them all.
            MemberKind::File { .. } => {}
            MemberKind::Link { target } => {
                header.set_entry_type(EntryType::Symlink);
                header.set_link_name_literal(target)?;
            }
            MemberKind::SparseFile { size, extents } => {
                more_extents = list_extents(&mut header, size, extents)?;
            }
        }
        self.builder
            .append_data(&mut header, member.name, io::empty())?;
        Ok(self.builder.get_mut().write_all(&more_extents)?)
    }
}

/// Makes `header` that of a sparse file. Returns the blocks that list the extents for which the
/// header has no room.
fn list_extents(header: &mut Header, size: u64, extents: &[Range<u64>]) -> Result<Vec<u8>> {
    let mut rest = extents.iter();
    // This returns whether more extents follow.
    let mut fill = |slots: &mut [GnuSparseHeader]| {
        for (slot, extent) in slots.iter_mut().zip(&mut rest) {
            slot.set_offset(extent.start);
            slot.set_length(extent.end - extent.start);
        }
        rest.len() > 0
    };
    header.set_entry_type(EntryType::GNUSparse);
    let fields = header
        .as_gnu_mut()
        .context("a GNU header is of another kind")?;
    let mut is_extended = fill(&mut fields.sparse);
    fields.set_real_size(size);
    fields.set_is_extended(is_extended);
    let mut blocks = Vec::new();
    while is_extended {
        let mut block = GnuExtSparseHeader::new();
        is_extended = fill(&mut block.sparse);
        block.set_is_extended(is_extended);
        blocks.extend(block.as_bytes());
    }
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only_member(archive: &[u8]) -> (String, Vec<u8>) {
        let mut archive = tar::Archive::new(archive);
        let mut entries = archive.entries().unwrap();
        let mut entry = entries.next().unwrap().unwrap();
        let mut content = Vec::new();
        entry.read_to_end(&mut content).unwrap();
        assert!(entries.next().is_none());
        (entry.path().unwrap().display().to_string(), content)
    }

    #[test]
    fn both_dialects_keep_a_long_name() {
        let name = format!("blobs/sha512/{}", "a".repeat(128));
        for dialect in [Dialect::Posix, Dialect::Gnu] {
            let mut tar = TarWriter::new(Vec::new(), dialect, 0);
            tar.text(&name, "text").unwrap();
            assert_eq!(
                only_member(&tar.finish().unwrap()),
                (name.clone(), b"text".into())
            );
        }
    }

    #[test]
    fn a_gnu_file_has_an_empty_type() {
        let mut tar = TarWriter::new(Vec::new(), Dialect::Gnu, 0);
        tar.text("name", "text").unwrap();
        let archive = tar.finish().unwrap();
        assert_eq!(
            Header::from_byte_slice(&archive[..BLOCK]).as_old().linkflag,
            [0]
        );
    }

    #[test]
    fn a_sparse_file_may_have_more_extents_than_its_header_holds() {
        let size = 30 * 1024;
        let mut extents: Vec<_> = (0..size)
            .step_by(1024)
            .map(|start| start..start + 512)
            .collect();
        extents.push(size..size);
        let extents = &extents;
        let member = Member::new("disk", MemberKind::SparseFile { size, extents });
        let mut tar = TarWriter::new(Vec::new(), Dialect::Gnu, 0);
        tar.add(&member, io::repeat(1).take(size / 2)).unwrap();
        let (_, content) = only_member(&tar.finish().unwrap());
        assert_eq!(content, [[1; 512], [0; 512]].concat().repeat(30));
    }

    #[test]
    fn content_of_another_size_is_an_error() {
        let mut tar = TarWriter::new(Vec::new(), Dialect::Posix, 0);
        assert!(tar.file("name", 5, &b"four"[..]).is_err());
    }
}
