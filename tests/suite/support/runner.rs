//! Runs the tests of one tier, and reports those whose needs are missing as skipped.

use std::process::ExitCode;
use std::sync::Mutex;
use std::{env, panic, thread};

use clap::Parser;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::{Need, Tier, rehearsal};

/// What `#[test]` records of a function.
pub struct Test {
    /// The function's path, starting with the name of this crate.
    pub path: &'static str,
    pub tier: Tier,
    pub needs: &'static [Need],
    pub run: fn(),
}

inventory::collect!(Test);

impl Test {
    pub fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }
}

/// Every test of every tier, sorted by name.
pub fn tests() -> Vec<&'static Test> {
    let mut tests: Vec<_> = inventory::iter::<Test>().collect();
    tests.sort_by_key(|test| test.name());
    tests
}

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    arguments: Arguments,
    /// The filters after the first. A test runs if its name matches any filter.
    more_filters: Vec<String>,
    /// The tier to run [default: quick, and in a rehearsal every other one]
    #[arg(long, env = "TIER")]
    tier: Option<Tier>,
}

impl Options {
    fn picks(&self, tier: Tier) -> bool {
        match self.tier {
            Some(picked) => tier == picked,
            None if rehearsal::is_on() => tier != Tier::Quick,
            None => tier == Tier::Quick,
        }
    }
}

/// A line for each skipped test. They are printed again at the end, where they cannot be overlooked.
static SKIPPED: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn run() -> ExitCode {
    let mut options = Options::parse();
    // libtest-mimic takes only one filter, so the filters are applied here.
    let mut filters = options.more_filters.clone();
    filters.extend(options.arguments.filter.take());
    let arguments = &options.arguments;
    let matches = |name: &str, filter: &str| match arguments.exact {
        true => name == filter,
        false => name.contains(filter),
    };

    let mut trials = Vec::new();
    for test in tests() {
        let is_named = filters.iter().any(|filter| matches(test.name(), filter));
        if !is_named && !filters.is_empty() {
            continue;
        }
        let trial = Trial::ignorable_test(test.name(), || run_test(test));
        if options.picks(test.tier) {
            trials.push(trial);
        } else if arguments.ignored || arguments.include_ignored {
            trials.push(trial.with_ignored_flag(true));
        } else if is_named {
            let hint = Completion::ignored_with(format!("TIER={} runs it", test.tier));
            trials.push(Trial::ignorable_test(test.name(), || Ok(hint)));
        }
    }

    let conclusion = libtest_mimic::run(arguments, trials);
    for line in SKIPPED.lock().unwrap().iter() {
        eprintln!("{line}");
    }
    conclusion.exit_code()
}

fn run_test(test: &'static Test) -> Result<Completion, Failed> {
    if let Some(reason) = Need::All(test.needs).missing() {
        if env::var("CI").is_ok_and(|value| value == "true") {
            return Err(format!("{reason}, and CI=true allows no test to be skipped").into());
        }
        let line = format!("SKIPPED {}: {reason}", test.name());
        SKIPPED.lock().unwrap().push(line);
        return Ok(Completion::ignored_with(format!("SKIPPED: {reason}")));
    }
    // A panic's message names its thread, so the thread is named after the test.
    let thread = thread::Builder::new().name(test.name().to_owned());
    match thread.spawn(|| rehearsal::run(test.run))?.join() {
        Ok(None) => Ok(Completion::Completed),
        Ok(Some(slow_work)) => {
            let result = format!("REHEARSED: inputs built, stopped before {slow_work}");
            Ok(Completion::ignored_with(result))
        }
        Err(payload) => panic::resume_unwind(payload),
    }
}
