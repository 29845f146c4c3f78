//! `--each`: several clusters in one run, of which one that fails stops no other.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use nodebake_core::error::{self, BadInput, Failures, refuse};
use nodebake_core::report::{Cancellation, Recorder, Reporter, Warning, Warnings};
use nodebake_core::secrets::Masks;

use super::Inputs;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Each {
    /// Run for each of these clusters, on all its nodes; a folder of outputs, or of --state, has a folder for each
    #[arg(long, value_name = "SPEC", num_args = 1.., help_heading = "Spec")]
    pub each: Vec<PathBuf>,
}

/// The clusters of a run. Without `--each` there is one.
pub struct Sites<'a> {
    pub all: Vec<Site<'a>>,
    /// For the work that they share.
    shared: Voice<'a>,
    pub are_several: bool,
}

pub struct Site<'a> {
    /// With `--each`, its spec and its cluster's name.
    pub spec: PathBuf,
    pub name: String,
    pub inputs: Inputs,
    voice: Voice<'a>,
    failure: Mutex<Option<anyhow::Error>>,
}

/// With `--each`, it keeps one site's warnings from failing another under `--strict`.
struct Voice<'a> {
    report: &'a dyn Reporter,
    prefix: String,
    own_warnings: Option<Warnings>,
}

impl<'a> Sites<'a> {
    pub fn new(each: &[PathBuf], inputs: &Inputs, report: &'a dyn Reporter) -> Self {
        let are_several = !each.is_empty();
        let voice = || Voice {
            report,
            prefix: String::new(),
            own_warnings: are_several.then(Warnings::default),
        };
        let site = || Site {
            spec: PathBuf::new(),
            name: String::new(),
            inputs: inputs.clone(),
            voice: voice(),
            failure: Mutex::default(),
        };
        let mut all = Vec::from_iter((!are_several).then(site));
        for spec in each {
            let mut site = Site {
                spec: spec.clone(),
                ..site()
            };
            site.inputs.layers.spec.insert(0, spec.clone());
            site.inputs.layers.is_site = true;
            site.name = site.attempt(|| site.own_name(&all)).unwrap_or_default();
            site.voice.prefix = format!("{}: ", site.name);
            site.inputs.state.state = inputs.state.state.as_ref().map(|it| it.join(&site.name));
            all.push(site);
        }
        let shared = voice();
        if inputs.layers.strict {
            shared.warnings().make_fatal();
        }
        Self {
            all,
            shared,
            are_several,
        }
    }

    pub fn report(&self) -> &dyn Reporter {
        &self.shared
    }

    /// What `work` makes of each site that has not failed, and does not now.
    pub fn attempt<'s, T>(
        &'s self,
        mut work: impl FnMut(&'s Site<'a>) -> Result<T>,
    ) -> Vec<(&'s Site<'a>, T)> {
        self.all
            .iter()
            .filter_map(|site| Some((site, site.attempt(|| work(site))?)))
            .collect()
    }

    /// Fails if any site has. It is bad input only if that is why all have.
    pub fn finish(self) -> Result<()> {
        let (report, count) = (self.shared.report, self.all.len());
        let failure = |site: Site| {
            let error = site.failure().take()?;
            Some((error, site.spec))
        };
        let mut failed = Vec::from_iter(self.all.into_iter().filter_map(failure));
        if !self.are_several {
            return failed.pop().map_or(Ok(()), |it| Err(it.0));
        }
        report.cancellation().check()?;
        if failed.is_empty() {
            report.notice(&format!("all {count} clusters are done"));
            return Ok(());
        }
        // A fault in a layer that the sites share is told once.
        let mut told = Vec::<(String, Vec<String>)>::new();
        for (message, spec) in failed.iter().flat_map(|(error, spec)| {
            error::messages(error)
                .into_iter()
                .map(|it| (it, spec.display().to_string()))
        }) {
            match told.iter_mut().find(|it| it.0 == message) {
                Some((_, specs)) => specs.push(spec),
                None => told.push((message, vec![spec])),
            }
        }
        let with_specs = |(message, specs): (String, Vec<String>)| match &specs[..] {
            [spec] if message.starts_with(spec) => message,
            [spec, others @ ..] if !others.is_empty() => {
                format!("{spec} and {} more: {message}", others.len())
            }
            _ => format!("{}: {message}", specs.concat()),
        };
        let mut messages = Vec::from_iter(told.into_iter().map(with_specs));
        messages.push(format!("{} of {count} clusters failed", failed.len()));
        match failed.len() == count && failed.iter().all(|it| it.0.is::<BadInput>()) {
            true => Err(BadInput(messages).into()),
            false => Err(Failures(messages).into()),
        }
    }
}

impl Site<'_> {
    pub fn report(&self) -> &dyn Reporter {
        &self.voice
    }

    fn failure(&self) -> MutexGuard<'_, Option<anyhow::Error>> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// Why it has failed, if it has.
    pub fn errors(&self) -> Option<Vec<String>> {
        let messages = self.failure().as_ref().map(error::messages)?;
        let masks = self.report().masks();
        Some(messages.iter().map(|text| masks.apply(text)).collect())
    }

    /// `None` if it has failed before, or does now.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.has_failed() {
            return None;
        }
        let result = self.voice.cancellation().check().and_then(|()| work());
        result.map_err(|error| *self.failure() = Some(error)).ok()
    }

    /// Its part of a folder that is named for all.
    pub fn within(&self, folder: &std::path::Path) -> PathBuf {
        if self.name.is_empty() {
            folder.to_owned()
        } else {
            folder.join(&self.name)
        }
    }

    fn own_name(&self, earlier: &[Site]) -> Result<String> {
        let spec = self.inputs.layers.load(&Recorder::within(self.report()))?;
        let (name, place) = (
            spec.cluster.name.to_string(),
            spec.place(&["cluster", "name"]),
        );
        if let Some(other) = earlier
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(&name))
        {
            refuse!(
                "{place}: `{name}` is also the name of the cluster in {}; give each its own",
                other.spec.display()
            );
        }
        if name.starts_with('.') {
            refuse!("{place}: with --each this names a folder; do not start it with a dot");
        }
        Ok(name)
    }
}

impl Reporter for Voice<'_> {
    fn stage(&self, what: &str) {
        self.report.stage(&format!("{}{what}", self.prefix));
    }

    fn progress(&self, done: u64, total: u64) {
        self.report.progress(done, total);
    }

    fn notice(&self, message: &str) {
        self.report.notice(&format!("{}{message}", self.prefix));
    }

    fn show_warning(&self, warning: &Warning) {
        match self.own_warnings {
            Some(_) => self.report.warn(warning.clone()),
            None => self.report.show_warning(warning),
        }
    }

    fn masks(&self) -> &Masks {
        self.report.masks()
    }

    fn warnings(&self) -> &Warnings {
        self.own_warnings.as_ref().unwrap_or(self.report.warnings())
    }

    fn cancellation(&self) -> &Cancellation {
        self.report.cancellation()
    }
}
