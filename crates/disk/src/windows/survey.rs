//! Compares a Plan's paths with a volume's. What `verify` reports is what `bake` would change.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nodebake_core::digest::Hasher;
use nodebake_core::plan::windows::{Item, Shape, tree};
use nodebake_core::plan::{Content, ImagePath, Plan};
use nodebake_core::rootfs::{Body, Changes, Creation, Finding, Kind, ReadFs, Stat};

use super::Caseless;
use super::ntfs::{self, Attribute, DESCRIPTOR, REPARSE_POINT};
use crate::guestfs::{Appliance, in_sysroot};

/// The largest file that is hashed on the host. Hashing a larger file in the appliance is quicker
/// than fetching it.
const SMALL: u64 = 256 << 10;

#[derive(Default)]
pub struct Findings {
    pub differences: Vec<Finding>,
    /// The first difference that a bake must not fix.
    pub obstacle: Option<Finding>,
    pub changes: Changes,
    /// The attributes to set once the changes are made.
    pub attributes: Vec<Attribute>,
}

pub struct Survey<'a> {
    pub files: &'a Caseless<'a>,
    /// This is `None` for a rendered tree, which holds only directories and files.
    pub appliance: Option<&'a Appliance>,
    /// Whether a file is known to have its content already.
    pub is_written: &'a dyn Fn(&ImagePath) -> bool,
}

