//! How long-running work talks to whoever started it: a terminal, a CI log or Packer.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};

use crate::error::refuse;
use crate::secrets::Masks;

pub trait Reporter: Sync {
    /// A new stage of the work has begun, such as "Starting the appliance".
    fn stage(&self, what: &str);

    /// How many of the current stage's bytes are done.
    fn progress(&self, _done: u64, _total: u64) {}

    fn notice(&self, message: &str);

    /// Shows a warning, unless it has been shown.
    fn warn(&self, mut warning: Warning) {
        warning.cause = self.masks().apply(&warning.cause);
        if self.warnings().lock().insert(warning.clone()) {
            self.show_warning(&warning);
        }
    }

    fn show_warning(&self, warning: &Warning);

    fn warnings(&self) -> &Warnings;

    fn cancellation(&self) -> &Cancellation;

    /// The secrets that no message may show.
    fn masks(&self) -> &Masks;
}

/// A warning about something that the user chose, and that may not work or that nodebake cannot check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, derive_more::Display)]
#[display("{place}: {cause}; {remedy}")]
pub struct Warning {
    /// A file with its line and keys, an option, or an image.
    pub place: String,
    pub cause: String,
    pub remedy: String,
}

impl Warning {
    pub fn new(place: impl ToString, cause: impl ToString, remedy: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
            remedy: remedy.to_string(),
        }
    }
}

/// The warnings of one run.
#[derive(Default)]
pub struct Warnings {
    shown: Mutex<BTreeSet<Warning>>,
    are_fatal: AtomicBool,
}

impl Warnings {
    fn lock(&self) -> MutexGuard<'_, BTreeSet<Warning>> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn all(&self) -> BTreeSet<Warning> {
        self.lock().clone()
    }

    pub fn make_fatal(&self) {
        self.are_fatal.store(true, Ordering::SeqCst);
    }

    /// Fails under `--strict` if there is a warning. Call this before anything is stored or
    /// published.
    pub fn check(&self) -> Result<()> {
        match self.lock().len() {
            _ if !self.are_fatal.load(Ordering::SeqCst) => Ok(()),
            0 => Ok(()),
            1 => refuse!("--strict is set, and there is a warning"),
            count => refuse!("--strict is set, and there are {count} warnings"),
        }
    }
}

/// A flag that a signal or Packer sets. Work polls it and unwinds, so that destructors clean up.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0)
    }

    pub fn cancel(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            bail!("cancelled");
        }
        Ok(())
    }
}

/// A reporter that shows nothing, and keeps the warnings and notices.
#[derive(Default)]
pub struct Recorder {
    pub messages: Mutex<Vec<String>>,
    warnings: Warnings,
    cancellation: Cancellation,
    masks: Masks,
}

impl Recorder {
    /// A recorder for a part of `report`'s run whose messages are not wanted, but whose errors may
    /// be shown.
    pub fn within(report: &dyn Reporter) -> Self {
        Self {
            masks: report.masks().clone(),
            ..Self::default()
        }
    }
}

impl Reporter for Recorder {
    fn masks(&self) -> &Masks {
        &self.masks
    }

    fn stage(&self, _what: &str) {}

    fn notice(&self, message: &str) {
        let _ = (self.messages.lock()).map(|mut kept| kept.push(message.to_owned()));
    }

    fn show_warning(&self, warning: &Warning) {
        self.notice(&warning.to_string());
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }
}
