//! URLs of the web.

use url::Url;

/// `None` unless `text` is an HTTP or HTTPS URL as it stands. The parser would mend a space or a
/// wrong slash as a browser does, but the text is also shown and recorded as it was written.
pub fn web_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let rest = text.get(url.scheme().len()..)?.strip_prefix("://")?;
    let is_mended = |c: char| c.is_whitespace() || c.is_control() || c == '\\';
    let is_exact = !rest.starts_with('/') && !rest.contains(is_mended);
    (is_exact && matches!(url.scheme(), "http" | "https")).then_some(url)
}
