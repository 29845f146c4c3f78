//! Turns the downloads of the spec's `files` into entries of the Plan.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::error::{Faults, did_you_mean};
use nodebake_core::plan::{
    Access, Action, Content, Entry, HostFile, ImagePath, Lines, OnChange, Outline, Reference,
    Unresolved,
};
use nodebake_core::report::Warning;

use super::downloaded::Downloaded;
use super::program::Program;
use crate::fetch::archive::{self, Member, Members};
use crate::fetch::{Download, NeededDownload};
use crate::node::Node;
use crate::node::steps::{PlannedNode, kind_of_download, on_change_of_unpacked};
use crate::node::templates::Templates;
use crate::spec::FileSpec;

/// One item of a node's `files` that has a `url`.
struct Item<'a> {
    node: &'a Node<'a>,
    position: String,
    spec: &'a FileSpec,
    download: Download,
}

pub fn needed_downloads(node: &Node, outline: &Outline) -> Vec<NeededDownload> {
    let items = (outline.unresolved.iter()).filter_map(|file| Item::of(node, file));
    items
        .map(|item| NeededDownload::File(item.download))
        .collect()
}

/// Moves each download that is cached into the Plan. The others stay unresolved.
pub fn place_user_files(
    planned: &mut PlannedNode,
    downloaded: &Downloaded,
    templates: &Templates,
) -> Result<()> {
    let PlannedNode {
        node,
        outline,
        warnings,
        ..
    } = planned;
    let mut faults = Faults::default();
    let mut waiting = Vec::new();
    let downloads = (outline.unresolved).extract_if(.., |file| {
        matches!(file.reference, Reference::Download { .. })
    });
    for mut file in downloads.collect::<Vec<_>>() {
        let item = Item::of(node, &file).context("a download is not among the node's files")?;
        let stated = NeededDownload::File(item.download.clone()).stated();
        let pin = stated.or_else(|| downloaded.locked_digests.get(&item.download).cloned());
        let line = (item.describe(&file), pin.as_ref().map(Digest::to_string));
        let lines = Some(Lines::from_iter([line]));
        outline.set(
            file.step,
            "the downloads of files",
            OnChange::NOTHING,
            lines,
        );
        match downloaded.user_files.get(&item.download) {
            Some(folder) if item.spec.unpack => {
                faults.note(item.unpack(&file, folder, outline, templates))?;
            }
            Some(path) => {
                let placed = faults.note(item.place(&file, path, outline))?;
                warnings.extend(placed.flatten());
            }
            None => {
                if let Reference::Download { locked, .. } = &mut file.reference {
                    // A file in an image is compared by its own SHA-256.
                    *locked = pin.filter(|pin| {
                        !item.download.is_archive && pin.algorithm() == Digest::of("").algorithm()
                    });
                }
                file.follows_setting = true;
                waiting.push(file);
            }
        }
    }
    outline.unresolved.extend(waiting);
    faults.check()
}

impl<'a> Item<'a> {
    fn of(node: &'a Node<'a>, file: &Unresolved) -> Option<Self> {
        let Reference::Download { name, item, .. } = &file.reference else {
            return None;
        };
        let spec = node.spec.files.get(*item)?;
        let values = node.placeholders();
        let download = Download {
            name: name.clone(),
            url: values.in_url(spec.url.as_ref()?).0,
            checksum: (spec.checksum.as_ref()).map(|checksum| values.in_checksum(checksum)),
            is_archive: spec.unpack || spec.member.is_some(),
            is_in_files: true,
        };
        Some(Self {
            node,
            position: item.to_string(),
            spec,
            download,
        })
    }

    fn fault(&self, key: &str, message: String) -> anyhow::Error {
        self.node.fault(&["files", &self.position, key], message)
    }

    fn member(&self) -> Option<String> {
        let pattern = self.spec.member.as_ref()?;
        Some(self.node.placeholders().in_text(pattern))
    }

    /// All that decides what the download gives, so that two specs can be compared without it.
    fn describe(&self, file: &Unresolved) -> String {
        let start = format!("{} from", file.path);
        let url = &self.download.name;
        if let Some(member) = self.member() {
            return format!("{start} {member} in {url}");
        }
        if !self.spec.unpack {
            return format!("{start} {url}");
        }
        let Access { uid, gid, .. } = &file.access;
        let mode = self.spec.mode.map(|mode| format!(", mode {:04o}", mode.0));
        format!(
            "{start} {url} (unpacked, stripComponents {}, owner {uid}:{gid}{})",
            self.spec.strip_components,
            mode.unwrap_or_default()
        )
    }

    /// Adds the one file. `cached` is the download, or the folder that its archive was unpacked to.
    fn place(
        &self,
        file: &Unresolved,
        cached: &Path,
        outline: &mut Outline,
    ) -> Result<Option<Warning>> {
        let source = match self.member() {
            Some(member) => cached.join(self.find(&member, &archive::members(cached)?)?),
            None => cached.to_owned(),
        };
        let entry = file.entry(file.path.clone(), content_of(&source)?);
        outline.plan.entries.push(entry);
        self.check_program(&file.path, &Program::read(&source)?)
    }

