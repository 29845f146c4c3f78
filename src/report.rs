//! How long-running work talks to whoever started it: a terminal, a CI log or Packer.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

pub trait Reporter: Sync {
    /// A new stage of the work has begun, such as "Starting the appliance".
    fn stage(&self, what: &str);

    /// How many of the current stage's bytes are done.
    fn progress(&self, _done: u64, _total: u64) {}

    fn notice(&self, message: &str);

    fn warn(&self, message: &str);

    fn cancellation(&self) -> &Cancellation;
}

/// Set by a signal or by Packer. Work polls it and unwinds, so that destructors clean up.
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

/// Shows nothing, and keeps the warnings and notices.
#[derive(Default)]
pub struct Recorder {
    pub messages: Mutex<Vec<String>>,
    cancellation: Cancellation,
}

impl Reporter for Recorder {
    fn stage(&self, _what: &str) {}

    fn notice(&self, message: &str) {
        let _ = (self.messages.lock()).map(|mut kept| kept.push(message.to_owned()));
    }

    fn warn(&self, message: &str) {
        self.notice(message);
    }

    fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }
}