enum Verdict {
    Right,
    /// The path is wrong for this reason, and must be replaced with this body.
    Replace(&'static str, Body),
    /// The file is wrong for this reason, and must get these bytes.
    Rewrite(&'static str, Vec<u8>),
    /// The path is wrong for this reason, and a bake must not change it.
    Obstacle(&'static str),
}

impl Survey<'_> {
    pub fn run(&self, plan: &Plan) -> Result<Findings> {
        let mut found = Findings::default();
        for (path, item) in tree(plan)? {
            let (real, stat) = self.files.locate(path.as_path())?;
            let difference = |problem: &str| Finding::new(&path, problem);
            match self.compare(&path, &item, &real, stat)? {
                Verdict::Right => {
                    if item.enforced
                        && !self.has_attribute(&real, DESCRIPTOR, &ntfs::descriptor(&item))?
                    {
                        let problem = format!("has permissions that differ from {}", item.sddl());
                        found.differences.push(difference(&problem));
                        found.protect(real, &item);
                    }
                }
                Verdict::Replace(problem, body) => {
                    found.differences.push(difference(problem));
                    found.changes.removals.extend(stat.map(|_| real.clone()));
                    found.create(real, &item, body);
                }
                Verdict::Rewrite(problem, bytes) => {
                    found.differences.push(difference(problem));
                    found.changes.rewrites.push((real, bytes));
                }
                Verdict::Obstacle(problem) => {
                    found.differences.push(difference(problem));
                    found.obstacle.get_or_insert(difference(problem));
                }
            }
        }
        Ok(found)
    }

    fn compare(
        &self,
        path: &ImagePath,
        item: &Item,
        real: &Path,
        stat: Option<Stat>,
    ) -> Result<Verdict> {
        use Verdict::{Obstacle, Replace, Right};
        const MISSING: &str = "is missing";
        let kind = stat.map(|stat| stat.kind);
        let content = match (item.shape, kind) {
            (Shape::Directory | Shape::Link(_), None) => {
                return Ok(Replace(MISSING, Body::Directory));
            }
            (Shape::Directory, Some(Kind::Directory)) => return Ok(Right),
            (Shape::Directory, Some(Kind::Link)) => {
                return Ok(Obstacle("is a link or a junction, not a directory"));
            }
            (Shape::Directory, Some(_)) => return Ok(Obstacle("is a file, not a directory")),
            (Shape::Link(target), Some(kind)) => return self.compare_link(real, kind, target),
            (Shape::Batch(line, None), Some(_)) => return self.compare_batch(real, kind, line),
            (_, Some(Kind::Directory)) => return Ok(Obstacle("is a directory, not a file")),
            (Shape::File(content), _) => Cow::Borrowed(content),
            (Shape::Batch(line, content), _) => {
                let mut bytes = with_line(line, &[]);
                if let Some(content) = content {
                    content.copy_to(&mut bytes, &Default::default())?;
                }
                Cow::Owned(Content::Bytes(bytes))
            }
        };
        let problem = match stat {
            None => MISSING,
            // A file that CompactOS compressed also shows as a link. A write through it would land
            // in a stray file.
            Some(stat) if stat.kind != Kind::File => "is a link, or is compressed by Windows",
            Some(stat) if stat.size != content.size() => "has other content",
            Some(_) if (self.is_written)(path) || self.has_content(real, &content)? => {
                return Ok(Right);
            }
            Some(_) => "has other content",
        };
        Ok(Replace(problem, Body::File(content.into_owned())))
    }

    fn compare_link(&self, real: &Path, kind: Kind, target: &str) -> Result<Verdict> {
        Ok(match kind {
            Kind::Link if self.has_attribute(real, REPARSE_POINT, &ntfs::link(target))? => {
                Verdict::Right
            }
            // ntfs-3g would make it a link all the same, and hide its files.
            Kind::Directory if !self.files.list(real)?.is_empty() => {
                Verdict::Obstacle("is a directory with files in it, not a link")
            }
            _ => Verdict::Replace(
                "is not the directory link that it should be",
                Body::Directory,
            ),
        })
    }

    fn compare_batch(&self, real: &Path, kind: Option<Kind>, line: &str) -> Result<Verdict> {
        if kind != Some(Kind::File) {
            return Ok(Verdict::Obstacle(
                "is not a plain file, or is compressed by Windows (`compact /u` undoes that)",
            ));
        }
        let script = self.files.view().bytes(real)?.unwrap_or_default();
        Ok(if script.contains(&0) {
            Verdict::Obstacle("is UTF-16 text, which cmd.exe cannot run")
        } else if String::from_utf8_lossy(&script)
            .lines()
            .any(|existing| existing == line)
        {
            Verdict::Right
        } else {
            Verdict::Rewrite(
                "does not run the first-boot script",
                with_line(line, &script),
            )
        })
    }

    /// Whether an NTFS attribute has this value. A rendered tree has no attributes, and always
    /// passes.
    fn has_attribute(&self, real: &Path, name: &str, value: &[u8]) -> Result<bool> {
        match self.appliance {
            Some(appliance) => Ok(ntfs::read(appliance, real, name)?.as_deref() == Some(value)),
            None => Ok(true),
        }
    }

    fn has_content(&self, real: &Path, content: &Content) -> Result<bool> {
        let wanted = sha256(|out| content.copy_to(out, &Default::default()))?;
        let found = match self.appliance.filter(|_| content.size() > SMALL) {
            Some(appliance) => appliance.sh(&format!("sha256sum <{}", in_sysroot(real)))?,
            None => sha256(|out| self.files.copy_out(real, out))?,
        };
        Ok(found.starts_with(&wanted))
    }
}

impl Findings {
    fn protect(&mut self, path: PathBuf, item: &Item) {
        self.attributes.push(Attribute {
            path,
            name: DESCRIPTOR,
            value: ntfs::descriptor(item),
        });
    }

    fn create(&mut self, path: PathBuf, item: &Item, body: Body) {
        self.protect(path.clone(), item);
        if let Shape::Link(target) = item.shape {
            self.attributes.push(Attribute {
                path: path.clone(),
                name: REPARSE_POINT,
                value: ntfs::link(target),
            });
        }
        // ntfs-3g ignores the owner and the mode.
        self.changes.creations.push(Creation {
            path,
            uid: 0,
            gid: 0,
            mode: 0o777,
            body,
        });
    }
}

/// Puts `line` at the start of a batch file, because its other lines may end with `exit` or a
/// reboot.
fn with_line(line: &str, others: &[u8]) -> Vec<u8> {
    let others = others.strip_prefix("\u{feff}".as_bytes()).unwrap_or(others);
    [line.as_bytes(), b"\r\n", others].concat()
}

fn sha256(fill: impl FnOnce(&mut Hasher) -> Result<()>) -> Result<String> {
    let mut hasher = Hasher::default();
    fill(&mut hasher)?;
    Ok(hasher.finish().hex().to_owned())
}