    /// Returns the name under which the archive's file is stored.
    fn find(&self, member: &str, members: &Members) -> Result<String> {
        let url = &self.download.name;
        let found = archive::relative(member).ok();
        let message = match found.and_then(|path| members.get(&path)) {
            Some(Member::File { stored_as, .. }) => return Ok(stored_as.clone()),
            Some(Member::Link(target)) => {
                format!("{member} in {url} is a link to {target}; name the file that it leads to")
            }
            Some(Member::Directory) => {
                format!("{member} in {url} is a folder; name a file, or use `unpack`")
            }
            None => format!(
                "{url} holds no {member}; give the file's whole path in the archive{}",
                did_you_mean(member, members.keys().map(String::as_str))
            ),
        };
        Err(self.fault("member", message))
    }

    fn check_program(&self, path: &ImagePath, program: &Program) -> Result<Option<Warning>> {
        let node = self.node;
        if !program.is_program() || !node.is_linux() {
            return Ok(None);
        }
        let (cause, remedy) = match self.spec.mode {
            None => (
                format!("{path} is a program, but the default mode lets nobody run it"),
                "add mode: \"0755\", or state another mode",
            ),
            Some(mode) if mode.0 & 0o111 != 0 && program.for_node(node).is_err() => (
                format!("{path} is not built for linux/{}", node.arch),
                "put {arch} or {machine} in the URL",
            ),
            Some(_) => return Ok(None),
        };
        let keys = ["files", &self.position, "url"];
        Ok(Some(node.warning(&keys, cause, remedy)))
    }

    /// Adds all of the archive that was unpacked to `folder`.
    fn unpack(
        &self,
        file: &Unresolved,
        folder: &Path,
        outline: &mut Outline,
        templates: &Templates,
    ) -> Result<()> {
        let mut members = self.in_image(&file.path, archive::members(folder)?)?;
        for claim in outline.claims() {
            let is_directory = matches!(members.get(claim.path), Some(Member::Directory));
            if members.remove(claim.path).is_some() && !(is_directory && claim.is_directory) {
                let message = format!(
                    "the archive holds {}, which step `{}` writes too; choose another path, or take single files with `member`",
                    claim.path, claim.step
                );
                return Err(self.fault("unpack", message));
            }
        }
        let access = |mode| Access {
            mode,
            ..file.access.clone()
        };
        for (path, member) in members {
            outline.discarded.insert(path.clone());
            let on_change = match member {
                Member::Directory => OnChange::NOTHING,
                _ => on_change_of_unpacked(self.node, templates, &path),
            };
            let action = match member {
                Member::Directory => Action::Directory {
                    path,
                    access: access(0o755),
                },
                Member::Link(target) => Action::Link { path, target },
                Member::File {
                    stored_as,
                    is_executable,
                    ..
                } => {
                    let usual_mode = if is_executable { 0o755 } else { 0o644 };
                    let mode = self.spec.mode.map_or(usual_mode, |mode| mode.0);
                    Action::File {
                        path,
                        access: access(mode),
                        content: content_of(&folder.join(stored_as))?,
                        kind: kind_of_download(mode),
                    }
                }
            };
            outline.plan.entries.push(Entry {
                step: file.step,
                action,
                on_change,
            });
        }
        Ok(())
    }

    /// The archive's entries by their paths below `root`, with the folders that the archive only implies.
    fn in_image(&self, root: &ImagePath, members: Members) -> Result<BTreeMap<ImagePath, Member>> {
        let url = &self.download.name;
        let fault = |message| self.fault("unpack", message);
        let stripped = usize::from(self.spec.strip_components);
        let mut placed = BTreeMap::new();
        for (name, member) in members {
            let Some(below) = name.splitn(stripped + 1, '/').nth(stripped) else {
                continue;
            };
            let path = format!("{root}/{below}").parse::<ImagePath>();
            let path = path.map_err(|cause| fault(format!("in {url}, {cause}")))?;
            let folders = path.ancestors().take_while(|folder| folder != root);
            let folders = folders.map(|folder| (folder, Member::Directory));
            for (path, member) in folders
                .collect::<Vec<_>>()
                .into_iter()
                .chain([(path, member)])
            {
                let is_directory = matches!(member, Member::Directory);
                match placed.insert(path.clone(), member) {
                    None => {}
                    Some(Member::Directory) if is_directory => {}
                    Some(_) => {
                        return Err(fault(format!(
                            "{url} has two entries for {path}, or one below a link or a file; lower `stripComponents`, or take single files with `member`"
                        )));
                    }
                }
            }
        }
        if placed.is_empty() {
            return Err(fault(format!(
                "{url} holds nothing to unpack; check the URL, or lower `stripComponents`"
            )));
        }
        Ok(placed)
    }
}

fn content_of(path: &Path) -> Result<Content> {
    let metadata = path.metadata();
    let metadata = metadata.with_context(|| format!("reading {}", path.display()))?;
    Ok(Content::Host(HostFile::new(path, &metadata)))
}
