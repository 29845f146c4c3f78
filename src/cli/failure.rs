//! With `--json`, a command that fails before it has a result prints its errors as JSON.

use std::ffi::OsString;
use std::io::{self, Write};

use nodebake_core::report::Reporter;
use serde_json::json;

/// Standard output, which knows whether a result has been printed.
pub struct Results {
    stdout: io::StdoutLock<'static>,
    is_json: bool,
    has_printed: bool,
}

impl Results {
    /// The words are searched, and not parsed, so that bad usage gets its JSON too.
    pub fn new(words: &[OsString]) -> Self {
        let mut options = words.iter().take_while(|word| *word != "--");
        Self {
            stdout: io::stdout().lock(),
            is_json: options.any(|word| word == "--json"),
            has_printed: false,
        }
    }

    /// Prints nothing after a result, as stdout must hold one document. A result that lists
    /// clusters has their errors in it.
    pub fn print_errors(&mut self, messages: &[String], report: &dyn Reporter) {
        if !self.is_json || self.has_printed {
            return;
        }
        let masked = messages.iter().map(|message| report.masks().apply(message));
        let document = json!({
            "version": 1,
            "errors": masked.collect::<Vec<_>>(),
            "warnings": report.warnings().all(),
        });
        // The errors are on stderr too, so a closed stdout loses nothing.
        let _ = writeln!(self, "{document:#}");
    }
}

impl Write for Results {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_printed |= !bytes.is_empty();
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// The cause of a usage error, without the usage and the hints that follow it.
pub fn usage_message(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let cause: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    cause.join(" ")
}
