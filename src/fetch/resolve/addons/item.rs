//! One source of add-ons, and what every kind of source is read with.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nodebake_core::document::manifest::{self, MAX_MANIFEST_MIB};
use nodebake_core::error::bad_input;
use nodebake_core::plan::Lines;
use nodebake_core::report::Reporter;
use nodebake_core::tool::Process;

use crate::fetch::{Downloads, NeededDownload, Remote};
use crate::node::inputs::manifests::{self, Addon, Manifest};
use crate::spec::{AddonSource, Spec};

/// Returns the downloads that are cached, or that the command may fetch.
pub type Getter<'a> = &'a dyn Fn(&BTreeSet<NeededDownload>) -> Result<Downloads>;

/// The APIs that a chart is told the cluster serves, as in `apps/v1` and `apps/v1/Deployment`.
pub type Apis = BTreeSet<String>;

pub struct Item<'a> {
    pub spec: &'a Spec,
    pub source: AddonSource,
    /// The keys of this source in the spec.
    pub keys: Vec<String>,
    pub place: String,
    /// nodebake's values for a chart, which the user's values override.
    pub own_values: Option<serde_json::Value>,
    pub downloads: RefCell<BTreeSet<NeededDownload>>,
    pins: RefCell<Lines>,
    get: Getter<'a>,
    pub report: &'a dyn Reporter,
}

impl<'a> Item<'a> {
    pub fn new(
        spec: &'a Spec,
        keys: &[&str],
        source: AddonSource,
        get: Getter<'a>,
        report: &'a dyn Reporter,
    ) -> Self {
        Self {
            spec,
            source,
            keys: keys.iter().map(ToString::to_string).collect(),
            place: spec.place(keys),
            own_values: None,
            downloads: RefCell::default(),
            pins: RefCell::default(),
            get,
            report,
        }
    }

    pub fn keys_of_values(&self) -> Vec<&str> {
        self.keys
            .iter()
            .map(String::as_str)
            .chain(["values"])
            .collect()
    }

    pub fn text(&self, path: &Path) -> Result<String> {
        nodebake_core::text::read_up_to(path, MAX_MANIFEST_MIB)
            .map_err(|error| bad_input!("{}: {error}", self.place))
    }

    /// Parses manifests into an add-on. `source` names the text in messages.
    pub fn parsed(&self, name: &str, source: &str, text: String) -> Result<Addon> {
        let source = format!("{}: {source}", self.place);
        let objects = manifests::objects(&manifest::documents(&text, &source)?)?;
        Ok(Addon {
            objects,
            ..self.addon(name, Manifest::Text(text))
        })
    }

    /// Returns a placeholder for an add-on whose download is not in the cache.
    pub fn absent(&self, name: &str, remote: Remote) -> Addon {
        self.addon(name, Manifest::Remote(remote.name))
    }

    pub fn addon(&self, name: &str, manifest: Manifest) -> Addon {
        Addon {
            name: name.to_owned(),
            manifest,
            objects: Vec::new(),
            values: self.spec.secrecy(&self.keys_of_values()),
            downloads: self.pins.borrow().clone(),
            is_network_chart: self.own_values.is_some(),
        }
    }

    /// Returns the downloaded file, or `None` if it is not cached and the command downloads
    /// nothing.
    pub fn download(&self, remote: &Remote) -> Result<Option<PathBuf>> {
        let needed = BTreeSet::from([NeededDownload::Addon(remote.clone())]);
        let found = (self.get)(&needed)?.into_values().next();
        let stated = needed.iter().find_map(NeededDownload::stated);
        let pin = stated.or(found.as_ref().map(|found| found.digest.clone()));
        let line = (remote.name.as_str(), pin.map(|pin| pin.to_string()));
        self.pins.borrow_mut().extend(Lines::from_iter([line]));
        self.downloads.borrow_mut().extend(needed);
        Ok(found.and_then(|found| found.path))
    }

    /// Returns what the program prints. A failure of the program counts as bad input.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        let name = command.get_program().to_string_lossy().into_owned();
        let remedy = format!("{} needs it on the PATH", self.place);
        let said = Process::start(command, &remedy)?.finish(self.report.cancellation())?;
        let text =
            said.map_err(|complaint| bad_input!("{}: {name} says: {complaint}", self.place))?;
        Ok(text + "\n")
    }
}
