//! Names, paths and lines, each checked for what it may hold.

use std::net::IpAddr;

use super::{ImagePath, checked_text, parsed};

checked_text!(
    DnsName,
    "a DNS name: use lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
    is_dns_name
);
checked_text!(Host, "an IP address or a DNS name", |text| {
    text.parse::<IpAddr>().is_ok() || is_host_name(&text.to_lowercase())
});
checked_text!(San, "an IP address or a lower-case DNS name", |text| {
    text.parse::<IpAddr>().is_ok() || is_host_name(text.strip_prefix("*.").unwrap_or(text))
});
checked_text!(
    /// The name of a user, a module, an interface or a file.
    Name,
    "a plain name: use letters, digits, `_`, `-` and `.`, starting with a letter or digit",
    |text| text.len() <= 64 && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && only(text, "_-.")
);
checked_text!(
    /// A path that is safe, unquoted, in every file that names it.
    PlainPath,
    "a plain absolute path: start with `/`, and use letters, digits and `_-.+/`, with no `..`",
    |text| only(text, "_-.+/") && text.parse::<ImagePath>().is_ok()
);
checked_text!(Device, "a device: give its path in /dev", |text| {
    text.starts_with("/dev/") && only(text, "_-.+/:=@") && text.parse::<ImagePath>().is_ok()
});
checked_text!(
    /// One line of text.
    Line,
    "one line of text: remove the control character (a YAML `>` or `|` block ends in a line break; `>-` does not)",
    |text| !text.contains(|c: char| c.is_control() || "\u{2028}\u{2029}".contains(c) || is_noncharacter(c))
);

/// Whether `c` is a Unicode noncharacter. systemd treats one as invalid UTF-8, and then ignores the whole environment
/// file.
fn is_noncharacter(c: char) -> bool {
    ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
}

/// Whether `text` has nothing but ASCII letters, digits and the `punctuation`.
pub fn only(text: &str, punctuation: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub(super) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        label.len() <= 63 && only(label, "-") && !label.starts_with('-') && !label.ends_with('-')
    };
    text.len() <= 253 && !text.contains(char::is_uppercase) && text.split('.').all(is_label)
}

/// Whether `text` is a host name. A name whose last label is a number is a mistyped address.
pub(super) fn is_host_name(text: &str) -> bool {
    is_dns_name(text)
        && !text
            .rsplit('.')
            .next()
            .is_some_and(|label| label.bytes().all(|c| c.is_ascii_digit()))
}

parsed!(FilePath(ImagePath), str::parse);
