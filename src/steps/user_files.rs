//! The user's `files`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Builder, Context, Gate, Step};
use crate::digest::Digest;
use crate::inputs::{Source, SourceFile, images_in};
use crate::plan::{Access, Action, Content, FileKind, ImagePath};
use crate::secrets;
use crate::spec::FileSpec;
use crate::values::Name;

/// The name of the step that writes the spec's `files`.
pub const USER_FILES: &str = "files";

pub const STEPS: &[Step] = &[Step {
    name: USER_FILES,
    summary: "The spec's own `files`",
    tags: &[],
    gate: Gate::when(&[]),
    run: files,
}];

/// One of the regular files that `files` puts in the image.
pub struct UserFile<'a> {
    pub path: String,
    spec: &'a FileSpec,
    /// `None` for one that is given as `content`.
    source: Option<&'a SourceFile>,
}

impl<'a> UserFile<'a> {
    pub fn all(cx: &Context<'a>) -> impl Iterator<Item = Self> {
        let items = cx.node.spec.files.iter().zip(&cx.user_files.sources);
        items.flat_map(|(spec, sources)| {
            let copied = sources
                .iter()
                .filter_map(move |(below, source)| match source {
                    Source::File(source) => Some(Self::new(spec, below, Some(source))),
                    _ => None,
                });
            copied.chain(spec.content.is_some().then(|| Self::new(spec, "", None)))
        })
    }

    fn new(spec: &'a FileSpec, below: &str, source: Option<&'a SourceFile>) -> Self {
        let path = format!("{}/{below}", spec.path)
            .trim_end_matches('/')
            .to_owned();
        Self { path, spec, source }
    }

    /// Empty for a file that is large, or no component's settings.
    pub fn text(&self) -> &'a str {
        let of_source = self.source.map(|it| it.text.as_str());
        of_source
            .or(self.spec.content.as_deref())
            .unwrap_or_default()
    }

    /// Changes with its content. For a large file it changes with the size.
    pub fn digest(&self) -> Digest {
        match self.source {
            Some(it) => (it.digest.clone()).unwrap_or_else(|| Digest::of(it.file.size.to_string())),
            None => Digest::of(self.text()),
        }
    }

    fn has_private_key(&self) -> bool {
        let of_content = || secrets::has_private_key(self.text().as_bytes());
        self.source.map_or_else(of_content, |it| it.has_private_key)
    }

    /// With no `mode`, a file is as private as its source, and a private key always is.
    fn mode(&self) -> u32 {
        let own = self.source.map_or(0o644, |it| it.mode);
        let open = if own & 0o100 == 0 { 0o644 } else { 0o755 };
        let is_private = own & 0o004 == 0
            || self.has_private_key()
            || self.spec.content.as_deref().is_some_and(secrets::is_known);
        (self.spec.mode).map_or(if is_private { open & 0o700 } else { open }, |mode| mode.0)
    }

    pub fn is_secret(&self) -> bool {
        self.mode() & 0o004 == 0
            || self.has_private_key()
            || self
                .spec
                .content
                .as_deref()
                .is_some_and(secrets::is_in_text)
    }

    fn place(&self, cx: &Context, out: &mut Builder, (uid, gid): (u32, u32)) -> Result<()> {
        let access = Access {
            uid,
            gid,
            ..Access::root(self.mode())
        };
        let content = match self.source {
            Some(source) => Content::Host(source.file.clone()),
            None => Content::Bytes(self.text().into()),
        };
        let is_pod = cx.node.is_linux()
            && std::path::Path::new(&self.path).starts_with(&cx.node.layout.manifests);
        if is_pod && self.mode() & 0o004 != 0 {
            out.outline.images.extend(images_in(self.text()));
        }
        let kind = if self.is_secret() {
            FileKind::Secret
        } else {
            FileKind::Configuration
        };
        out.file_with(&self.path, access, kind, content)
    }
}

fn files(cx: &Context, out: &mut Builder) -> Result<()> {
    let items = cx.node.spec.files.iter().zip(&cx.user_files.sources);
    for (index, (file, sources)) in items.enumerate() {
        item(cx, out, &index.to_string(), file, sources).or_else(|error| cx.note(error))?;
    }
    Ok(())
}

fn item(
    cx: &Context,
    out: &mut Builder,
    index: &str,
    file: &FileSpec,
    sources: &[(String, Source)],
) -> Result<()> {
    let fault = |message: String| cx.node.fault(&["files", index], message);
    let path = &file.path.0;
    // A folder may be copied into a directory that a step makes.
    if let Some(claim) = (out.outline.claims()).find(|it| it.path == path && !it.is_directory) {
        let step = claim.step;
        return Err(fault(format!(
            "step `{step}` writes {path} too; choose another path, or leave it out with --skip-tags {step}"
        )));
    }
    let user = &cx.node.spec.user;
    let owner = (
        number(&file.owner, user.uid).map_err(fault)?,
        number(&file.group, user.gid).map_err(fault)?,
    );
    match (&file.content, &file.source, &file.link) {
        (Some(_), None, None) => UserFile::new(file, "", None).place(cx, out, owner),
        (None, Some(_), None) => copy(cx, out, file, owner, sources),
        (None, None, Some(target)) if !target.is_empty() => {
            out.link(path.as_str(), target.to_string())
        }
        _ => Err(fault(
            "give exactly one of `content`, `source` and `link`".into(),
        )),
    }
}

/// An overlay has no base in which to look up other names.
fn number(name: &Option<Name>, kube: u32) -> Result<u32, String> {
    match name.as_deref() {
        None | Some("root") => Ok(0),
        Some("kube") => Ok(kube),
        Some(other) => other.parse().map_err(|_| {
            format!("nodebake does not know the number of `{other}`; give root, kube or a number")
        }),
    }
}

fn copy(
    cx: &Context,
    out: &mut Builder,
    file: &FileSpec,
    (uid, gid): (u32, u32),
    sources: &[(String, Source)],
) -> Result<()> {
    let within = out
        .outline
        .claims()
        .filter(|it| it.path.as_path().starts_with(file.path.0.as_path()));
    let claimed = BTreeSet::from_iter(within.map(|it| it.path.clone()));
    for (below, source) in sources {
        let path = ImagePath::new(format!("{}/{below}", file.path))?;
        match source {
            Source::Directory { .. } if claimed.contains(&path) => {}
            Source::Directory { mode } => {
                let is_private = mode & 0o001 == 0 && file.mode.is_none();
                let access = Access {
                    uid,
                    gid,
                    ..Access::root(if is_private { 0o700 } else { 0o755 })
                };
                out.add(Action::Directory { path, access })
            }
            Source::Link(target) => out.link(path.as_str(), target)?,
            Source::File(source) => {
                UserFile::new(file, below, Some(source)).place(cx, out, (uid, gid))?
            }
        }
    }
    Ok(())
}
