//! A kustomization, built by the real `kustomize`.
//!
//! kustomize would download remote resources and charts again on every build. So nodebake downloads
//! and locks them first, and kustomize builds a copy of the folders that refers to the downloaded
//! files.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use flate2::read::GzDecoder;
use nodebake_core::digest::Digest;
use nodebake_core::document::manifest::{self, text};
use nodebake_core::error::{bad_input, refuse};
use nodebake_core::publish::Scratch;
use serde_json::Value;

use super::chart::kubernetes_version;
use super::item::Item;
use super::rendering::{Prepared, Renderer};
use crate::fetch::Remote;
use crate::node::inputs::host::{file_name, unreadable};

const NAME: &str = "kustomization";
const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LISTS: [&str; 3] = ["bases", "components", "resources"];
const MAX_FOLDERS: usize = 500;
/// The subfolder in which a copied kustomization finds its charts.
const CHART_HOME: &str = ".charts";

/// Copies a kustomization and those that it includes. Their other files become links.
struct Copier<'a> {
    item: &'a Item<'a>,
    root: &'a Path,
    folders: usize,
    downloads: usize,
    /// The first download that is not in the cache.
    first_missing: Option<Remote>,
    has_charts: bool,
}

fn is_remote(entry: &str) -> bool {
    entry.contains("://") || entry.starts_with("git@") || entry.starts_with("github.com/")
}

pub fn prepare(item: &Item, target: &str) -> Result<Prepared> {
    let read = |addon| Ok(Prepared::Read(vec![addon]));
    if is_remote(target) {
        let remote = Remote::kustomization(target);
        return match item.download(&remote)? {
            Some(file) => read(item.parsed(NAME, &remote.name, item.text(&file)?)?),
            None => read(item.absent(NAME, remote)),
        };
    }
    let scratch = Scratch::for_sockets()?;
    let folder = item.spec.host_path(target);
    let folder = folder
        .canonicalize()
        .map_err(|error| unreadable(&item.place, &folder, &error))?;
    let mut copier = Copier {
        item,
        root: scratch.path(),
        folders: 0,
        downloads: 0,
        first_missing: None,
        has_charts: false,
    };
    let copy = copier.copy(&folder)?;
    if let Some(remote) = copier.first_missing {
        return read(item.absent(NAME, remote));
    }
    let mut arguments: Vec<OsString> = vec!["build".into()];
    if copier.downloads == 0 && !copier.has_charts {
        arguments.push(folder.into());
    } else {
        // The copy's files are links, which lead out of it.
        arguments.extend(["--load-restrictor=LoadRestrictionsNone".into(), copy.into()]);
    }
    if !copier.has_charts {
        return read(item.parsed(
            NAME,
            target,
            item.run(Command::new("kustomize").args(arguments))?,
        )?);
    }
    arguments.push("--enable-helm".into());
    arguments.push(format!("--helm-kube-version={}", kubernetes_version(item)).into());
    Ok(Prepared::ToRender(Renderer {
        name: NAME.into(),
        source: target.into(),
        id: format!(
            "{NAME}/{:.12}",
            Digest::of(target.trim_end_matches('/')).hex()
        ),
        namespace: None,
        program: "kustomize",
        arguments,
        api_flag: "--helm-api-versions",
        scratch,
    }))
}

