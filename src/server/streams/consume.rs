//! Streams a topic's committed records to a client, with backpressure.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::admin::Admin;
use crate::admin::topics::check_topic_name;
use crate::api::{ApiError, ConsumeQuery};
use crate::broker::{Consumer, OffsetSpec, PollItem};
use crate::format::record_batch::{ResponseChunk, ResponseFrame, WireRecord};
use crate::model::{JobError, Topic, TopicPartition};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;
const MAX_POLL_RECORDS: usize = 2048;
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// How often the topic's metadata is refreshed and the client is sent a heartbeat.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// After this long without an event, the topic id is checked. Recreating a topic takes longer.
const IDLE_THRESHOLD: Duration = Duration::from_millis(20);

/// Resolves the start offsets before responding, so that no record produced afterwards is missed.
pub fn open_record_stream(admin: &Arc<Admin>, query: ConsumeQuery) -> Result<Body, ApiError> {
    check_topic_name(&query.topic)?;
    let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let mut streamer = RecordStreamer {
        admin: admin.clone(),
        writer: FrameWriter { sender, chunk: ResponseChunk::default() },
        remaining_count: query.max_messages.unwrap_or(u64::MAX),
        topic_id: None,
        last_event_at: Instant::now(),
        next_offsets: Vec::new(),
        end_offsets: None,
        has_reported_open_transaction: false,
        consumer: None,
        query,
    };
    match admin.broker.describe_topic(&streamer.query.topic) {
        Ok(topic) => streamer.resolve_offsets(topic)?,
        Err(JobError::MissingTopic(name)) if !streamer.query.until_end => {
            streamer.writer.write_notice(&format!("Topic {name:?} does not exist yet; listening for it. Ctrl-C stops."))
        }
        Err(error) => return Err(error.into()),
    }
    std::thread::spawn(move || streamer.run());
    Ok(Body::from_stream(ReceiverStream::new(receiver).map(Ok::<_, Infallible>)))
}

struct FrameWriter {
    sender: mpsc::Sender<Vec<u8>>,
    chunk: ResponseChunk,
}

impl FrameWriter {
    fn write_notice(&mut self, text: &str) {
        self.chunk.push(&ResponseFrame::Notice(text));
    }

    fn flush(&mut self) {
        // A disconnect is detected between polls.
        let _ = self.sender.blocking_send(std::mem::take(&mut self.chunk).finish());
    }
}

struct RecordStreamer {
    admin: Arc<Admin>,
    query: ConsumeQuery,
    writer: FrameWriter,
    remaining_count: u64,
    topic_id: Option<String>,
    last_event_at: Instant,
    /// Indexed by partition, like `end_offsets`, which is set only with `until-end`.
    next_offsets: Vec<i64>,
    end_offsets: Option<Vec<i64>>,
    has_reported_open_transaction: bool,
    /// `None` while the topic is missing, and whenever a seek to `next_offsets` is needed.
    consumer: Option<Box<dyn Consumer>>,
}

impl RecordStreamer {
    fn resolve_offsets(&mut self, topic: Topic) -> Result<(), JobError> {
        let partitions: Vec<_> = topic.all_partitions().collect();
        let list_offsets = |offset_spec| self.admin.broker.list_offsets(&partitions, offset_spec);
        let from_start = self.query.from_beginning || self.query.until_end;
        self.next_offsets = list_offsets(if from_start { OffsetSpec::Earliest } else { OffsetSpec::LastStable })?;
        if self.query.until_end {
            // Committed records can follow an open transaction, so read up to the high watermark.
            self.end_offsets = Some(list_offsets(OffsetSpec::HighWatermark)?);
        } else {
            let name = &topic.name;
            self.writer.write_notice(&format!("Now listening to topic {name:?}. Ctrl-C stops."));
        }
        self.topic_id = Some(topic.id);
        Ok(())
    }

    fn run(mut self) {
        let result = self.stream_until_done();
        let last_frame = result.as_ref().map_or_else(|cause| ResponseFrame::Failed(cause), |()| ResponseFrame::End);
        self.writer.chunk.push(&last_frame);
        self.writer.flush();
    }

