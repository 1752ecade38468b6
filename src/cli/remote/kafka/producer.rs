//! `kafka producer-json`: reads events on one thread, and sends them in batches on another.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jslt::json::{self, Bump};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_bytes::Bytes;

use super::batch_queue::BatchQueue;
use super::create_topic;
use super::envelope::RecordEnvelope;
use crate::api::{CreateTopicQuery, ProduceResponse, TopicQuery, paths};
use crate::cli::remote::client::ApiClient;
use crate::cli::remote::display::format_count;
use crate::cli::{UsageError, print_stderr};
use crate::expr::{EvalContext, Expression, ExpressionErrorKind};
use crate::format::event_file::{EventFile, EventFileFormat};
use crate::format::record_batch::{self, ProduceRecord, WireRecord};
use crate::model::{Limits, STACK_BYTES, Topic};

/// The maximum growth of bytes encoded as a JSON string: `\u0000` takes six bytes.
pub const JSON_EXPANSION_FACTOR: usize = 6;

#[derive(clap::Args)]
pub struct ProducerArgs {
    /// The topic to write; it is created if it is missing
    #[arg(long)]
    topic: String,
    /// The file of events [default: standard input]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The format of the file
    #[arg(long, value_enum, default_value_t)]
    format: EventFileFormat,
    /// A script that computes each event's key, which determines its partition
    #[arg(long, value_name = "JSLT", conflicts_with_all = ["envelope", "partition"])]
    key: Option<String>,
    /// Read whole records, as `consumer-json --envelope` prints them
    #[arg(long)]
    envelope: bool,
    /// The partition for events without a key; their order is preserved [default: 0]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

impl ProducerArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let key_script = self.key.as_deref().map(compile_key_script).transpose()?;
        let client = ApiClient::discover()?;
        let mut limits = client.fetch_limits()?;
        if self.envelope {
            limits.event_bytes = limits.event_bytes.saturating_mul(JSON_EXPANSION_FACTOR);
        }
        let file = EventFile::open(self.file.as_deref(), self.format, &limits)?;
        let file_name = file.name().to_owned();
        let query = CreateTopicQuery { topic: self.topic.clone(), partitions: None, implicit: true };
        let topic = create_topic(&client, &query)?.topic;
        ensure!(
            self.partition.is_none_or(|partition| partition < topic.partition_count),
            UsageError(format!("topic {:?} has partitions 0 to {} only", topic.name, topic.partition_count - 1))
        );

        let mut sender =
            BatchSender { client, query: TopicQuery { topic: self.topic.clone() }, file_name, stored_count: 0 };
        let encoder = EventEncoder { arguments: self, topic, key_script, limits };
        let queue = std::sync::Arc::new(BatchQueue::default());
        let reader_queue = queue.clone();
        // Not joined after a send error, since it may be blocked on input.
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let _close_guard = QueueCloseGuard(&reader_queue);
            encoder.encode_file(file, &reader_queue)
        })?;
        let result = sender
            .send_batches(&queue)
            .and_then(|()| reader.join().map_err(|_| anyhow!("reading the events failed"))?);
        let (events, topic) = (format_count(sender.stored_count, "event"), &sender.query.topic);
        match result {
            Ok(()) => print_stderr(format_args!("Sent {events} to topic {topic:?}.")),
            Err(_) => print_stderr(format_args!("Sent {events} to topic {topic:?}, then stopped.")),
        }
        result
    }
}

struct QueueCloseGuard<'a>(&'a BatchQueue);

impl Drop for QueueCloseGuard<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

fn compile_key_script(source: &str) -> Result<Expression, UsageError> {
    Expression::compile_standalone("--key", source)
        .map_err(|diagnostics| UsageError(format!("the key script does not compile\n{diagnostics}")))
}

struct EventEncoder {
    arguments: ProducerArgs,
    topic: Topic,
    key_script: Option<Expression>,
    limits: Limits,
}

impl EventEncoder {
    fn encode_file(&self, mut file: EventFile, queue: &BatchQueue) -> anyhow::Result<()> {
        let file_name = file.name().to_owned();
        let (mut arena, mut scratch) = (Bump::new(), Vec::new());
        let (mut keyless_count, mut first_keyless) = (0, None);
        while let Some(event) = file.next_event()? {
            let push = |mut produce_record: ProduceRecord| {
                if produce_record.record.key.is_none() {
                    produce_record.partition = produce_record.partition.or(self.arguments.partition);
                }
                queue.push(event.line, &produce_record);
            };
            if self.arguments.envelope {
                let envelope: RecordEnvelope = serde_json::from_slice(event.bytes)
                    .with_context(|| format!("{file_name}:{}: this is not a valid envelope", event.line))?;
                push(envelope.to_produce_record(&self.topic));
                continue;
            }
            let mut record = WireRecord { value: Some(Bytes::new(event.bytes)), ..WireRecord::default() };
            if let Some(script) = &self.key_script {
                arena.reset();
                match self.evaluate_key(script, event.bytes, &arena, &mut scratch) {
                    Ok(key) => record.key = Some(Bytes::new(key.as_bytes())),
                    Err(reason) => {
                        keyless_count += 1;
                        first_keyless.get_or_insert((event.line, reason));
                    }
                }
            }
            push(ProduceRecord { partition: None, record });
        }
        if let Some((line, reason)) = first_keyless {
            let events = format_count(keyless_count, "event");
            print_stderr(format_args!("warning: {events} got no key, first at {file_name}:{line}: {reason}"));
        }
        Ok(())
    }

    fn evaluate_key<'a>(
        &'a self,
        script: &'a Expression,
        event: &'a [u8],
        arena: &'a Bump,
        scratch: &mut Vec<u8>,
    ) -> Result<&'a str, String> {
        let input =
            json::parse(event, arena, script.projection(), self.limits.nesting).map_err(|_| "it is not JSON")?;
        let context = EvalContext { arena, variables: &[], limits: &self.limits };
        script.evaluate_key(input, &context, scratch).map_err(|error| match error.kind {
            ExpressionErrorKind::NullResult => "the key script returned null".into(),
            _ => error.message,
        })
    }
}

struct BatchSender {
    client: ApiClient,
    query: TopicQuery,
    file_name: String,
    stored_count: u64,
}

impl BatchSender {
    /// Sends one batch at a time, which preserves the order of the events.
    fn send_batches(&mut self, queue: &BatchQueue) -> anyhow::Result<()> {
        let style = ProgressStyle::with_template("{spinner} {human_pos} events sent")?;
        let progress = ProgressBar::new_spinner().with_style(style);
        let file_name = &self.file_name;
        while let Some(batch) = queue.take_batch() {
            let request = self.client.build_request(Method::POST, paths::RECORDS, &self.query);
            let request = request.header(CONTENT_TYPE, record_batch::CONTENT_TYPE).body(batch.encoded_records);
            let ProduceResponse { stored_count, rejection } = self.client.fetch_json(request).with_context(|| {
                let (first, last) = (batch.line_numbers[0], batch.line_numbers[batch.line_numbers.len() - 1]);
                format!("{file_name}, lines {first} to {last}: some or all of these events were not stored")
            })?;
            self.stored_count += stored_count as u64;
            if let Some(rejection) = rejection {
                let line = batch
                    .line_numbers
                    .get(stored_count)
                    .context("the server's count of stored records is out of range")?;
                bail!("{file_name}:{line}: this event and those after it were not sent: {rejection}");
            }
            // No spinner while events are typed interactively, one at a time.
            if stored_count > 1 {
                progress.set_position(self.stored_count);
            }
        }
        Ok(())
    }
}
