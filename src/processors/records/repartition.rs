//! The records of the repartition topic, which routes all events of a correlation id to one worker.
//!
//! A record is a batch of events, because the Kafka client's cost per record exceeds that of aggregating a
//! duration. Its value is the format version followed by frames.

use serde::{Deserialize, Serialize};

use crate::broker::{ProduceError, RecordSender};
use crate::model::{EventOrigin, Record, estimate_record_size, versioned};
use crate::pipeline::KeyedEvent;
use crate::runtime::{InputId, OutputTopic};

const FORMAT_VERSION: u8 = 1;
const MAX_BATCH_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum RepartitionFrame<'a> {
    /// The origin that the following events are relative to.
    #[serde(borrow)]
    Base(EventOrigin<'a>),
    Event {
        state_namespace: u32,
        offset_delta: i64,
        timestamp_delta: Option<i64>,
        keyed_event: KeyedEvent<'a>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RepartitionEvent<'a> {
    pub state_namespace: u32,
    pub origin: EventOrigin<'a>,
    pub keyed_event: KeyedEvent<'a>,
}

#[derive(Clone, Default)]
struct RepartitionBatch {
    bytes: Vec<u8>,
    base: Option<BatchBase>,
}

/// The last [`RepartitionFrame::Base`] of a batch.
#[derive(Clone, Copy)]
struct BatchBase {
    input: InputId,
    partition: i32,
    offset: i64,
    timestamp: i64,
}

/// Fills one batch per partition of the repartition topic.
pub struct RepartitionWriter<'a> {
    output: OutputTopic<'a>,
    max_batch_bytes: usize,
    /// Indexed by partition.
    batches: Vec<RepartitionBatch>,
    frame_buffer: Vec<u8>,
}

impl<'a> RepartitionWriter<'a> {
    pub fn new(output: OutputTopic<'a>) -> Self {
        let max_value_bytes = (output.topic.max_record_bytes).saturating_sub(estimate_record_size(&Record::default()));
        Self {
            output,
            max_batch_bytes: MAX_BATCH_BYTES.min(max_value_bytes),
            batches: vec![RepartitionBatch::default(); output.topic.partition_count as usize],
            frame_buffer: Vec::new(),
        }
    }

    pub fn max_record_bytes(&self) -> usize {
        self.output.topic.max_record_bytes
    }

    /// `input` identifies the ingress and the topic of the event's origin.
    #[inline]
    pub fn add_event(
        &mut self,
        producer: &mut dyn RecordSender,
        input: InputId,
        event: &RepartitionEvent,
    ) -> Result<(), ProduceError> {
        let RepartitionEvent { state_namespace, origin, keyed_event } = *event;
        let partition = (self.output.topic).compute_partition(Some(keyed_event.correlation_id.as_bytes()), 0);
        loop {
            let (batch, frames) = (&mut self.batches[partition as usize], &mut self.frame_buffer);
            frames.clear();
            let mut encode_frame = |frame: RepartitionFrame| drop(postcard::to_extend(&frame, &mut *frames));
            let base = (batch.base)
                .filter(|base| base.input == input && base.partition == origin.partition)
                .unwrap_or_else(|| {
                    encode_frame(RepartitionFrame::Base(origin));
                    BatchBase {
                        input,
                        partition: origin.partition,
                        offset: origin.offset,
                        timestamp: origin.timestamp.unwrap_or(0),
                    }
                });
            encode_frame(RepartitionFrame::Event {
                state_namespace,
                offset_delta: origin.offset - base.offset,
                timestamp_delta: origin.timestamp.map(|timestamp| timestamp.wrapping_sub(base.timestamp)),
                keyed_event,
            });
            if batch.bytes.is_empty() {
                versioned::encode_binary(FORMAT_VERSION, &(), &mut batch.bytes);
            } else if batch.bytes.len() + frames.len() > self.max_batch_bytes {
                self.flush_partition(producer, partition)?;
                continue;
            }
            batch.bytes.extend_from_slice(frames);
            batch.base = Some(base);
            return Ok(());
        }
    }

    pub fn flush(&mut self, producer: &mut dyn RecordSender) -> Result<(), ProduceError> {
        (0..self.output.topic.partition_count).try_for_each(|partition| self.flush_partition(producer, partition))
    }

    fn flush_partition(&mut self, producer: &mut dyn RecordSender, partition: i32) -> Result<(), ProduceError> {
        let bytes = std::mem::take(&mut self.batches[partition as usize]).bytes;
        if bytes.is_empty() {
            return Ok(());
        }
        let record = Record { value: Some(&bytes), ..Record::default() };
        self.output.append(producer, partition, &record)
    }

    pub fn clear(&mut self) {
        self.batches.fill(RepartitionBatch::default());
    }
}

/// Iterates over the events in a record's `value`. A decoding error is the last item.
pub fn decode_repartition_batch(value: &[u8]) -> impl Iterator<Item = Result<RepartitionEvent<'_>, String>> {
    let mut remaining = Some(versioned::decode_binary(FORMAT_VERSION, value).map(|((), frames)| frames));
    let mut base = EventOrigin::default();
    std::iter::from_fn(move || {
        loop {
            let bytes = match remaining.take()? {
                Ok([]) => return None,
                Ok(bytes) => bytes,
                Err(cause) => return Some(Err(cause)),
            };
            let (frame, rest) = match postcard::take_from_bytes(bytes) {
                Ok(decoded) => decoded,
                Err(error) => return Some(Err(format!("it is corrupt ({error})"))),
            };
            remaining = Some(Ok(rest));
            match frame {
                RepartitionFrame::Base(origin) => base = origin,
                RepartitionFrame::Event { state_namespace, offset_delta, timestamp_delta, keyed_event } => {
                    let origin = EventOrigin {
                        offset: base.offset.wrapping_add(offset_delta),
                        timestamp: timestamp_delta.map(|delta| delta.wrapping_add(base.timestamp.unwrap_or(0))),
                        ..base
                    };
                    return Some(Ok(RepartitionEvent { state_namespace, origin, keyed_event }));
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::OperatorInput;
    use crate::runtime::OutputId;

    #[derive(Default)]
    struct MockProducer {
        values: Vec<Vec<u8>>,
    }

    impl RecordSender for MockProducer {
        fn send(&mut self, _: usize, _: i32, record: &Record) -> Result<(), ProduceError> {
            assert!(estimate_record_size(record) <= 400);
            self.values.extend(record.value.map(Vec::from));
            Ok(())
        }
    }

    #[test]
    fn events_round_trip_through_batches() {
        let topic = r#"{"name": "r", "id": "", "partitions": 1, "maxRecordBytes": 400, "compacted": false}"#;
        let topic = &serde_json::from_str(topic).unwrap();
        let mut writer = RepartitionWriter::new(OutputTopic { id: OutputId::new(0), topic });
        let mut random = fastrand::Rng::with_seed(2);
        let (mut producer, mut expected) = (MockProducer::default(), Vec::new());
        for offset in 0..1000 {
            let input_index = random.usize(..2);
            let origin = EventOrigin {
                topic: ["orders", "quotes"][input_index],
                partition: random.i32(..2),
                offset,
                timestamp: random.bool().then(|| random.i64(..)),
                ..EventOrigin::default()
            };
            let json = &[7; 200][..random.usize(..200)];
            let keyed_event = KeyedEvent {
                correlation_id: "id",
                event_time_ms: random.i64(..),
                input: OperatorInput::Event { json, timestamp: None, completes: random.bool() },
                kafka_json: None,
                encoded_replay: None,
            };
            let event = RepartitionEvent { state_namespace: random.u32(..), origin, keyed_event };
            writer.add_event(&mut producer, InputId::new(input_index), &event).unwrap();
            expected.push(event);
        }
        writer.flush(&mut producer).unwrap();
        let decoded = producer.values.iter().flat_map(|value| decode_repartition_batch(value));
        assert_eq!(Vec::from_iter(decoded.map(Result::unwrap)), expected);
        assert!(producer.values.len() < expected.len(), "no batch has two events");
    }

    #[test]
    fn unknown_format_version_is_an_error() {
        let first = decode_repartition_batch(&[9]).next().unwrap();
        assert!(first.is_err_and(|cause| cause.contains('9')));
    }
}
