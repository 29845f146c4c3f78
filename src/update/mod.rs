//! A Plan as a bundle for a running node: its files, their digests, and the script that applies them.

mod script;

use std::fmt::Write;

use anyhow::Result;

pub use script::Script;

use crate::error::refuse;
use crate::node::Node;
use crate::plan::{
    Access, Action, Content, Digests, Entry, FileKind, ImagePath, Outline, Plan, Reference,
    Unresolved,
};
use crate::record::VOLATILE;
use crate::report::Reporter;
use crate::rootfs::{Kind, ReadFs};

/// All of a bundle is in this one folder.
const FOLDER: &str = "/nodebake-update";
const STEP: &str = "update";
const MAX_BASE_FILES: usize = 100_000;

/// Patterns for the files whose change takes effect only at the next boot.
pub const BOOT_PATHS: [&str; 11] = [
    "*/nodebake-disk",
    "*/nodebake-disks",
    "/etc/systemd/system/*nodebake-disk.service",
    "/etc/systemd/system/*nodebake-disks.service",
    "/etc/systemd/system/*nodebake-host-keys.service",
    "/etc/systemd/system/*systemd-networkd.service",
    "/etc/hostname",
    "/etc/systemd/network/*",
    "/etc/NetworkManager/*",
    "/etc/network/*",
    "/etc/sysconfig/network-scripts/*",
];

/// Where the script finds the kubectl with which it asks about health. A worker does not keep it.
fn kubectl(node: &Node) -> String {
    match node.spec.is_control_plane() {
        true => node.layout.program("kubectl"),
        false => format!("{VOLATILE}/kubectl"),
    }
}

/// Adds what a bundle needs besides the node's own files.
pub fn add_tools(node: &Node, outline: &mut Outline) -> Result<()> {
    if !node.spec.is_control_plane() {
        outline.unresolved.push(Unresolved {
            step: STEP,
            path: ImagePath::new(kubectl(node))?,
            access: Access::root(0o755),
            kind: FileKind::Program,
            reference: Reference::Program("kubectl".into()),
        });
    }
    Ok(())
}

/// The base's files in `/etc`, one on each line. An update removes none of these, even if a spec
/// once wrote over it: the node may not boot without it.
pub fn base_files(fs: &dyn ReadFs) -> Result<String> {
    let (mut text, mut pending) = (String::new(), fs.entries("/etc")?);
    let mut count = 0;
    while let Some(path) = pending.pop() {
        count += 1;
        if count > MAX_BASE_FILES {
            refuse!("the base's /etc has more files than the limit of {MAX_BASE_FILES}");
        }
        if fs.stat(&path)?.is_some_and(|it| it.kind == Kind::Directory) {
            pending.extend(fs.entries(&path)?);
        } else if let Some(path) = path.to_str().and_then(|it| ImagePath::new(it).ok()) {
            writeln!(text, "{path}")?;
        }
    }
    Ok(text)
}

/// The bundle, as a Plan of private files. `known` has the digests of the host files that are no secret.
pub fn bundle(
    plan: &Plan,
    script: String,
    base_files: &str,
    known: &Digests,
    report: &dyn Reporter,
) -> Result<Plan> {
    let mut files = vec![
        ("apply".to_owned(), Content::Bytes(script.into())),
        ("base-files".to_owned(), Content::Bytes(base_files.into())),
        (
            "contents".to_owned(),
            Content::Bytes(contents(plan)?.into()),
        ),
    ];
    for action in plan.actions() {
        if let Action::File { path, content, .. } = action {
            files.push((format!("files{path}"), content.clone()));
        }
    }
    let secrets = plan.actions().filter(|it| it.is_secret());
    let secrets = Digests::measure(
        secrets.flat_map(Action::host_files),
        &Default::default(),
        report.cancellation(),
    )?;
    let mut sums = String::new();
    for (name, content) in &files {
        let digest = known.of(content).or_else(|_| secrets.of(content))?;
        writeln!(sums, "{}  {name}", digest.hex())?;
    }
    files.push(("SHA256SUMS".to_owned(), Content::Bytes(sums.into())));

    let mut actions = vec![Action::Directory {
        path: ImagePath::new(FOLDER)?,
        access: Access::root(0o700),
    }];
    for (name, content) in files {
        actions.push(Action::File {
            path: ImagePath::new(format!("{FOLDER}/{name}"))?,
            access: Access::root(0o600),
            content,
            kind: FileKind::Secret,
        });
    }
    let entries = actions
        .into_iter()
        .map(|action| Entry { step: STEP, action });
    Ok(Plan {
        entries: entries.collect(),
        ..Plan::new(plan.os)
    })
}

/// A line for each path: its kind, mode, owner, readers or target, and the path, with tabs between.
///
/// The Plan's edits and removals are left out. They make a base into a node that has never run.
fn contents(plan: &Plan) -> Result<String> {
    let mut text = String::new();
    for entry in plan.entries.iter().filter(|entry| entry.step != STEP) {
        let (kind, path, access, extra) = match &entry.action {
            Action::Directory { path, access } => ("directory", path, access, String::new()),
            Action::Link { path, target } => ("link", path, &Access::root(0o777), target.clone()),
            Action::File { path, access, .. } => {
                let readers = access.readers.iter().map(|it| format!("u:{it}:r"));
                ("file", path, access, Vec::from_iter(readers).join(","))
            }
            _ => continue,
        };
        let Access { uid, gid, mode, .. } = access;
        let extra = if extra.is_empty() { "-" } else { &extra };
        writeln!(text, "{kind}\t{mode:o}\t{uid}:{gid}\t{extra}\t{path}")?;
    }
    Ok(text)
}
