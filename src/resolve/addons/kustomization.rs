//! A kustomization, built by the real `kustomize`.
//!
//! kustomize would download remote resources anew each time. So they are downloaded and locked
//! first, and it builds a twin of the folders in which they are files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::{Item, absent};
use crate::error::{bad_input, refuse};
use crate::fetch::Remote;
use crate::inputs::host::{file_name, unreadable};
use crate::inputs::manifests::{self, Addon};
use crate::publish::Scratch;

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LISTS: [&str; 3] = ["bases", "components", "resources"];
const MAX_FOLDERS: usize = 500;

struct Twin<'a> {
    root: &'a Path,
    folders: usize,
    remotes: Vec<(Remote, Option<PathBuf>)>,
}

fn is_remote(entry: &str) -> bool {
    entry.contains("://") || entry.starts_with("git@") || entry.starts_with("github.com/")
}

impl Item<'_> {
    pub(super) fn kustomization(&self, target: &str) -> Result<Addon> {
        const NAME: &str = "kustomization";
        if is_remote(target) {
            let remote = Remote::kustomization(target);
            return match self.download(&remote)? {
                Some(file) => self.parsed(NAME, &remote.name, self.text(&file)?),
                None => Ok(absent(NAME, remote)),
            };
        }
        let (folder, scratch) = (self.spec.host_path(target), Scratch::for_sockets()?);
        let folder =
            (folder.canonicalize()).map_err(|error| unreadable(&self.place, &folder, &error))?;
        let mut twin = Twin {
            root: scratch.path(),
            folders: 0,
            remotes: Vec::new(),
        };
        let copy = self.mirror(&folder, &mut twin)?;
        if let Some((remote, _)) = twin.remotes.iter().find(|(_, file)| file.is_none()) {
            return Ok(absent(NAME, remote.clone()));
        }
        let mut command = Command::new("kustomize");
        match twin.remotes.is_empty() {
            true => command.arg("build").arg(folder),
            // The twin's files are links, which lead out of it.
            false => command
                .args(["build", "--load-restrictor=LoadRestrictionsNone"])
                .arg(copy),
        };
        self.parsed(NAME, target, self.run(&mut command)?)
    }

    /// Makes the twin of one folder, and returns its path.
    fn mirror(&self, folder: &Path, twin: &mut Twin) -> Result<PathBuf> {
        let (place, shown) = (&self.place, folder.display());
        let file = NAMES
            .iter()
            .map(|it| folder.join(it))
            .find(|it| it.is_file());
        let file = file.ok_or_else(|| {
            bad_input!("{place}: {shown} has no kustomization.yaml; name the folder that has one")
        })?;
        twin.folders += 1;
        if twin.folders > MAX_FOLDERS {
            refuse!(
                "{place}: it takes in more than {MAX_FOLDERS} kustomizations; see whether {shown} takes in itself"
            );
        }
        let copy = twin.root.join(twin.folders.to_string());
        fs::create_dir(&copy)?;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if !NAMES.contains(&&*file_name(&path)) {
                symlink(&path, copy.join(path.file_name().unwrap_or_default()))?;
            }
        }
        let text = self.text(&file)?;
        let documents = manifests::documents(&text, &format!("{place}: {}", file.display()))?;
        let mut settings = documents
            .into_iter()
            .next()
            .map(|it| it.value)
            .unwrap_or_default();
        for list in LISTS {
            for entry in settings
                .get_mut(list)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                let written = entry.as_str().unwrap_or_default().to_owned();
                let local = folder.join(&written);
                if is_remote(&written) && list == "components" {
                    refuse!(
                        "{place}: {}: a remote component cannot be locked; copy it into a folder",
                        file.display()
                    );
                } else if is_remote(&written) {
                    let remote = Remote::resource(&written);
                    let (name, found) = (
                        format!(".remote-{}.yaml", twin.remotes.len()),
                        self.download(&remote)?,
                    );
                    found
                        .as_ref()
                        .map(|it| fs::copy(it, copy.join(&name)))
                        .transpose()?;
                    twin.remotes.push((remote, found));
                    *entry = name.into();
                } else if local.is_dir() && !written.is_empty() {
                    *entry = format!(
                        "../{}",
                        file_name(&self.mirror(&local.canonicalize()?, twin)?)
                    )
                    .into();
                }
            }
        }
        fs::write(copy.join(NAMES[0]), settings.to_string())?;
        Ok(copy)
    }
}
