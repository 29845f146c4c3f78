//! The parts of the manual that are made from the code. `make docs` rewrites them.

mod checks;
mod commands;
mod platforms;
mod reach;
mod spec;
mod steps;

use std::path::Path;

/// Asserts that a page has `text` between `<!-- NAME -->` and `<!-- /NAME -->`. With
/// `NODEBAKE_WRITE_DOCS` set, it writes `text` there instead.
#[track_caller]
pub fn assert_section_is_current(page: &str, name: &str, text: &str) {
    // Several tests rewrite parts of one page.
    static WRITING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = WRITING
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner);

    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("docs")
        .join(page);
    let old = std::fs::read_to_string(&path).unwrap();
    let open = format!("<!-- {name} -->\n");
    let close = format!("<!-- /{name} -->");
    let (before, rest) = old.split_once(&open).unwrap();
    let (_, after) = rest.split_once(&close).unwrap();
    let new = format!("{before}{open}{text}{close}{after}");
    if std::env::var_os("NODEBAKE_WRITE_DOCS").is_some() {
        std::fs::write(&path, new).unwrap();
    } else {
        assert!(new == old, "docs/{page} is out of date; run `make docs`");
    }
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let line = |cells: [String; N]| {
        format!(
            "| {} |\n",
            cells
                .map(|cell| cell.replace('|', "\\|").replace('\n', " "))
                .join(" | ")
        )
    };
    let rule = format!("|{}\n", "---|".repeat(N));
    [line(heading.map(String::from)), rule]
        .into_iter()
        .chain(rows.into_iter().map(line))
        .collect()
}
