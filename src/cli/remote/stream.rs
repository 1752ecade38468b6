//! Reads a JSON Lines response, and shows its progress on a terminal.

use std::io::{BufRead, BufReader};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::blocking::Response;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::api::StreamLine;

/// Calls `on_item` with each item's JSON, and with `None` when the caller should flush its output.
pub fn read_stream<R: DeserializeOwned>(
    response: Response,
    shows_progress: bool,
    mut on_item: impl FnMut(Option<&str>) -> anyhow::Result<()>,
) -> anyhow::Result<R> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len}, {eta} left")?;
    let (mut reader, mut line) = (BufReader::with_capacity(256 << 10, response), String::new());
    let mut progress_bar = None;
    loop {
        line.clear();
        // Not propagated as an I/O error, which could be mistaken for a closed standard output.
        if reader.read_line(&mut line).is_err() || !line.ends_with('\n') {
            bail!("lost the connection to the server");
        }
        let parsed: StreamLine<&RawValue, R> = serde_json::from_str(&line)
            .context("cannot parse the server's response; use the management-cli of its version")?;
        let final_result = match parsed {
            StreamLine::Item(item) => on_item(Some(item.get())).map(|()| None)?,
            StreamLine::Progress { .. } if !shows_progress => None,
            StreamLine::Progress { done, total } => {
                let create_bar = || ProgressBar::new(total).with_style(style.clone());
                progress_bar.get_or_insert_with(create_bar).set_position(done);
                None
            }
            StreamLine::Result(result) => Some(Ok(result)),
            StreamLine::Error(error) => Some(Err(super::map_usage_error(error.into()))),
        };
        if final_result.is_some() || reader.buffer().is_empty() {
            on_item(None)?;
        }
        if let Some(final_result) = final_result {
            return final_result;
        }
    }
}
