//! The clusters of a run: one, or with `--each` several, where one cluster's failure does not stop
//! the others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use nodebake_core::error::{self, BadInput, Failures, refuse};
use nodebake_core::report::{Cancellation, Recorder, Reporter, Warning, Warnings};
use nodebake_core::secrets::Masks;

use super::Inputs;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Each {
    /// Run on all nodes of each of these clusters; the output folder and the --state folder get a subfolder for each cluster
    #[arg(long, value_name = "SPEC", num_args = 1.., help_heading = "Spec")]
    pub each: Vec<PathBuf>,
}

/// The clusters of a run. Without `--each` the list has one.
pub struct Clusters<'a> {
    pub all: Vec<ClusterRun<'a>>,
    /// This reports the work that the clusters share.
    reporter: ClusterReporter<'a>,
}

/// One cluster's part of a run.
pub struct ClusterRun<'a> {
    /// The cluster's position in [`Clusters::all`].
    index: usize,
    /// This is `None` without `--each`.
    listed: Option<Listed>,
    pub inputs: Inputs,
    reporter: ClusterReporter<'a>,
}

/// One of the specs that `--each` lists.
struct Listed {
    spec: PathBuf,
    /// The cluster's name. A cluster without a usable name fails at whatever it attempts.
    name: Result<String>,
}

/// With `--each`, this keeps one cluster's warnings from failing another under `--strict`.
struct ClusterReporter<'a> {
    report: &'a dyn Reporter,
    prefix: String,
    own_warnings: Option<Warnings>,
}

/// An error that stops one cluster, and no other.
pub struct ClusterError {
    index: usize,
    error: Error,
}

/// The first error of each cluster that has failed.
#[derive(Default)]
#[must_use]
pub struct FailedClusters(BTreeMap<usize, Error>);

/// What some work made for the clusters that succeeded, and why the others failed.
#[must_use]
pub struct Outcome<T> {
    pub done: T,
    pub failed: FailedClusters,
}

impl<'a> Clusters<'a> {
    pub fn new(each: &[PathBuf], inputs: &Inputs, report: &'a dyn Reporter) -> Self {
        let reporter = || ClusterReporter {
            report,
            prefix: String::new(),
            own_warnings: (!each.is_empty()).then(Warnings::default),
        };
        let cluster = |index| ClusterRun {
            index,
            listed: None,
            inputs: inputs.clone(),
            reporter: reporter(),
        };
        let mut all = Vec::new();
        if each.is_empty() {
            all.push(cluster(0));
        }
        for (index, spec) in each.iter().enumerate() {
            all.push(cluster(index).with_spec(spec, &all));
        }
        let reporter = reporter();
        if inputs.layers.strict {
            reporter.warnings().make_fatal();
        }
        Self { all, reporter }
    }

    /// Whether `--each` lists the clusters, even if it lists only one.
    pub fn are_listed(&self) -> bool {
        self.all.iter().any(|cluster| cluster.listed.is_some())
    }

    pub fn report(&self) -> &dyn Reporter {
        &self.reporter
    }

    /// Does `work` for one cluster after another.
    pub fn attempt<'s, T>(
        &'s self,
        mut work: impl FnMut(&'s ClusterRun<'a>) -> Result<T>,
    ) -> Outcome<Vec<T>> {
        self.all
            .iter()
            .map(|cluster| cluster.attempt(|| work(cluster)))
            .collect()
    }

    /// Fails if any cluster has. The error is bad input only if every cluster failed for bad input.
    pub fn finish(&self, FailedClusters(errors): FailedClusters) -> Result<()> {
        if !self.are_listed() {
            return errors.into_values().next().map_or(Ok(()), Err);
        }
        let report = self.reporter.report;
        let count = self.all.len();
        report.cancellation().check()?;
        if errors.is_empty() {
            report.notice(&format!("all {count} clusters are done"));
            return Ok(());
        }
        let by_spec = (self.all.iter())
            .filter_map(|cluster| Some((cluster.spec()?, errors.get(&cluster.index)?)));
        let mut messages = messages_with_specs(by_spec);
        messages.push(format!("{} of {count} clusters failed", errors.len()));
        if errors.len() == count && errors.values().all(Error::is::<BadInput>) {
            Err(BadInput(messages).into())
        } else {
            Err(Failures(messages).into())
        }
    }
}

/// Prefixes each error message with its spec. Equal messages are merged, so that a fault in a layer
/// that the clusters share is not repeated.
fn messages_with_specs<'a>(errors: impl Iterator<Item = (&'a Path, &'a Error)>) -> Vec<String> {
    struct Fault {
        message: String,
        specs: Vec<String>,
    }
    let mut faults = Vec::<Fault>::new();
    for (spec, error) in errors {
        for message in error::messages(error) {
            let spec = spec.display().to_string();
            match faults.iter_mut().find(|fault| fault.message == message) {
                Some(fault) => fault.specs.push(spec),
                None => faults.push(Fault {
                    message,
                    specs: vec![spec],
                }),
            }
        }
    }
    let with_specs = |Fault { message, specs }| match &specs[..] {
        [spec] if message.starts_with(spec) => message,
        [spec, others @ ..] if !others.is_empty() => {
            format!("{spec} and {} more: {message}", others.len())
        }
        _ => format!("{}: {message}", specs.concat()),
    };
    faults.into_iter().map(with_specs).collect()
}