impl Copier<'_> {
    /// Returns the path of the folder's copy.
    fn copy(&mut self, folder: &Path) -> Result<PathBuf> {
        let place = &self.item.place;
        let shown = folder.display();
        let file = FILE_NAMES
            .iter()
            .map(|name| folder.join(name))
            .find(|file| file.is_file());
        let file = file.ok_or_else(|| {
            bad_input!("{place}: {shown} has no kustomization.yaml; name the folder that has one")
        })?;
        self.folders += 1;
        if self.folders > MAX_FOLDERS {
            refuse!(
                "{place}: it includes more than {MAX_FOLDERS} kustomizations; check whether {shown} includes itself"
            );
        }
        let copy = self.root.join(self.folders.to_string());
        link_entries(folder, &copy)?;

        let source = format!("{place}: {}", file.display());
        let text = self.item.text(&file)?;
        let documents = manifest::documents(&text, &source)?;
        let mut settings = documents
            .into_iter()
            .next()
            .map(|document| document.value)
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
                    refuse!("{source}: a remote component cannot be locked; copy it into a folder");
                } else if is_remote(&written) {
                    *entry = self.copy_resource(&written, &copy)?.into();
                } else if local.is_dir() && !written.is_empty() {
                    *entry =
                        format!("../{}", file_name(&self.copy(&local.canonicalize()?)?)).into();
                }
            }
        }
        self.copy_charts(&mut settings, folder, &copy, &source)?;
        fs::write(copy.join(FILE_NAMES[0]), settings.to_string())?;
        Ok(copy)
    }

    /// Downloads a remote resource into `copy`, and returns its name there.
    fn copy_resource(&mut self, address: &str, copy: &Path) -> Result<String> {
        let name = format!(".remote-{}.yaml", self.downloads);
        if let Some(file) = self.download(Remote::resource(address))? {
            fs::copy(file, copy.join(&name))?;
        }
        Ok(name)
    }

    /// Puts the charts of `helmCharts` into the copy's chart folder, where kustomize looks before
    /// it asks the repository.
    fn copy_charts(
        &mut self,
        settings: &mut Value,
        folder: &Path,
        copy: &Path,
        source: &str,
    ) -> Result<()> {
        let Some(charts) = settings.get("helmCharts").and_then(Value::as_array) else {
            return Ok(());
        };
        self.has_charts = true;
        let own_home = folder.join(text(settings, "/helmGlobals/chartHome").unwrap_or("charts"));
        let home = copy.join(CHART_HOME);
        fs::create_dir_all(&home)?;
        for chart in charts {
            let name = text(chart, "/name").filter(|name| !name.contains('/') && *name != "..");
            let name = name.ok_or_else(|| {
                bad_input!("{source}: a chart of `helmCharts` has no plain `name`; give it one")
            })?;
            let Some(repository) = text(chart, "/repo") else {
                if !home.join(name).exists() {
                    symlink(own_home.join(name), home.join(name))?;
                }
                continue;
            };
            let version = text(chart, "/version").filter(|version| !version.contains('/'));
            let version = version.ok_or_else(|| {
                bad_input!(
                    "{source}: the chart {name} is downloaded, and so needs its `version`; add it"
                )
            })?;
            let remote = match repository.strip_prefix("oci://") {
                Some(_) => Remote::chart(
                    &format!("{}/{name}", repository.trim_end_matches('/')),
                    None,
                    version,
                ),
                None => {
                    let url = repository
                        .parse()
                        .map_err(|cause| bad_input!("{source}: the chart {name}: {cause}"))?;
                    Remote::chart(name, Some(&url), version)
                }
            };
            if let Some(archive) = self.download(remote)? {
                let mut archive = tar::Archive::new(GzDecoder::new(fs::File::open(archive)?));
                archive.unpack(home.join(format!("{name}-{version}")))?;
            }
        }
        nodebake_core::document::merge_patch(
            settings,
            &serde_json::json!({"helmGlobals": {"chartHome": CHART_HOME}}),
        );
        Ok(())
    }

    fn download(&mut self, remote: Remote) -> Result<Option<PathBuf>> {
        self.downloads += 1;
        let file = self.item.download(&remote)?;
        if file.is_none() {
            self.first_missing.get_or_insert(remote);
        }
        Ok(file)
    }
}

/// Makes `copy`, with a link to each entry of `folder` but its kustomization.
fn link_entries(folder: &Path, copy: &Path) -> Result<()> {
    fs::create_dir(copy)?;
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = file_name(&path);
        if !FILE_NAMES.contains(&name.as_str()) && name != CHART_HOME {
            symlink(&path, copy.join(path.file_name().unwrap_or_default()))?;
        }
    }
    Ok(())
}
