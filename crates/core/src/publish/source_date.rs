//! The time that reproducible outputs carry.

use anyhow::Result;

use crate::error::refuse;

/// The time that `SOURCE_DATE_EPOCH` gives, in seconds since 1970.
pub fn source_date() -> Result<Option<u64>> {
    let Some(value) = std::env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    match value.to_string_lossy().trim().parse::<u32>() {
        Ok(seconds) => Ok(Some(seconds.into())),
        Err(_) => refuse!(
            "SOURCE_DATE_EPOCH is {value:?}; set it to a number of seconds since 1970, as `date +%s` prints"
        ),
    }
}
