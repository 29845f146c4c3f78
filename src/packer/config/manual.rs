//! Checks that the table in docs/packer.md matches the attributes. `make docs` rewrites it.

use super::attributes::{BakeOption, MORE_OUTPUTS, command, options};
use crate::cli::manual::{assert_section_is_current, table};

#[test]
fn the_page_lists_every_attribute() {
    let command = command();
    let row = |BakeOption { long, attribute }| {
        let mut args = command.get_arguments();
        let arg = args.find(|arg| arg.get_long() == Some(&long)).unwrap();
        let required = if attribute.is_required {
            ", required"
        } else {
            ""
        };
        [
            format!("`{}`", attribute.name),
            format!("{}{required}", attribute.kind),
            format!("`--{long}`"),
            match &*attribute.name {
                MORE_OUTPUTS => "The same node in more formats, beside `output`".into(),
                _ => arg
                    .get_help()
                    .unwrap()
                    .to_string()
                    .replace(" (repeatable); with", "; with"),
            },
        ]
    };
    let heading = ["Attribute", "Type", "Option", "Meaning"];
    let text = table(heading, options().into_iter().map(row));
    assert_section_is_current("packer.md", "attributes", &text);
}
