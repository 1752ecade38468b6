//! Runs the commands of the README and the tutorial verbatim.
//!
//! In a `console` block, the lines after a `$` command are its expected output; `…` matches any text.

use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::program::run_to_completion;
use crate::served::support::*;

/// These are retried, because their output lags behind the job.
const READ_ONLY_COMMANDS: [&str; 4] = ["jobs list", "letters show", "consumer-json", "grep"];

#[derive(Debug)]
struct DocumentedCommand {
    command: String,
    expected_output: Option<String>,
}

fn parse_commands(markdown: &str) -> Vec<DocumentedCommand> {
    let mut commands = Vec::new();
    for block in markdown.split("```").skip(1).step_by(2) {
        let build_command = |command: &str, expected_output: Option<&str>| DocumentedCommand {
            command: command.into(),
            expected_output: expected_output.map(Into::into),
        };
        if let Some(lines) = block.strip_prefix("sh\n") {
            commands.extend(lines.lines().map(|line| build_command(line, None)));
        } else if let Some(transcript) = block.strip_prefix("console") {
            for part in transcript.split("\n$ ").skip(1) {
                let (command, expected_output) = part.split_once('\n').unwrap_or((part, ""));
                commands.push(build_command(command, Some(expected_output)));
            }
        }
    }
    commands
}

/// Collapses whitespace first, so column widths are ignored.
fn matches_output(actual: &str, expected: &str) -> bool {
    let collapse_whitespace = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let parts = Vec::from_iter(expected.split('…').map(|part| regex::escape(&collapse_whitespace(part))));
    let pattern = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
    pattern.is_match(&collapse_whitespace(actual))
}

/// Builds a shell that runs `line` in the server's working directory, with the binary on its `PATH`.
fn build_shell_command(server: &TestServer, line: &str) -> Command {
    let cli_command = server.build_command("");
    let mut shell = Command::new("sh");
    for (name, value) in cli_command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let binary_directory = Path::new(cli_command.get_program()).parent().unwrap();
    let script = format!("PATH=$0:$PATH; exec 2>&1\n{line}");
    shell.args(["-c", &script]).arg(binary_directory);
    shell.current_dir(server.resolve_path(""));
    shell.env("TMPDIR", server.resolve_path(""));
    shell
}

/// Runs the commands of the Markdown file `page`, and returns their count.
fn run_documented_commands(page: &str) -> usize {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut server = TestServer::new(Backend::Embedded);
    let mut copy = Command::new("cp");
    copy.args(["-R", "apps", "test-data"]).arg(server.resolve_path(""));
    let copy_status = copy.current_dir(root).status();
    assert!(copy_status.unwrap().success());

    let mut commands = parse_commands(&std::fs::read_to_string(root.join(page)).unwrap());
    commands.retain(|documented| {
        !["cargo test", "cargo install"].iter().any(|prefix| documented.command.starts_with(prefix))
    });
    for DocumentedCommand { command, expected_output } in &commands {
        if command.starts_with("management-cli server") {
            // Uses a free port instead of the documented default.
            server.start(json!({}));
            continue;
        }
        let line = command.replace("cargo run --", "management-cli");
        let mut previous_stdout = String::new();
        wait_until(command, || {
            let output = run_to_completion(&mut build_shell_command(&server, &line), "");
            if output.exit_code == 0 && expected_output.iter().all(|expected| matches_output(&output.stdout, expected))
            {
                return Some(());
            }
            if output.stdout != previous_stdout {
                eprintln!("$ {command}\n{}", output.stdout);
            }
            previous_stdout = output.stdout;
            assert!(READ_ONLY_COMMANDS.iter().any(|read_only| command.contains(read_only)), "{command}");
            None
        });
    }
    commands.len()
}

#[test]
fn readme_commands_print_the_documented_output() {
    assert!(run_documented_commands("README.md") > 5);
}

#[test]
fn tutorial_commands_print_the_documented_output() {
    assert!(run_documented_commands("docs/tutorial.md") > 15);
}
