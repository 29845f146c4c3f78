//! What a test needs. Each check says loudly what is missing, and fails the test under `CI=true`.
//!
//! Use as `if !has_tools(&["guestfish"]) { return; }`.

use std::io::{self, Write};
use std::{env, thread};

use super::lab;

/// Whether all these programs are on `PATH`.
#[must_use]
pub fn has_tools(names: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    names.iter().all(|name| {
        env::split_paths(&path).any(|folder| folder.join(name).is_file())
            || skip(&format!("{name} is not on PATH; run tests/lab/setup.sh"))
    })
}

/// Whether all these paths, such as `base` or `kubernetes/1.34`, are in the lab's cache.
#[must_use]
pub fn has_lab(entries: &[&str]) -> bool {
    entries.iter().map(|entry| lab::path(entry)).all(|path| {
        path.exists() || skip(&format!("no {}; run tests/lab/setup.sh", path.display()))
    })
}

/// Whether the tests run as root.
#[must_use]
pub fn has_root() -> bool {
    rustix::process::geteuid().is_root() || skip("this test needs root")
}

fn skip(reason: &str) -> bool {
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
    let current = thread::current();
    let test = current.name().unwrap_or("a test");
    // Unlike eprintln, this is not captured by the test runner.
    let _ = writeln!(io::stderr(), "\nSKIPPED {test}: {reason}");
    false
}
