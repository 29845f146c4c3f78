//! The time, as the state keeps and writes it.

use time::OffsetDateTime;

/// The current time to the second, as certificates and Kubernetes keep it.
pub fn now() -> OffsetDateTime {
    OffsetDateTime::now_utc().truncate_to_second()
}

pub fn timestamp(time: OffsetDateTime) -> String {
    let (hour, minute, second) = time.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", time.date())
}