    fn stream_until_done(&mut self) -> Result<(), String> {
        let mut refreshed_at = Instant::now();
        let mut is_retrying = false;
        while !self.is_done() && !self.writer.sender.is_closed() {
            if self.admin.is_shutting_down() {
                return Err("the server is stopping".into());
            }
            let is_refresh_due = refreshed_at.elapsed() >= REFRESH_INTERVAL;
            if is_refresh_due || self.writer.chunk.size() > 0 {
                self.writer.flush();
            }
            if is_refresh_due {
                refreshed_at = Instant::now();
            }
            match self.poll_once(is_refresh_due || self.topic_id.is_none() || is_retrying) {
                Ok(()) if std::mem::take(&mut is_retrying) => self.writer.write_notice("Resumed reading."),
                Ok(()) => {}
                Err(error) if self.query.until_end => return Err(ApiError::from(error).message),
                Err(error) => {
                    if !is_retrying {
                        self.writer.write_notice(&format!("Waiting: {}", ApiError::from(error).message));
                    }
                    (is_retrying, self.consumer) = (true, None);
                    std::thread::sleep(POLL_TIMEOUT);
                }
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let is_reached =
            |end_offsets: &Vec<i64>| self.next_offsets.iter().zip(end_offsets).all(|(next, end)| next >= end);
        self.remaining_count == 0 || self.end_offsets.as_ref().is_some_and(is_reached)
    }

    fn poll_once(&mut self, should_refresh: bool) -> Result<(), JobError> {
        if should_refresh {
            self.refresh_metadata()?;
        }
        if self.topic_id.is_none() {
            std::thread::sleep(POLL_TIMEOUT);
            return Ok(());
        }
        self.poll_records()
    }

    /// Handles a topic that was created or recreated, and partitions that were added.
    fn refresh_metadata(&mut self) -> Result<(), JobError> {
        let topic = match self.admin.broker.describe_topic(&self.query.topic) {
            Err(JobError::MissingTopic(_)) if self.topic_id.is_none() => return Ok(()),
            described => described?,
        };
        let is_new_topic = self.topic_id.as_ref() != Some(&topic.id);
        if self.query.until_end {
            if is_new_topic {
                let cause = "the topic was deleted while it was being read";
                return Err(JobError::Unavailable(cause.into()));
            }
            return self.report_open_transaction(&topic);
        }
        let known_count = if is_new_topic { 0 } else { self.next_offsets.len() };
        let added_partitions: Vec<_> = topic.all_partitions().skip(known_count).collect();
        if !added_partitions.is_empty() {
            let starts = self.admin.broker.list_offsets(&added_partitions, OffsetSpec::Earliest)?;
            self.next_offsets.splice(known_count.., starts);
            self.consumer = None;
        }
        if is_new_topic {
            let name = &topic.name;
            self.writer.write_notice(&format!("Topic {name:?} was created; reading it from its start."));
            self.topic_id = Some(topic.id);
        }
        Ok(())
    }

    fn report_open_transaction(&mut self, topic: &Topic) -> Result<(), JobError> {
        let partitions: Vec<_> = topic.all_partitions().collect();
        let last_stable_offsets = self.admin.broker.list_offsets(&partitions, OffsetSpec::LastStable)?;
        let mut offsets = last_stable_offsets.iter().zip(self.end_offsets.iter().flatten());
        if !self.has_reported_open_transaction && offsets.any(|(stable, end)| stable < end) {
            self.has_reported_open_transaction = true;
            self.writer.write_notice("Waiting for an open transaction, which may be blocking committed events.");
        }
        Ok(())
    }

    fn poll_records(&mut self) -> Result<(), JobError> {
        let Self { admin, query, writer, remaining_count, next_offsets, end_offsets, topic_id, last_event_at, .. } =
            self;
        let to_partition = |index| TopicPartition::new(&query.topic, index);
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            unset => {
                let start_offsets: Vec<_> = (0..).map(to_partition).zip(next_offsets.iter().copied()).collect();
                unset.insert(admin.broker.create_consumer(&start_offsets)?)
            }
        };
        // Kafka continues at the old offsets in a recreated topic, so check the topic id before
        // forwarding the first event after an idle period.
        let is_same_topic = || {
            let topic = admin.broker.describe_topic(&query.topic);
            topic.is_ok_and(|topic| topic_id.as_ref() == Some(&topic.id))
        };
        let (mut out_of_range, mut has_events, mut may_be_recreated) = (Vec::new(), false, false);
        consumer.poll(POLL_TIMEOUT, MAX_POLL_RECORDS, &mut |item| {
            match item {
                PollItem::Event(event) => {
                    if !has_events && last_event_at.elapsed() >= IDLE_THRESHOLD && !is_same_topic() {
                        may_be_recreated = true;
                        return ControlFlow::Break(());
                    }
                    has_events = true;
                    let index = event.partition as usize;
                    next_offsets[index] = event.offset + 1;
                    if end_offsets.as_ref().is_none_or(|end_offsets| event.offset < end_offsets[index]) {
                        writer.chunk.push(&ResponseFrame::Record {
                            partition: event.partition,
                            offset: event.offset,
                            record: WireRecord::new(&event.record),
                        });
                        *remaining_count -= 1;
                    }
                }
                PollItem::PartitionEof { partition, offset, .. } => {
                    let next = &mut next_offsets[partition as usize];
                    *next = offset.max(*next);
                }
                PollItem::OffsetOutOfRange { partition, .. } => out_of_range.push(to_partition(partition)),
            }
            if writer.chunk.size() >= CHUNK_BYTES {
                writer.flush();
            }
            if *remaining_count == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        if has_events {
            *last_event_at = Instant::now();
        }
        if may_be_recreated {
            self.consumer = None;
            return self.refresh_metadata();
        }
        self.seek_to_log_start(&out_of_range)
    }

    fn seek_to_log_start(&mut self, out_of_range: &[TopicPartition]) -> Result<(), JobError> {
        if out_of_range.is_empty() {
            return Ok(());
        }
        self.refresh_metadata()?;
        let log_start_offsets = self.admin.broker.list_offsets(out_of_range, OffsetSpec::Earliest)?;
        for (partition, start) in out_of_range.iter().zip(log_start_offsets) {
            if let Some(next) = self.next_offsets.get_mut(partition.index as usize).filter(|next| **next != start) {
                let text = format!("{partition} no longer has offset {next}; resuming at {start}.");
                self.writer.write_notice(&text);
                *next = start;
            }
        }
        self.consumer = None;
        Ok(())
    }
}
