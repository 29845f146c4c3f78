//! Host patterns, such as `web[01:20:2]-[a:c].example.org:2222`.

use anyhow::Result;
use nodebake_core::document::Origin;
use nodebake_core::error::{bad_input, refuse};

pub const MAX_HOSTS: usize = 10_000;
const MAX_LENGTH: usize = 300;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub fn expand(pattern: &str, origin: &Origin) -> Result<Vec<String>> {
    // The pattern is not quoted back: a line in the wrong section may be a password.
    if pattern.is_empty() || pattern.ends_with(':') || pattern == "---" {
        refuse!("{origin}: this is not a host name; a YAML inventory's name must end in .yml");
    }
    if pattern.contains('=') {
        refuse!(
            "{origin}: expected a host, but found a variable; put it after a host, or under [GROUP:vars]"
        );
    }
    if pattern.len() > MAX_LENGTH {
        refuse!("{origin}: this host name is longer than the limit of {MAX_LENGTH} bytes");
    }
    let mut names = vec![String::new()];
    let mut rest = without_port(pattern);
    while let Some((head, tail)) = rest.split_once('[') {
        let (range, tail) = tail.split_once(']').unwrap_or_default();
        let items = range_items(range).ok_or_else(|| {
            bad_input!(
                "{origin}: this host range is not valid; write it in ascending order, as in [1:9], [01:20], [a:f] or [0:10:2]"
            )
        })?;
        let count = names.len() * items.len();
        origin.check_limit(count, MAX_HOSTS, "this range has more hosts")?;
        names = names
            .iter()
            .flat_map(|name| items.iter().map(move |item| format!("{name}{head}{item}")))
            .collect();
        rest = tail;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn without_port(pattern: &str) -> &str {
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let Some((host, _)) = pattern.rsplit_once(':').filter(|(_, port)| is_port(port)) else {
        return pattern;
    };
    let bracketed = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let mut outside_ranges = host.split(['[', ']']).step_by(2);
    match bracketed {
        Some(address) if address.parse::<std::net::IpAddr>().is_ok() => address,
        _ if outside_ranges.any(|text| text.contains(':')) => pattern,
        _ => host,
    }
}

/// Expands a range. It stops one item past the limit on hosts, so that a huge range costs little.
fn range_items(range: &str) -> Option<Vec<String>> {
    let (first, rest) = range.split_once(':')?;
    let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let step = step.parse().ok().filter(|step| *step > 0)?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let items: Vec<_> = if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        let letters = LETTERS.get(first..=last)?.chars();
        letters.step_by(step).map(String::from).collect()
    } else {
        let padded = first.len() > 1 && first.starts_with('0');
        if padded && first.len() != last.len() {
            return None;
        }
        let width = if padded { first.len() } else { 0 };
        let first: u64 = if first.is_empty() {
            0
        } else {
            first.parse().ok()?
        };
        let numbers = (first..=last.parse().ok()?).step_by(step);
        (numbers.take(MAX_HOSTS + 1))
            .map(|number| format!("{number:0width$}"))
            .collect()
    };
    (!items.is_empty()).then_some(items)
}
