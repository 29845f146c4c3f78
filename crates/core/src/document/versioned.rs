//! Parses stored JSON that has a format version.

/// Parses stored JSON, if its `version` is in `versions`. Messages call the file `name` and its content `what`, and
/// never quote it.
pub fn versioned_json<T: serde::de::DeserializeOwned>(
    bytes: &[u8],
    versions: std::ops::RangeInclusive<u32>,
    name: &str,
    what: &str,
    remedy: &str,
) -> anyhow::Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }

    let damaged = |error: serde_json::Error| {
        crate::error::bad_input!("{name}:{}: {what} is damaged; {remedy}", error.line())
    };
    let found = serde_json::from_slice::<Versioned>(bytes)
        .map_err(damaged)?
        .version;
    if !versions.contains(&found) {
        let version = versions.end();
        crate::error::refuse!(
            "{name}: {what} has format {found}, and this nodebake reads {version}; upgrade nodebake"
        );
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
