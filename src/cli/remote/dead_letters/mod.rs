//! `dead-letters`: inspects and resolves the events that an app could not process.

mod inspect;
mod resolve;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Subcommand;
use reqwest::Method;

use super::client::ApiClient;
use super::display::{format_count, print_response};
use super::{kafka, stream};
use crate::api::{DeadLetterListQuery, DeadLetterQuery, DiscardQuery, ReplayQuery, paths};
use crate::cli::{OutputFormat, print_stderr};

const EXPORT_BUFFER_BYTES: usize = 64 << 10;

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Count the unresolved dead letters by cause, and the resolved ones
    Summary(DeadLetterQuery),
    /// List the unresolved dead letters, oldest first
    List(DeadLetterListQuery),
    /// Show one dead letter and the location of its JSON or script error; without --id, the oldest
    Show(DeadLetterQuery),
    /// Print the unresolved dead letters as JSON Lines, which can be edited for `replay --file`
    Export {
        #[command(flatten)]
        query: DeadLetterQuery,
        /// Write them to this file [default: standard output]
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Process dead letters with the deployed version and deliver each once to the egresses that missed it
    Replay {
        #[command(flatten)]
        query: ReplayQuery,
        /// Replay the dead letters of an edited export; `-` is standard input
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Resolve dead letters permanently without delivering them
    Discard(DiscardQuery),
}

impl DeadLettersCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        let client = ApiClient::discover()?;
        match self {
            Self::Summary(query) => {
                print_response(output, &client.get(paths::DEAD_LETTERS_SUMMARY, &query)?, inspect::print_summary)
            }
            Self::List(query) => inspect::print_list(&client.get(paths::DEAD_LETTERS_LIST, &query)?, output),
            Self::Show(query) => {
                print_response(output, &client.get(paths::DEAD_LETTERS_SHOW, &query)?, inspect::print_detail)
            }
            Self::Export { query, file } => export_dead_letters(&client, &query, file),
            Self::Replay { query, file } => resolve::replay_dead_letters(&client, &query, file.as_deref(), output),
            Self::Discard(query) => resolve::discard_dead_letters(&client, query, output),
        }
    }
}

fn export_dead_letters(client: &ApiClient, query: &DeadLetterQuery, path: Option<PathBuf>) -> anyhow::Result<()> {
    let response = client.send(client.build_request(Method::GET, paths::DEAD_LETTERS_EXPORT, query))?;
    let path = path.filter(|path| path.as_os_str() != "-");
    let write_error = |error| anyhow::anyhow!("cannot write {}: {error}", path.clone().unwrap_or_default().display());
    let mut file = path.as_ref().map(std::fs::File::create).transpose().map_err(write_error)?;
    let (mut lines, shows_progress) = (Vec::new(), file.is_some() || !io::stdout().is_terminal());
    let count = stream::read_stream(response, shows_progress, |item| {
        lines.extend(item.into_iter().flat_map(|json| [json, "\n"]).flat_map(str::bytes));
        if item.is_none() || lines.len() > EXPORT_BUFFER_BYTES {
            match &mut file {
                Some(file) => io::Write::write_all(file, &lines).map_err(write_error)?,
                None => kafka::print_lines(&lines)?,
            }
            lines.clear();
        }
        Ok(())
    })?;
    print_stderr(format_args!("Exported {}.", format_count(count, "dead letter")));
    Ok(())
}
