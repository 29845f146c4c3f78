use std::collections::BTreeMap;

use clap::{Arg, Command, CommandFactory};

use super::{keep_current, table};
use crate::cli::Cli;

/// Options under these headings are the same for each command that takes them.
const SHARED: [&str; 5] = ["Spec", "Nodes", "Steps", "State", "Downloads"];

type Options = BTreeMap<String, Vec<[String; 2]>>;

#[test]
fn the_commands_are_listed() {
    let mut cli = Cli::command();
    cli.build();
    let mut text = String::new();
    let mut shared = Options::new();
    describe(&cli, "nodebake", &mut text, &mut shared);
    for (heading, rows) in shared {
        text += &format!(
            "### {heading} options\n\n{}\n",
            table(["Option", "Meaning"], rows)
        );
    }
    keep_current("commands.md", "commands", &text);
}

fn describe(parent: &Command, prefix: &str, text: &mut String, shared: &mut Options) {
    for command in parent
        .get_subcommands()
        .filter(|command| command.get_name() != "help" && !command.is_hide_set())
    {
        let name = format!("{prefix} {}", command.get_name());
        *text += &format!("### `{name}`\n\n{}.\n\n", command.get_about().unwrap());
        let mut own = Vec::new();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for arg in command
            .get_arguments()
            .filter(|arg| arg.get_id() != "help" && !arg.is_hide_set())
        {
            let Some(heading) = arg
                .get_help_heading()
                .filter(|heading| SHARED.contains(heading))
            else {
                own.push(row(arg));
                continue;
            };
            let rows = shared.entry(heading.to_owned()).or_default();
            if !rows.contains(&row(arg)) {
                rows.push(row(arg));
            }
            let name = format!("`--{}`", arg.get_long().unwrap());
            groups.entry(heading.to_lowercase()).or_default().push(name);
        }
        if !own.is_empty() {
            *text += &(table(["Option", "Meaning"], own) + "\n");
        }
        if !groups.is_empty() {
            let groups = groups
                .iter()
                .map(|(name, all)| format!("[{name}](#{name}-options) {}", all.join(" ")));
            *text += &format!("Shared options: {}.\n\n", Vec::from_iter(groups).join("; "));
        }
        describe(command, &name, text, shared);
    }
}

fn row(arg: &Arg) -> [String; 2] {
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
