//! Reads a user's text as the type of a flag or a field.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use nodebake_core::values::switch;
use regex::Regex;
use serde_json::Value;

const UNITS: [(&str, f64); 7] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("µs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
];

/// The value as the component takes it, or what was expected. `kind` is a type of the release
/// tables, or one of the narrower ones that `limits` gives to text.
pub fn read(kind: &str, text: &str) -> Result<Value, String> {
    let whole = |low: i128, high: i128| {
        let number = text
            .parse()
            .ok()
            .filter(|number| (low..=high).contains(number));
        let number = number.and_then(serde_json::Number::from_i128);
        number.map(Value::Number).ok_or("a whole number")
    };
    let text_if = |is_valid: bool, expected| is_valid.then(|| text.into()).ok_or(expected);
    let read = match kind {
        "bool" => {
            (switch(text).or_else(|| go_letter(text)).map(Value::Bool)).ok_or("true or false")
        }
        "int32" => whole(i32::MIN.into(), i32::MAX.into()),
        "int64" => whole(i64::MIN.into(), i64::MAX.into()),
        "uint32" => whole(0, u32::MAX.into()),
        "uint64" => whole(0, u64::MAX.into()),
        "float" => (text.parse::<serde_json::Number>().map(Value::Number)).or(Err("a number")),
        "interval" => return read("int64", text).or_else(|_| read("duration", text)),
        "duration" if text == "0" => Ok("0s".into()),
        "duration" => text_if(
            seconds(text).is_some(),
            "a time with its unit, such as 30s, 5m or 24h",
        ),
        "quantity" => text_if(is_quantity(text), "a quantity, such as 100m, 1 or 512Mi"),
        "threshold" => text_if(
            is_quantity(text) || is_percentage(text),
            "a quantity or a percentage, such as 500Mi or 10%",
        ),
        "ip" => text_if(text.parse::<IpAddr>().is_ok(), "one IP address"),
        "subnet" => text_if(
            text.parse::<IpNet>().is_ok() || text == "primary",
            "a subnet, such as 10.0.0.0/24",
        ),
        "socket" => text_if(
            text.is_empty() || text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok(),
            "an IP address and a port, such as 0.0.0.0:10249",
        ),
        "cpus" => text_if(
            text.is_empty() || is_cpu_list(text),
            "a list of CPUs, such as \"0-1,4\"",
        ),
        _ => Ok(text.into()),
    };
    read.map_err(|expected| format!("expected {expected}, but found {}", shown(text)))
}

/// Long text may be a secret that is in the wrong place.
pub fn shown(text: &str) -> String {
    match text.len() {
        ..=40 => format!("{text:?}"),
        _ => "other text".into(),
    }
}

/// Returns the value as the text that a flag takes.
pub fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A number, or a duration in seconds.
pub fn magnitude(text: &str) -> Option<f64> {
    text.parse().ok().or_else(|| seconds(text))
}

/// Go also takes a truth value's first letter.
fn go_letter(text: &str) -> Option<bool> {
    let is_letter = |letter: &str| text.eq_ignore_ascii_case(letter);
    (is_letter("t") || is_letter("f")).then(|| is_letter("t"))
}

/// The seconds in a duration as Go writes it, such as `1h30m` or `-1.5s`.
fn seconds(text: &str) -> Option<f64> {
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut total = None;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        total = Some(total.unwrap_or(0.0) + number.parse::<f64>().ok()? * scale);
        rest = after;
    }
    let total = total.filter(|total| *total < i64::MAX as f64 / 1e9)?;
    Some(if text.starts_with('-') { -total } else { total })
}

fn is_quantity(text: &str) -> bool {
    const PATTERN: &str =
        r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$";
    static QUANTITY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    QUANTITY.iter().any(|pattern| pattern.is_match(text))
}

fn is_percentage(text: &str) -> bool {
    let number = text
        .strip_suffix('%')
        .and_then(|digits| digits.parse().ok());
    number.is_some_and(|percent: f64| (0.0..=100.0).contains(&percent))
}

fn is_cpu_list(text: &str) -> bool {
    text.split(',').all(|range| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let bounds = low.parse::<u32>().ok().zip(high.parse::<u32>().ok());
        bounds.is_some_and(|(low, high)| low <= high)
    })
}
