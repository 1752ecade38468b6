//! The command tree, and the mapping from errors to exit codes.

mod authoring;
mod logging;
mod panics;
mod remote;
mod server;
mod shell;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::app_config::{AppFilesError, Diagnostics};

/// Runs JSLT and jq apps on Kafka or on embedded topics, supervised and exactly once.
#[derive(Parser)]
#[command(name = "management-cli", version)]
struct Cli {
    /// The output format
    #[arg(long, global = true, value_enum, default_value_t = OutputFormat::Table)]
    output: OutputFormat,
    #[command(subcommand)]
    command: CliCommand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Run the server, which runs the apps
    Server(server::ServerArgs),
    /// Select the server that commands are sent to
    #[command(subcommand)]
    Env(remote::EnvCommand),
    /// Create, test, deploy and manage apps
    #[command(subcommand)]
    ProcessingApp(ProcessingAppCommand),
    /// Validate, import and export an app's files
    #[command(subcommand)]
    ProcessingConf(ProcessingConfCommand),
    /// Monitor, cancel and resume the jobs of deployed apps
    #[command(subcommand)]
    ProcessingJobs(remote::JobsCommand),
    /// Inspect, fix, replay and discard the events that an app could not process
    #[command(subcommand)]
    DeadLetters(remote::DeadLettersCommand),
    /// Write, read and manage topics, through the server
    #[command(subcommand)]
    Kafka(remote::KafkaCommand),
    /// Evaluate a script on events and print each result; needs no server
    Eval(authoring::EvalCommand),
    /// Print a shell completion script
    Completions(shell::CompletionsArgs),
    /// Write a man page for each command
    ManPages(shell::ManPagesArgs),
}

#[derive(Subcommand)]
enum ProcessingAppCommand {
    #[command(flatten)]
    Local(authoring::LocalAppCommand),
    #[command(flatten)]
    Remote(remote::RemoteAppCommand),
}

#[derive(Subcommand)]
enum ProcessingConfCommand {
    #[command(flatten)]
    Local(authoring::LocalConfCommand),
    #[command(flatten)]
    Remote(remote::RemoteConfCommand),
}

impl CliCommand {
    fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::ProcessingApp(ProcessingAppCommand::Local(command)) => command.run(output),
            Self::ProcessingApp(ProcessingAppCommand::Remote(command)) => command.run(output),
            Self::ProcessingConf(ProcessingConfCommand::Local(command)) => command.run(output),
            Self::ProcessingConf(ProcessingConfCommand::Remote(command)) => command.run(output),
            Self::ProcessingJobs(command) => command.run(output),
            Self::DeadLetters(command) => command.run(output),
            Self::Kafka(command) => command.run(output),
            Self::Server(command) => command.run(),
            Self::Env(command) => command.run(output),
            Self::Eval(command) => command.run(),
            Self::Completions(command) => command.run(Cli::command()),
            Self::ManPages(command) => command.run(Cli::command()),
        }
    }
}

/// Incorrect usage or an invalid app, which exits with code 2. Any other error exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    panics::install_redacting_hook();
    let cli = Cli::parse();
    let error = match cli.command.run(cli.output) {
        Err(error) if !is_closed_pipe(&error) => error,
        _ => return ExitCode::SUCCESS,
    };
    match error.downcast_ref() {
        Some(diagnostics) => print_diagnostics(diagnostics),
        None => print_stderr(format_args!("error: {error:#}")),
    }
    let is_invalid = error.is::<UsageError>() || error.is::<Diagnostics>() || error.is::<AppFilesError>();
    ExitCode::from(if is_invalid { 2 } else { 1 })
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic when that is closed.
pub fn print_stderr(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}

/// Prints an app's errors and warnings, in color on a terminal.
pub fn print_diagnostics(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        print_stderr(diagnostics.render(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()));
    }
}

/// Whether standard output was closed. Ignores an error's sources: a broken pipe in an HTTP error is a failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let json_io_kind = error.downcast_ref().and_then(serde_json::Error::io_error_kind);
    json_io_kind.or(error.downcast_ref().map(io::Error::kind)) == Some(io::ErrorKind::BrokenPipe)
}
