//! Each command's usage line, arguments and flags, without the help text.

use regex::Regex;

use super::{assert_golden, join_sorted};
use crate::program::{create_cli_command, run_cli, run_to_completion};

/// Returns the entries under each heading of `help`, with their wrapped lines joined.
fn parse_entries(help: &str, headings: &[&str]) -> Vec<String> {
    let entry_start = Regex::new(r"^(  \S|      --\w)").unwrap();
    let (mut entries, mut is_in_section) = (Vec::<String>::new(), false);
    for line in help.lines() {
        let text = Vec::from_iter(line.split_whitespace()).join(" ");
        if line.starts_with(char::is_alphabetic) {
            is_in_section = headings.contains(&line);
        } else if is_in_section && entry_start.is_match(line) {
            entries.push(text);
        } else if is_in_section && let Some(entry) = entries.last_mut() {
            *entry += &format!(" {text}");
        }
    }
    entries
}

/// Describes the command at `command_path`, and then its subcommands.
fn describe_command(command_path: &[&str]) -> String {
    let signature = Regex::new(r"^(-\w, )?(--[\w-]+)?( ?(<[^>]+>|\[[A-Z_]+\]|\[=<[^>]+>\])(\.\.\.)?)*").unwrap();
    // Defaults that contain a space are help text, and the value of an environment variable depends on the caller,
    // so this pattern captures neither.
    let attribute =
        Regex::new(r"\[(default: [^\] ]+)\]|\[(env: \w+)|\[((?:possible values|alias\w*): [^\]]+)\]").unwrap();
    let help = run_to_completion(create_cli_command().args(command_path).arg("-h"), "").stdout;
    let usage = help.split_once("Usage: ").expect(&help).1.split("\n\n").next().unwrap();

    let parameters = parse_entries(&help, &["Arguments:", "Options:"]).into_iter().map(|entry| {
        let mut line = format!("  {}", signature.find(&entry).unwrap().as_str());
        for captures in attribute.captures_iter(&entry) {
            line += &format!(" [{}]", captures.extract::<1>().1[0]);
        }
        line
    });
    let mut description = format!("{usage}\n{}\n", join_sorted(parameters));

    let entries = parse_entries(&help, &["Commands:"]);
    let mut subcommands = Vec::from_iter(entries.iter().filter_map(|entry| entry.split(' ').next()));
    subcommands.sort_unstable();
    for subcommand in subcommands.into_iter().filter(|name| *name != "help") {
        description += &describe_command(&[command_path, &[subcommand]].concat());
    }
    description
}

#[test]
fn commands_and_flags_are_unchanged() {
    assert_golden("visible/commands.txt", &describe_command(&[]));
}

#[test]
fn the_hidden_directory_flag_is_accepted() {
    assert_eq!(run_cli(&["processing-conf", "schema", "--directory=."], "").exit_code, 0);
}
