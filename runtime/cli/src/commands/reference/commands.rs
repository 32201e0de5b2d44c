//! The page of commands, from their `--help`.

use clap::{Arg, Args, Command, CommandFactory};

use crate::{Arguments, connect::HostFlags};

const INTRODUCTION: &str = "# Commands

`agtp-host COMMAND --help` prints the same as this page. Every command takes `--json`, and then prints JSON in place of text.

The exit status is 0 for success, 1 for a refusal or a failed check, and 2 for wrong usage or unreadable input.
";

pub(super) fn page() -> String {
    let root = Arguments::command();
    let host_flags = HostFlags::augment_args(Command::new(""));
    let mut page = format!("{INTRODUCTION}\n| Command | What it does |\n|---|---|\n");
    for command in shown(&root) {
        let name = command.get_name();
        page += &format!("| [`{name}`](#agtp-host-{name}) | {} |\n", cell(&about(command)));
    }
    page += "\n## Options for reaching a host\n\nMost commands that talk to a running host take these.\n";
    page += &table(host_flags.get_arguments());
    for command in shown(&root) {
        describe(command, root.get_name(), &host_flags, &mut page);
    }
    page
}

fn describe(command: &Command, above: &str, host_flags: &Command, page: &mut String) {
    let name = format!("{above} {}", command.get_name());
    let level = "#".repeat(name.split(' ').count());
    *page += &format!("\n{level} {name}\n\n{}.\n", cell(about(command).trim_end_matches('.')));
    let is_in =
        |set: &Command, flag: &Arg| set.get_arguments().any(|it| it.get_id() == flag.get_id());
    let reaches_a_host = host_flags.get_arguments().all(|flag| is_in(command, flag));
    let own = command.get_arguments().filter(|flag| !flag.is_hide_set());
    *page += &table(own.filter(|flag| !reaches_a_host || !is_in(host_flags, flag)));
    if reaches_a_host {
        *page += "\nIt takes the [options for reaching a host](#options-for-reaching-a-host).\n";
    }
    shown(command).for_each(|below| describe(below, &name, host_flags, page));
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|below| !below.is_hide_set())
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn table<'a>(flags: impl Iterator<Item = &'a Arg>) -> String {
    let row =
        |flag| format!("| `{}` | {} |\n", spelling(flag).replace('|', "\\|"), cell(&meaning(flag)));
    match String::from_iter(flags.map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("\n| Argument | Meaning |\n|---|---|\n{rows}"),
    }
}

fn spelling(flag: &Arg) -> String {
    let value = match flag.get_value_names() {
        Some([name, ..]) => name.to_string(),
        _ => flag.get_id().as_str().to_uppercase(),
    };
    let Some(long) = flag.get_long() else {
        return if flag.is_required_set() { value } else { format!("[{value}]") };
    };
    let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    match flag.get_action().takes_values() {
        true => format!("{short}--{long} {value}"),
        false => format!("{short}--{long}"),
    }
}

fn meaning(flag: &Arg) -> String {
    let mut text = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let choices = flag.get_possible_values();
    if flag.get_action().takes_values() && !choices.is_empty() {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
        text += &format!(" [one of: {}]", names.join(", "));
    }
    if let [default] = flag.get_default_values() {
        text += &format!(" [default: {}]", default.display());
    } else if flag.is_required_set() && !flag.is_positional() {
        text += " [required]";
    }
    text.trim().to_owned()
}

/// Help text as Markdown that shows it as it is.
fn cell(text: &str) -> String {
    text.replace('|', "\\|")
}
