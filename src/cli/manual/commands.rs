//! Generates the tables of docs/commands.md from the clap definitions.

use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

use super::{assert_section_is_current, table};
use crate::cli::Cli;

/// Options under these headings are the same for each command that takes them.
const SHARED: [&str; 5] = ["Spec", "Nodes", "Steps", "State", "Downloads"];

/// A table row: the option, and its meaning.
type Row = [String; 2];
type RowsByHeading = BTreeMap<String, Vec<Row>>;

#[test]
fn commands_md_matches_the_cli() {
    let mut cli = Cli::command();
    cli.build();
    let mut text = String::new();
    let mut shared = RowsByHeading::new();
    write_subcommands(&cli, "nodebake", &mut text, &mut shared);
    for (heading, rows) in shared {
        text += &format!(
            "### {heading} options\n\n{}\n",
            table(["Option", "Meaning"], rows)
        );
    }
    assert_section_is_current("commands.md", "commands", &text);
}

/// Writes a section for each command below `parent`. Options under the [`SHARED`] headings are
/// collected in `shared` instead, so that each is described once.
fn write_subcommands(
    parent: &Command,
    prefix: &str,
    text: &mut String,
    shared: &mut RowsByHeading,
) {
    for command in parent
        .get_subcommands()
        .filter(|command| command.get_name() != "help" && !command.is_hide_set())
    {
        let command_path = format!("{prefix} {}", command.get_name());
        *text += &format!(
            "### `{command_path}`\n\n{}.\n\n",
            command.get_about().unwrap()
        );
        let mut own_rows = Vec::new();
        let mut shared_flags_by_heading = BTreeMap::<_, Vec<_>>::new();
        for arg in command
            .get_arguments()
            .filter(|arg| arg.get_id() != "help" && !arg.is_hide_set())
        {
            let Some(heading) = arg
                .get_help_heading()
                .filter(|heading| SHARED.contains(heading))
            else {
                own_rows.push(row(arg));
                continue;
            };
            let rows = shared.entry(heading.to_owned()).or_default();
            if !rows.contains(&row(arg)) {
                rows.push(row(arg));
            }
            let flag = format!("`--{}`", arg.get_long().unwrap());
            shared_flags_by_heading
                .entry(heading.to_lowercase())
                .or_default()
                .push(flag);
        }
        if !own_rows.is_empty() {
            *text += &(table(["Option", "Meaning"], own_rows) + "\n");
        }
        if !shared_flags_by_heading.is_empty() {
            let links: Vec<_> = shared_flags_by_heading
                .iter()
                .map(|(heading, flags)| {
                    format!("[{heading}](#{heading}-options) {}", flags.join(" "))
                })
                .collect();
            *text += &format!("Shared options: {}.\n\n", links.join("; "));
        }
        write_subcommands(command, &command_path, text, shared);
    }
}

fn row(arg: &Arg) -> Row {
    let short = arg
        .get_short()
        .map(|short| format!("-{short}, "))
        .unwrap_or_default();
    let values: Vec<_> = arg
        .get_possible_values()
        .iter()
        .map(|value| format!("`{}`", value.get_name()))
        .collect();
    let choices = if values.is_empty() || !arg.get_action().takes_values() {
        String::new()
    } else {
        format!(" ({})", values.join(", "))
    };
    [
        format!("`{short}{arg}`"),
        format!("{}{choices}", arg.get_help().unwrap()),
    ]
}
