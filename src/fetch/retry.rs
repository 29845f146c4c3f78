//! Retries after a temporary failure.

use std::time::{Duration, Instant};

use anyhow::Result;
use derive_more::{Display, Error};
use nodebake_core::report::Reporter;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc2822;

const ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// A temporary failure, which is worth a retry.
#[derive(Debug, Display, Error)]
#[display("{cause}")]
pub struct Transient {
    pub cause: String,
    /// The wait that the server asked for.
    pub wait: Option<Duration>,
}

/// Runs `attempt` until it succeeds, fails with anything but a [`Transient`], or runs out of tries.
pub fn retrying<T>(report: &dyn Reporter, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    retrying_with_progress(report, || Attempt {
        result: attempt(),
        has_progressed: false,
    })
}

/// The outcome of one try.
pub struct Attempt<T> {
    pub result: Result<T>,
    /// Whether this try got further than any before it.
    pub has_progressed: bool,
}

/// Works as [`retrying`] does, but resets the count of tries after each try that makes progress.
pub fn retrying_with_progress<T>(
    report: &dyn Reporter,
    mut attempt: impl FnMut() -> Attempt<T>,
) -> Result<T> {
    let mut tries = 0;
    loop {
        report.cancellation().check()?;
        let Attempt {
            result,
            has_progressed,
        } = attempt();
        if has_progressed {
            tries = 0;
        }
        let Transient { cause, wait } = match result {
            Ok(done) => return Ok(done),
            Err(error) => error.downcast()?,
        };
        let wait = wait.unwrap_or(FIRST_WAIT * (1 << tries));
        let shown = humantime::format_duration(wait);
        tries += 1;
        anyhow::ensure!(tries < ATTEMPTS, "{cause}, after {ATTEMPTS} tries");
        anyhow::ensure!(
            wait <= LONGEST_WAIT,
            "{cause}, and the server asks for a wait of {shown}; try again after that"
        );
        report.notice(&format!("{cause}; trying again in {shown}"));
        let started = Instant::now();
        while started.elapsed() < wait && !report.cancellation().is_cancelled() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Parses a `Retry-After` header, which holds seconds or a date.
pub fn retry_after(header: &str, now: OffsetDateTime) -> Option<Duration> {
    let until = |date: OffsetDateTime| (date - now).whole_seconds().try_into().unwrap_or(0);
    let date = || OffsetDateTime::parse(header, &Rfc2822).ok().map(until);
    header.parse().ok().or_else(date).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = OffsetDateTime::from_unix_timestamp(1_445_412_480).unwrap();
        for (header, seconds) in [
            ("7", Some(7)),
            ("Wed, 21 Oct 2015 07:28:30 GMT", Some(30)),
            ("Wed, 21 Oct 2015 07:00:00 GMT", Some(0)),
            ("soon", None),
        ] {
            assert_eq!(retry_after(header, now), seconds.map(Duration::from_secs));
        }
    }
}
