//! Progress and messages on stderr: a live line on a terminal, plain lines elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use console::{Style, StyledObject};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use nodebake_core::report::{Cancellation, Reporter, Warning, Warnings};
use nodebake_core::secrets::Masks;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// The width of the progress bar, in characters.
const BAR_WIDTH: usize = 20;

pub struct Console {
    bar: Option<ProgressBar>,
    started: Instant,
    warnings: Warnings,
    cancellation: Cancellation,
    secret_masks: Masks,
}

impl Console {
    pub fn new() -> Self {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let style =
            ProgressStyle::with_template("{spinner} [{elapsed:>3}] {prefix} {wide_msg}").ok();
        let bar = match style {
            Some(style) if is_live => Some(ProgressBar::new_spinner().with_style(style)),
            _ => None,
        };
        Self {
            bar,
            started: Instant::now(),
            warnings: Warnings::default(),
            cancellation: Cancellation::default(),
            secret_masks: Masks::default(),
        }
    }

    /// Runs `work`, during which a signal such as Ctrl-C only asks it to stop, so that it can clean
    /// up. Once `work` has returned, a signal ends the process.
    pub fn cancellable<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_done = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, self.cancellation.flag())?;
            signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_done))?;
        }
        let result = work();
        is_done.store(true, Ordering::SeqCst);
        self.finish();
        result
    }

    /// Clears the live progress line.
    pub fn finish(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }

    pub fn error(&self, error: &anyhow::Error) {
        for message in nodebake_core::error::messages(error) {
            self.line(Style::new().red().apply_to("error:"), &message);
        }
    }

    fn line(&self, label: StyledObject<&str>, message: &str) {
        let message = self.secret_masks.apply(message);
        // A closed stderr must not stop the work.
        let print = || {
            drop(writeln!(
                std::io::stderr(),
                "{} {message}",
                label.for_stderr()
            ))
        };
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

impl Reporter for Console {
    fn stage(&self, what: &str) {
        let Some(bar) = &self.bar else {
            return self.line(
                Style::new().apply_to(&format!("[{:5.1}s]", self.started.elapsed().as_secs_f64())),
                what,
            );
        };
        bar.set_prefix(what.to_owned());
        bar.set_message("");
        bar.set_position(0);
        bar.reset_eta();
        bar.enable_steady_tick(Duration::from_millis(120));
    }

    fn progress(&self, done: u64, total: u64) {
        if let Some(bar) = &self.bar {
            bar.set_length(total);
            bar.set_position(done);
            let left = HumanDuration(bar.eta());
            let width = BAR_WIDTH as u64;
            let filled = "#".repeat((done * width / total.max(1)).min(width) as usize);
            let done = HumanBytes(done);
            let total = HumanBytes(total);
            bar.set_message(format!(
                "[{filled:<BAR_WIDTH$}] {done} of {total}, {left:#} left"
            ));
        }
    }

    fn notice(&self, message: &str) {
        self.line(Style::new().cyan().apply_to("note:"), message);
    }

    fn show_warning(&self, warning: &Warning) {
        let label = Style::new().yellow().apply_to("warning:");
        self.line(label, &warning.to_string());
    }

    fn masks(&self) -> &Masks {
        &self.secret_masks
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }
}
