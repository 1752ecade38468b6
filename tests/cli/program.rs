//! Runs the binary and captures its exit code and output.

use std::io::{Seek, Write};
use std::process::Command;

/// A command for the binary, with the repository root as its working directory.
pub fn create_cli_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_management-cli"));
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command` with `input` as standard input, and waits for it to exit.
pub fn run_to_completion(command: &mut Command, input: impl AsRef<[u8]>) -> CommandOutput {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).unwrap();
    stdin.rewind().unwrap();
    let output = command.stdin(stdin).output().unwrap();
    CommandOutput {
        exit_code: output.status.code().expect("terminated by a signal"),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

pub fn run_cli(arguments: &[&str], input: impl AsRef<[u8]>) -> CommandOutput {
    run_to_completion(create_cli_command().args(arguments), input)
}
