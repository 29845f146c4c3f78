//! The user's `files`.

use anyhow::Result;

use super::{Builder, Context, Gate, Step};
use crate::inputs::{Source, images_in};
use crate::plan::{Access, Action, Content, FileKind, ImagePath};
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

fn files(cx: &Context, out: &mut Builder) -> Result<()> {
    for (index, (file, sources)) in cx
        .node
        .spec
        .files
        .iter()
        .zip(&cx.user_files.sources)
        .enumerate()
    {
        let index = index.to_string();
        let fault = |message: String| cx.node.fault(&["files", &index], message);
        let path = &file.path.0;
        // A folder may be copied into a directory that a step makes.
        if let Some(claim) = out
            .outline
            .claims()
            .find(|it| it.path == path && !it.is_directory)
        {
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
            (Some(text), None, None) => place(
                out,
                file,
                path.as_str(),
                owner,
                false,
                Content::Bytes(text.clone().into()),
            )?,
            (None, Some(_), None) => copy(out, file, owner, sources)?,
            (None, None, Some(target)) if !target.is_empty() => {
                out.link(path.as_str(), target.to_string())?
            }
            _ => {
                return Err(fault(
                    "give exactly one of `content`, `source` and `link`".into(),
                ));
            }
        }
        let is_open = file.mode.is_none_or(|mode| mode.0 & 0o004 != 0);
        if cx.node.is_linux() && is_open && path.as_path().starts_with(&cx.node.layout.manifests) {
            out.outline
                .images
                .extend(file.content.iter().flat_map(|text| images_in(text)));
        }
    }
    Ok(())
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
    out: &mut Builder,
    file: &FileSpec,
    (uid, gid): (u32, u32),
    sources: &[(String, Source)],
) -> Result<()> {
    for (below, source) in sources {
        let path = ImagePath::new(format!("{}/{below}", file.path))?;
        match source {
            Source::Directory if out.outline.claims().any(|claim| *claim.path == path) => {}
            Source::Directory => out.add(Action::Directory {
                path,
                access: Access {
                    uid,
                    gid,
                    ..Access::root(0o755)
                },
            }),
            Source::Link(target) => out.link(path.as_str(), target)?,
            Source::File {
                file: host,
                executable,
            } => {
                place(
                    out,
                    file,
                    path.as_str(),
                    (uid, gid),
                    *executable,
                    Content::Host(host.clone()),
                )?;
            }
        }
    }
    Ok(())
}

fn place(
    out: &mut Builder,
    file: &FileSpec,
    path: &str,
    (uid, gid): (u32, u32),
    executable: bool,
    content: Content,
) -> Result<()> {
    let mode = file
        .mode
        .map_or(if executable { 0o755 } else { 0o644 }, |mode| mode.0);
    let access = Access {
        uid,
        gid,
        ..Access::root(mode)
    };
    let kind = match mode & 0o004 {
        0 => FileKind::Secret,
        _ => FileKind::Configuration,
    };
    out.file_with(path, access, kind, content)
}
