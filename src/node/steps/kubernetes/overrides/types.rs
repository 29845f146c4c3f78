//! Reads a user's text as the type of a flag or a field.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use nodebake_core::values::switch;
use regex::Regex;
use serde_json::Value;

const MAX_QUOTED_BYTES: usize = 40;
/// Go keeps a duration as an `i64` of nanoseconds.
const MAX_GO_DURATION_SECONDS: f64 = i64::MAX as f64 / 1e9;
/// The units of a Go duration, each with its length in seconds.
const UNITS: [(&str, f64); 7] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("µs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
];

/// Parses `text` as the type `type_name`, or returns a message that says what was expected. The type is one
/// from the release tables, or a stricter type, such as `subnet`, that limits.rs assigns to a string field.
pub fn parse_as(type_name: &str, text: &str) -> Result<Value, String> {
    let whole = |low: i128, high: i128| {
        let number = text
            .parse()
            .ok()
            .filter(|number| (low..=high).contains(number));
        let number = number.and_then(serde_json::Number::from_i128);
        number.map(Value::Number).ok_or("a whole number")
    };
    let text_if = |is_valid: bool, expected| is_valid.then(|| text.into()).ok_or(expected);
    let parsed = match type_name {
        "bool" => (switch(text)
            .or_else(|| parse_go_bool_letter(text))
            .map(Value::Bool))
        .ok_or("true or false"),
        "int32" => whole(i32::MIN.into(), i32::MAX.into()),
        "int64" => whole(i64::MIN.into(), i64::MAX.into()),
        "uint32" => whole(0, u32::MAX.into()),
        "uint64" => whole(0, u64::MAX.into()),
        "float" => (text.parse::<serde_json::Number>().map(Value::Number)).or(Err("a number")),
        // => Kubernetes' `TimeOrMetaDuration` is an integer of nanoseconds, or a duration.
        "interval" => return parse_as("int64", text).or_else(|_| parse_as("duration", text)),
        // Go allows zero without a unit. The unit is added so that the value stays a duration in YAML.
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
        // kube-proxy's `nodePortAddresses` takes this keyword for the node's primary addresses.
        "subnet-or-primary" if text == "primary" => Ok(text.into()),
        "subnet" | "subnet-or-primary" => text_if(
            text.parse::<IpNet>().is_ok(),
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
    parsed.map_err(|expected| format!("expected {expected}, but found {}", quote_unless_long(text)))
}

/// Quotes text for a message, unless it is long enough to be a misplaced secret.
pub fn quote_unless_long(text: &str) -> String {
    match text.len() {
        ..=MAX_QUOTED_BYTES => format!("{text:?}"),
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

/// Parses `t` and `f`, which Go also accepts as booleans.
fn parse_go_bool_letter(text: &str) -> Option<bool> {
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
    let total = total.filter(|total| *total < MAX_GO_DURATION_SECONDS)?;
    Some(if text.starts_with('-') { -total } else { total })
}

fn is_quantity(text: &str) -> bool {
    const PATTERN: &str =
        r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?[0-9]+)?$";
    static QUANTITY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(PATTERN).ok());
    QUANTITY
        .as_ref()
        .is_some_and(|pattern| pattern.is_match(text))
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
