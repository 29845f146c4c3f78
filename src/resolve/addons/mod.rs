//! Turns `cluster.addons` into manifests: files, downloads, kustomizations and Helm charts.

mod chart;
mod kustomization;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::error::{Faults, bad_input, refuse};
use crate::fetch::{Downloads, NeededDownload, Remote};
use crate::inputs::host::{file_name, unreadable};
use crate::inputs::manifests::{self, Addon, MAX_MANIFEST_MIB, Manifest};
use crate::plan::Lines;
use crate::report::Reporter;
use crate::secrets::Secrecy;
use crate::spec::{AddonSource, Spec};
use crate::tool::Running;

const ENDINGS: [&str; 3] = ["yaml", "yml", "json"];

/// Gives those of the downloads that are at hand, or that it may get.
pub type Getter<'a> = &'a dyn Fn(&BTreeSet<NeededDownload>) -> Result<Downloads>;

#[derive(Default)]
pub struct Addons {
    pub all: Vec<Addon>,
    pub downloads: BTreeSet<NeededDownload>,
}

/// Reads one item of `cluster.addons`.
struct Item<'a> {
    spec: &'a Spec,
    source: &'a AddonSource,
    place: String,
    values: Secrecy,
    pins: RefCell<Lines>,
    get: Getter<'a>,
    downloads: &'a RefCell<BTreeSet<NeededDownload>>,
    report: &'a dyn Reporter,
}

impl Addons {
    pub fn read(spec: &Spec, get: Getter, report: &dyn Reporter) -> Result<Self> {
        let downloads = RefCell::default();
        let each = spec
            .cluster
            .addons
            .iter()
            .enumerate()
            .map(|(index, source)| {
                let item = Item {
                    spec,
                    source,
                    place: spec.place(&["cluster", "addons", &index.to_string()]),
                    values: spec.secrecy(&["cluster", "addons", &index.to_string(), "values"]),
                    get,
                    pins: RefCell::default(),
                    downloads: &downloads,
                    report,
                };
                let mut addons = item.read()?;
                for addon in &mut addons {
                    addon.downloads = item.pins.borrow().clone();
                }
                Ok(addons)
            });
        Ok(Self {
            all: Faults::gather(each)?.into_iter().flatten().collect(),
            downloads: downloads.take(),
        })
    }
}

impl Item<'_> {
    fn read(&self) -> Result<Vec<Addon>> {
        let (source, place) = (self.source, &self.place);
        let bare = AddonSource {
            path: source.path.clone(),
            url: source.url.clone(),
            checksum: source.checksum.clone().filter(|_| source.url.is_some()),
            kustomize: source.kustomize.clone(),
            ..AddonSource::default()
        };
        match (&source.path, &source.url, &source.kustomize, &source.chart) {
            (None, None, None, Some(name)) if source.checksum.is_none() => {
                Ok(vec![self.chart(name)?])
            }
            _ if *source != bare => refuse!(
                "{place}: `checksum` goes only with `url`, and a chart's settings only with `chart`; give one kind of source"
            ),
            (Some(path), None, None, None) => self.files(&self.spec.host_path(path)),
            (None, Some(url), None, None) => {
                let remote = Remote::manifest(url, source.checksum.clone());
                let name = remote
                    .name
                    .rsplit('/')
                    .next()
                    .unwrap_or_default()
                    .to_owned();
                Ok(vec![match self.download(&remote)? {
                    Some(file) => self.parsed(&name, &remote.name, self.text(&file)?)?,
                    None => absent(&name, remote),
                }])
            }
            (None, None, Some(target), None) => Ok(vec![self.kustomization(target)?]),
            _ => refuse!("{place}: give exactly one of `path`, `url`, `kustomize` and `chart`"),
        }
    }

    /// Hidden files and folders are left out, and so the state is.
    fn files(&self, root: &Path) -> Result<Vec<Addon>> {
        let entries = walkdir::WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name();
        let entries = entries
            .into_iter()
            .filter_entry(|it| it.depth() == 0 || !file_name(it.path()).starts_with('.'));
        let entries = entries.collect::<Result<Vec<_>, _>>();
        let mut files = entries.map_err(|error| unreadable(&self.place, root, &error))?;
        files.retain(|it| {
            let ending = it.path().extension().unwrap_or_default();
            !it.file_type().is_dir()
                && (it.depth() == 0 || ENDINGS.iter().any(|it| ending.eq_ignore_ascii_case(it)))
        });
        let read = |file: &walkdir::DirEntry| {
            let path = file.path();
            self.parsed(
                &file_name(path),
                &path.display().to_string(),
                self.text(path)?,
            )
        };
        let mut addons = Faults::gather(files.iter().map(read))?;
        // kubectl fails on a file with nothing to apply.
        addons.retain(|it| !it.objects.is_empty());
        if addons.is_empty() {
            let cause = format!("{} holds no Kubernetes object", root.display());
            let remedy = "put .yaml, .yml or .json manifests there, or remove this";
            self.report
                .warn(crate::report::Warning::new(&self.place, cause, remedy));
        }
        Ok(addons)
    }

    fn text(&self, path: &Path) -> Result<String> {
        crate::text::read_up_to(path, MAX_MANIFEST_MIB)
            .map_err(|error| bad_input!("{}: {error}", self.place))
    }

    fn parsed(&self, name: &str, source: &str, text: String) -> Result<Addon> {
        let source = format!("{}: {source}", self.place);
        Ok(Addon {
            name: name.to_owned(),
            objects: manifests::objects(&manifests::documents(&text, &source)?)?,
            manifest: Manifest::Text(text),
            values: self.values.clone(),
            downloads: Lines::default(),
        })
    }

    /// `None` for a command that downloads nothing, while the cache lacks it.
    fn download(&self, remote: &Remote) -> Result<Option<PathBuf>> {
        let needed = BTreeSet::from([NeededDownload::Addon(remote.clone())]);
        let found = (self.get)(&needed)?.into_values().next();
        let pin = needed
            .iter()
            .find_map(NeededDownload::stated)
            .or(found.as_ref().map(|found| found.digest.clone()));
        let line = (remote.name.as_str(), pin.map(|pin| pin.to_string()));
        self.pins.borrow_mut().extend(Lines::from_iter([line]));
        self.downloads.borrow_mut().extend(needed);
        Ok(found.and_then(|found| found.path))
    }

    /// What the program prints. Its complaint is the user's to mend.
    fn run(&self, command: &mut Command) -> Result<String> {
        let name = command.get_program().to_string_lossy().into_owned();
        let remedy = format!("{} needs it on the PATH", self.place);
        let said = Running::start(command, &remedy)?.finish(self.report.cancellation())?;
        let text =
            said.map_err(|complaint| bad_input!("{}: {name} says: {complaint}", self.place))?;
        Ok(text + "\n")
    }
}

fn absent(name: &str, remote: Remote) -> Addon {
    Addon {
        name: name.to_owned(),
        manifest: Manifest::Remote(remote.name),
        objects: Vec::new(),
        values: Secrecy::Public,
        downloads: Lines::default(),
    }
}
