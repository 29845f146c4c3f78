//! Progress and messages, through Packer's UI.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use nodebake_core::report::{Cancellation, Reporter, Warning, Warnings};
use nodebake_core::secrets::Masks;
use nodebake_packer_protocol::rpc::Client;

/// The interval between lines of progress. Lines are used because Packer draws bars only on a
/// terminal.
const BETWEEN_PROGRESS: Duration = Duration::from_secs(10);

pub struct Ui<'a> {
    packer: &'a Client,
    cancellation: &'a Cancellation,
    warnings: Warnings,
    masks: Masks,
    last_progress: Mutex<Instant>,
}

impl<'a> Ui<'a> {
    pub fn new(packer: &'a Client, cancellation: &'a Cancellation) -> Self {
        Self {
            packer,
            cancellation,
            warnings: Warnings::default(),
            masks: Masks::default(),
            last_progress: Mutex::new(Instant::now()),
        }
    }

    fn show(&self, method: &str, line: &str) {
        // A Packer that is gone cancels the bake by hanging up.
        let _ = self.packer.call(method, &*self.masks.apply(line));
    }

    fn last_progress(&self) -> std::sync::MutexGuard<'_, Instant> {
        (self.last_progress.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Ui<'_> {
    fn stage(&self, what: &str) {
        *self.last_progress() = Instant::now();
        self.show("Ui.Say", what);
    }

    fn progress(&self, done: u64, total: u64) {
        if self.last_progress().elapsed() >= BETWEEN_PROGRESS {
            self.stage(&format!("{} of {}", HumanBytes(done), HumanBytes(total)));
        }
    }

    fn notice(&self, message: &str) {
        self.show("Ui.Say", &format!("note: {message}"));
    }

    fn show_warning(&self, warning: &Warning) {
        self.show("Ui.Error", &format!("warning: {warning}"));
    }

    fn masks(&self) -> &Masks {
        &self.masks
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    fn cancellation(&self) -> &Cancellation {
        self.cancellation
    }
}
