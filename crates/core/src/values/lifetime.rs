//! How long something stays valid.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::written_as_text;

const DAY: u64 = 86_400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lifetime(pub Duration);

impl Lifetime {
    pub fn days(days: u64) -> Self {
        Self(Duration::from_secs(days * DAY))
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(span) if (1..=100 * 366 * DAY).contains(&span.as_secs()) => Ok(Self(span)),
            _ => Err(format!(
                "{text:?} is not a time from 1s to 100y; give a unit, as in 24h or 365d"
            )),
        }
    }
}

/// A lifetime is shown in days, as humantime's months and years would make 365 days `11months
/// 30days 3h 50m 24s`.
impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.0.as_secs() / DAY;
        let rest = self.0 - Self::days(days).0;
        match (days, humantime::format_duration(rest)) {
            (0, shown) => write!(f, "{shown}"),
            _ if rest.is_zero() => write!(f, "{days}d"),
            (_, shown) => write!(f, "{days}d {shown}"),
        }
    }
}

written_as_text!(Lifetime);
