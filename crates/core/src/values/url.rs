//! HTTP and HTTPS URLs.

use url::Url;

/// Parses `text` if it is an HTTP or HTTPS URL as it stands. The parser would correct a space or a
/// wrong slash as a browser does, but the text is also shown and recorded as it was written.
pub fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let rest = text.get(url.scheme().len()..)?.strip_prefix("://")?;
    let is_corrected = |c: char| c.is_whitespace() || c.is_control() || c == '\\';
    let is_exact = !rest.starts_with('/') && !rest.contains(is_corrected);
    (is_exact && matches!(url.scheme(), "http" | "https")).then_some(url)
}