impl ClusterRun<'_> {
    /// Makes this the cluster of a `spec` that `--each` lists after the `earlier` ones.
    fn with_spec(mut self, spec: &Path, earlier: &[Self]) -> Self {
        self.inputs.layers.spec.insert(0, spec.to_owned());
        self.inputs.layers.is_listed = true;
        let name = self.read_name(earlier);
        if let Ok(name) = &name {
            self.reporter.prefix = format!("{name}: ");
            if let Some(folder) = &mut self.inputs.state.state {
                folder.push(name);
            }
        }
        self.listed = Some(Listed {
            spec: spec.to_owned(),
            name,
        });
        self
    }

    fn read_name(&self, earlier: &[Self]) -> Result<String> {
        self.reporter.cancellation().check()?;
        let spec = self.inputs.layers.load(&Recorder::within(self.report()))?;
        let name = spec.cluster.name.to_string();
        let place = spec.place(&["cluster", "name"]);
        let namesake = earlier.iter().find(|other| {
            (other.name()).is_some_and(|other_name| other_name.eq_ignore_ascii_case(&name))
        });
        if let Some(other_spec) = namesake.and_then(Self::spec) {
            refuse!(
                "{place}: `{name}` is also the name of the cluster in {}; give each its own name",
                other_spec.display()
            );
        }
        if name.starts_with('.') {
            refuse!(
                "{place}: with --each the cluster's name is used as a folder name; do not start it with a dot"
            );
        }
        Ok(name)
    }

    /// The spec, as `--each` lists it.
    pub fn spec(&self) -> Option<&Path> {
        Some(&self.listed.as_ref()?.spec)
    }

    /// The name that tells this cluster from the others of `--each`.
    pub fn name(&self) -> Option<&String> {
        self.listed.as_ref()?.name.as_ref().ok()
    }

    /// The name as results show it, which is empty for a cluster that has none.
    pub fn label(&self) -> &str {
        self.name().map_or("", String::as_str)
    }

    pub fn report(&self) -> &dyn Reporter {
        &self.reporter
    }

    /// This cluster's part of a folder that is named for all clusters.
    pub fn within(&self, folder: &Path) -> PathBuf {
        match self.name() {
            Some(name) => folder.join(name),
            None => folder.to_owned(),
        }
    }

    /// Does `work`, unless the cluster has no usable name or the run is cancelled.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, ClusterError> {
        let result = match &self.listed {
            Some(Listed {
                name: Err(error), ..
            }) => Err(error::copy(error)),
            _ => self.reporter.cancellation().check().and_then(|()| work()),
        };
        result.map_err(|error| ClusterError {
            index: self.index,
            error,
        })
    }

    /// This cluster's error for shared work that failed. If the run was cancelled, the cancellation
    /// is reported instead of the error that it caused.
    pub fn share_of(&self, error: Error) -> ClusterError {
        ClusterError {
            index: self.index,
            error: self.reporter.cancellation().check().err().unwrap_or(error),
        }
    }
}

impl FailedClusters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cluster: &ClusterRun) -> bool {
        self.0.contains_key(&cluster.index)
    }

    /// Why `cluster` has failed, with secrets masked. The list is empty if it has not.
    pub fn messages(&self, cluster: &ClusterRun) -> Vec<String> {
        let masks = cluster.report().masks();
        let error = self.0.get(&cluster.index);
        let messages = error.into_iter().flat_map(error::messages);
        messages.map(|message| masks.apply(&message)).collect()
    }

    pub fn add(&mut self, ClusterError { index, error }: ClusterError) {
        self.0.entry(index).or_insert(error);
    }

    /// Adds the clusters that failed in a later stage, and returns what that stage made.
    pub fn merge<T>(&mut self, later: Outcome<T>) -> T {
        for (index, error) in later.failed.0 {
            self.add(ClusterError { index, error });
        }
        later.done
    }
}

impl<T> Outcome<T> {
    pub fn without_failures(done: T) -> Self {
        Self {
            done,
            failed: FailedClusters::default(),
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Outcome<U> {
        Outcome {
            done: change(self.done),
            failed: self.failed,
        }
    }
}

impl<T> FromIterator<Result<T, ClusterError>> for Outcome<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Result<T, ClusterError>>>(results: I) -> Self {
        let mut outcome = Self::without_failures(Vec::new());
        for result in results {
            match result {
                Ok(value) => outcome.done.push(value),
                Err(error) => outcome.failed.add(error),
            }
        }
        outcome
    }
}

impl Reporter for ClusterReporter<'_> {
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
