//! What a bake was asked to do: the spec's files, their commit, and the options that change the nodes.
//!
//! This is read when the spec is loaded, so that an edit during the bake is not taken for its input.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nodebake_core::digest::Digest;
use nodebake_core::plan::public_url;
use nodebake_core::publish::parent;
use nodebake_core::report::Reporter;
use nodebake_core::tool::Process;
use nodebake_core::{secrets, text};

use crate::fetch::NeededDownload;
use crate::job::project::Inputs;
use crate::spec::Spec;

#[derive(Clone, Default)]
pub struct Recipe {
    pub(super) files: Vec<SpecFile>,
    pub(super) commit: Option<Commit>,
    /// The values of each option that was given, by its name in the statement.
    pub(super) options: BTreeMap<&'static str, Vec<String>>,
    pub(super) base_url: Option<String>,
}

/// A layer of the spec, the inventory or a variable file.
#[derive(Clone)]
pub(super) struct SpecFile {
    /// The path from the spec's folder.
    pub name: String,
    /// A folder has no digest. Nor has a file with a secret in it, as a short secret could be
    /// guessed from the digest.
    pub digest: Option<Digest>,
}

#[derive(Clone)]
pub(super) struct Commit {
    pub id: String,
    /// The URL of the remote `origin`.
    pub repository: Option<String>,
    /// Whether a tracked file differs from the commit, or git does not track one of the spec's files.
    pub has_changes: bool,
}

impl Recipe {
    pub fn read(spec: &Spec, inputs: &Inputs, report: &dyn Reporter) -> Result<Self> {
        let layers = &inputs.layers;
        let paths = spec.layer_files.iter().map(|file| &file.path);
        let paths = paths
            .chain(&layers.inventory)
            .chain(&layers.var_files)
            .map(std::path::absolute);
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let paths: Vec<_> = paths.iter().map(|path| path.as_path()).collect();
        let dir = spec.host_path(".").canonicalize()?;
        let written = spec.written(&[]).map(|tree| tree.secrets());
        let has_secret = (written.iter().flatten()).any(|(_, secret)| !secret.is_referenced());
        let files = paths.iter().enumerate().map(|(index, path)| {
            let bytes = match spec.layer_files.get(index) {
                _ if has_secret => None,
                Some(file) => Some(file.bytes.clone()),
                None if path.is_file() => Some(text::bytes(path)?),
                None => None,
            };
            Ok(SpecFile::new(name_from(&dir, path), bytes))
        });

        // The value of a setting may be a secret, so only its path is kept.
        let settings = layers.set.iter().filter_map(|set| set.split('=').next());
        let templates = inputs.templates.iter().map(|path| name_from(&dir, path));
        let mut options = BTreeMap::from([
            ("set", settings.map(String::from).collect()),
            ("tags", inputs.filter.tags.clone()),
            ("skipTags", inputs.filter.skip_tags.clone()),
            ("templates", templates.collect()),
        ]);
        options.retain(|_, values| !values.is_empty());

        let commit = Commit::read(&dir, &paths, report).unwrap_or_else(|error| {
            report.notice(&format!("the provenance names no commit: {error:#}"));
            None
        });
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            commit,
            options,
            base_url: None,
        })
    }

    pub fn on_base(&self, download: Option<NeededDownload>) -> Self {
        let url = download.and_then(|download| download.url());
        Self {
            base_url: url.as_deref().map(public_url),
            ..self.clone()
        }
    }
}

impl SpecFile {
    fn new(name: String, bytes: Option<Vec<u8>>) -> Self {
        // The file may hold a secret that is not in the merged spec, as a later layer replaced it.
        let public = bytes.filter(|bytes| !secrets::is_in_text(&without_references(bytes)));
        Self {
            name,
            digest: public.map(Digest::of),
        }
    }
}

/// A line such as `password: {fromEnv: NAME}` only refers to its secret.
fn without_references(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let is_reference = |line: &str| line.contains("fromEnv") || line.contains("fromFile");
    let lines = text.split_inclusive('\n');
    lines.filter(|line| !is_reference(line)).collect()
}

fn name_from(dir: &Path, path: &Path) -> String {
    let name = Path::new(path.file_name().unwrap_or_default());
    let folder = parent(path).canonicalize().ok();
    let folder = folder.and_then(|folder| pathdiff::diff_paths(folder, dir));
    let path = folder.unwrap_or_default().join(name);
    path.to_string_lossy().into_owned()
}

impl Commit {
    /// Returns `None` if `dir` is in no repository.
    fn read(dir: &Path, files: &[&Path], report: &dyn Reporter) -> Result<Option<Self>> {
        if !dir.ancestors().any(|folder| folder.join(".git").exists()) {
            return Ok(None);
        }
        let git = |arguments: &[&str], files: &[&Path]| {
            let mut command = Command::new("git");
            command.args(["--no-optional-locks", "--literal-pathspecs", "-C"]);
            command.arg(dir).args(arguments).args(files);
            Process::start(&mut command, "install it")?.finish(report.cancellation())
        };
        let arguments = [
            "status",
            "--porcelain=v2",
            "--branch",
            "--untracked-files=no",
        ];
        let status = git(&arguments, &[])?.map_err(anyhow::Error::msg)?;
        let id = (status.lines()).find_map(|line| line.strip_prefix("# branch.oid "));
        let id = id.filter(|id| *id != "(initial)");
        let are_tracked = git(&["ls-files", "--error-unmatch", "--"], files)?.is_ok();
        let remote = git(&["config", "--get", "remote.origin.url"], &[])?.ok();
        Ok(Some(Self {
            id: id.context("the repository has none yet")?.to_owned(),
            repository: remote.as_deref().and_then(repository_url),
            has_changes: !are_tracked || status.lines().any(|line| !line.starts_with('#')),
        }))
    }
}

/// Git also takes `USER@HOST:PATH`, which means ssh, and a path of this machine, which is left out.
fn repository_url(remote: &str) -> Option<String> {
    let remote = remote.trim();
    if remote.contains("://") {
        return (!remote.starts_with("file:")).then(|| public_url(remote));
    }
    let (host, path) = remote.split_once(':')?;
    let path = path.trim_start_matches('/');
    (!host.contains('/')).then(|| public_url(&format!("ssh://{host}/{path}")))
}
