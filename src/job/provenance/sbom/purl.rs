//! Package URLs.

/// Writes a package URL. `path` is its namespace and name. A qualifier without a value is left out,
/// and the others must be in the order of their names.
pub fn purl(
    kind: &str,
    path: &str,
    version: Option<&str>,
    qualifiers: &[(&str, Option<&str>)],
) -> String {
    let path: Vec<_> = path.split('/').map(escaped).collect();
    let mut purl = format!("pkg:{kind}/{}", path.join("/"));
    if let Some(version) = version {
        purl += &format!("@{}", escaped(version));
    }
    let given = (qualifiers.iter()).filter_map(|(name, value)| Some((name, (*value)?)));
    for (index, (name, value)) in given.enumerate() {
        let separator = if index == 0 { '?' } else { '&' };
        purl += &format!("{separator}{name}={}", escaped(value));
    }
    purl
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte) {
            escaped.push(byte.into());
        } else {
            escaped += &format!("%{byte:02X}");
        }
    }
    escaped
}
