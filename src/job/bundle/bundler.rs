//! Puts a bundle together.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use nodebake_core::error::refuse;
use nodebake_core::plan::{Access, Action, Content, Digests, FileKind, ImagePath, Plan};
use nodebake_core::record::Record;
use nodebake_core::report::Reporter;
use nodebake_core::rootfs::{self, ReadFs};

use super::originals;
use super::settings::Settings;
use crate::node::Node;
use crate::node::steps::site_settings;
use crate::node::templates::Templates;

/// All of a bundle is in this one folder.
const FOLDER: &str = "/nodebake-update";
/// The longest path in an update, in bytes. Linux allows 4,095, and the bundle's own folders come
/// before each path.
const MAX_PATH_BYTES: usize = 3800;

/// Makes the bundles for the nodes of one base.
pub struct Bundler<'a> {
    base: &'a dyn ReadFs,
    paths_in_etc: String,
    /// The paths at which a node may hold a file of the spec's in place of the base's.
    pub replaced: BTreeSet<String>,
    /// Whether a rotation is in its trust phase, the only one that gives a node new keys to trust.
    pub brings_new_keys: bool,
    templates: &'a Templates,
}

/// The files of a bundle, by their paths in its folder.
#[derive(Default)]
struct Files {
    all: Vec<(String, Content)>,
    /// The paths on the node of the secret files, one on each line.
    secrets: String,
}

impl Files {
    fn add(&mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.all.push((name.into(), Content::Bytes(bytes.into())));
    }
}

impl<'a> Bundler<'a> {
    pub fn new(base: &'a dyn ReadFs, templates: &'a Templates) -> Result<Self> {
        Ok(Self {
            base,
            paths_in_etc: originals::paths_in_etc(base)?,
            replaced: BTreeSet::new(),
            brings_new_keys: false,
            templates,
        })
    }

    /// The bundle, as a Plan of private files. `known` has the digests of the host files that are
    /// not secret.
    pub fn plan(
        &self,
        node: &Node,
        plan: &Plan,
        record: &Record,
        known: &Digests,
        report: &dyn Reporter,
    ) -> Result<Plan> {
        let mut files = self.own_files(plan)?;
        self.add_scripts(node, &mut files)?;
        let settings = Settings {
            node,
            plan,
            coverage: &record.coverage,
            base: self.base,
            brings_new_keys: self.brings_new_keys,
        };
        for (name, text) in settings.lists()? {
            files.add(name, text);
        }
        self.add_originals(plan, record, &mut files)?;
        files.add("amendment", serde_json::to_string(record)? + "\n");
        files.add("secrets", files.secrets.clone());

        let secret_files = plan
            .actions()
            .filter(|action| action.is_secret())
            .flat_map(Action::host_files);
        let of_secrets =
            Digests::measure(secret_files, &Default::default(), report.cancellation())?;
        let mut sums = String::new();
        for (name, content) in &files.all {
            let digest = known.of(content).or_else(|_| of_secrets.of(content))?;
            writeln!(sums, "{}  {name}", digest.hex())?;
        }
        files.add("SHA256SUMS", sums);
        // The script writes to `applied` once it has succeeded. Unpacking over an earlier bundle
        // empties that file.
        files.add("applied", "");

        let mut actions = vec![Action::Directory {
            path: ImagePath::new(FOLDER)?,
            access: Access::root(0o700),
        }];
        for (name, content) in files.all {
            actions.push(Action::File {
                path: ImagePath::new(format!("{FOLDER}/{name}"))?,
                access: Access::root(0o600),
                content,
                kind: FileKind::Secret,
            });
        }
        Ok(Plan::of_actions(plan.os, "update", actions))
    }

    /// Each file and link of the Plan, at its real path. A link is a file that holds its target.
    fn own_files(&self, plan: &Plan) -> Result<Files> {
        let mut files = Files::default();
        for action in plan.actions() {
            let (path, content) = match action {
                Action::File { path, content, .. } => (path, content.clone()),
                Action::Link { path, target } => (path, Content::Bytes(target.as_bytes().into())),
                _ => continue,
            };
            let real = self
                .base
                .resolve_parent(path.as_path())?
                .display()
                .to_string();
            if real.len() > MAX_PATH_BYTES {
                refuse!(
                    "{real:.60}… is longer than the limit of {MAX_PATH_BYTES} bytes for a path in an update; shorten it, or bake the node"
                );
            }
            if action.is_secret() {
                writeln!(files.secrets, "{real}")?;
            }
            files.all.push((format!("files{real}"), content));
        }
        Ok(files)
    }

    fn add_scripts(&self, node: &Node, files: &mut Files) -> Result<()> {
        for (name, text) in self.templates.scripts("update") {
            files.add(if name == "update.sh" { "apply" } else { name }, text);
        }
        files.add("containers.sh", self.templates.script("containers")?);
        files.add("nodebake-site", self.templates.script("nodebake-site")?);
        files.add("site/nodebake-site", site_settings(node).text()?);
        Ok(())
    }

    fn add_originals(&self, plan: &Plan, record: &Record, files: &mut Files) -> Result<()> {
        // Simulating the bake also refuses whatever a real bake would. The files' extra readers are
        // left out, as a reader may be a user that only a package creates.
        let mut without_readers = plan.clone();
        for entry in &mut without_readers.entries {
            if let Action::File { access, .. } = &mut entry.action {
                access.readers.clear();
            }
        }
        let baked = rootfs::after(self.base, &without_readers)?;
        let originals = originals::find(&baked, record, &self.replaced)?;
        files.add("originals", originals.list);
        files.add("base-paths", self.paths_in_etc.as_str());
        for (path, content) in originals.contents {
            files.add(format!("base{path}"), content);
        }
        Ok(())
    }
}
