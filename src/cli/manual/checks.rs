use super::{assert_section_is_current, table};

#[test]
fn the_checks_are_listed() {
    let rows = crate::check::verify::checks().map(|check| {
        [
            format!("`{}`", check.name),
            check.severity.to_string(),
            check.summary.into(),
        ]
    });
    assert_section_is_current(
        "verify.md",
        "checks",
        &table(["Check", "Severity", "Passes when"], rows),
    );
}
