//! One quoting filter for each format, so that users' text stays text.

use minijinja::{Environment, Error, ErrorKind};
use nodebake_core::values::only;

pub(super) fn add_filters(engine: &mut Environment) {
    engine.add_filter("sh", |text: String| {
        shlex::try_quote(&text)
            .map(String::from)
            .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
    });
    engine.add_filter("env", |text: String| double_quoted(&text));
    engine.add_filter("words", |words: Vec<String>| self::words(&words));
    engine.add_filter("unit", |text: String| unit(&text));
    engine.add_filter("powershell", |text: String| powershell(&text));
}

/// Reads the same to sh and to systemd, both in an environment file and when `$NAME` is split.
fn double_quoted(text: &str) -> String {
    let escaped = escape(text, "\\\"$`", |_| '\\');
    format!("\"{escaped}\"")
}

/// Puts its `mark` before each of the `special` characters.
fn escape(text: &str, special: &str, mark: fn(char) -> char) -> String {
    let marked = |c| special.contains(c).then(|| mark(c)).into_iter().chain([c]);
    text.chars().flat_map(marked).collect()
}

fn is_plain(word: &str) -> bool {
    only(word, "_-+=/.,:@")
}

/// Words joined so that systemd's `$NAME`, and sh's `eval`, split them back.
fn words(words: &[String]) -> String {
    let quote = |word: &String| {
        if is_plain(word) {
            word.clone()
        } else {
            double_quoted(word)
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// One word of a unit's `Exec` line.
fn unit(word: &str) -> String {
    if is_plain(word) {
        return word.to_owned();
    }
    let mark = |c| if "%$".contains(c) { c } else { '\\' };
    format!("\"{}\"", escape(word, "\\\"%$", mark))
}

/// PowerShell also ends a string at the typographic single quotes.
fn powershell(text: &str) -> String {
    let quotes = "'\u{2018}\u{2019}\u{201a}\u{201b}";
    format!("'{}'", escape(text, quotes, |quote| quote))
}
