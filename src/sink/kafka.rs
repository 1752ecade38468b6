//! The Kafka sink, which writes within the worker's transaction.

use crate::broker::{ProduceError, RecordSender};
use crate::model::{Header, Record, Topic, estimate_record_size};
use crate::pipeline::SinkRejection;

const ORIGINAL_TIMESTAMP_HEADER: &[u8] = b"__processing.timestamp";

/// Checks whether the broker would reject `record`, since one rejection aborts the whole transaction.
#[inline]
pub fn validate_record(topic: &Topic, record: &Record, now_ms: i64) -> Result<(), SinkRejection> {
    if topic.compacted && record.key.is_none() {
        return Err(SinkRejection::KeyRequired);
    }
    if record.timestamp.zip(topic.max_ahead_ms).is_some_and(|(time, max_ahead_ms)| time - now_ms > max_ahead_ms) {
        return Err(SinkRejection::TimestampOutOfRange);
    }
    let (size, limit) = (with_valid_timestamp(topic, record, now_ms, estimate_record_size), topic.max_record_bytes);
    if size > limit { Err(SinkRejection::TooLarge { size, limit }) } else { Ok(()) }
}

/// Sends `record` to the producer's topic `topic_index`. Unkeyed records keep the order of `source_partition`.
#[inline]
pub fn write_record(
    producer: &mut dyn RecordSender,
    topic_index: usize,
    topic: &Topic,
    record: &Record,
    source_partition: i32,
    now_ms: i64,
) -> Result<(), ProduceError> {
    let partition = topic.compute_partition(record.key, source_partition);
    with_valid_timestamp(topic, record, now_ms, |record| producer.send(topic_index, partition, record))
}

/// Passes `record` to `consume`. If the topic would soon delete it or reject it as too old, its timestamp is
/// replaced by `now_ms` and kept in a header.
#[inline]
fn with_valid_timestamp<T>(topic: &Topic, record: &Record, now_ms: i64, consume: impl FnOnce(&Record) -> T) -> T {
    let is_old = |time: &i64| {
        let mut limits = [topic.retention_ms, topic.max_behind_ms].into_iter().flatten();
        limits.any(|limit| now_ms - time > limit / 2)
    };
    let Some(original) = record.timestamp.filter(is_old) else {
        return consume(record);
    };
    let mut digits = itoa::Buffer::new();
    let original_header = Header { name: ORIGINAL_TIMESTAMP_HEADER, value: Some(digits.format(original).as_bytes()) };
    let others = record.headers.iter().filter(|header| header.name != ORIGINAL_TIMESTAMP_HEADER);
    let headers: Vec<_> = others.copied().chain([original_header]).collect();
    consume(&Record { headers: &headers, timestamp: Some(now_ms), ..*record })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1_000_000;

    fn build_topic() -> Topic {
        Topic {
            name: "out".into(),
            id: String::new(),
            partition_count: 1,
            max_record_bytes: 200,
            compacted: false,
            retention_ms: Some(1000),
            max_ahead_ms: Some(100),
            max_behind_ms: None,
        }
    }

    fn build_record(value: &[u8], timestamp: i64) -> Record<'_> {
        Record { value: Some(value), timestamp: Some(timestamp), ..Record::default() }
    }

    #[test]
    fn rejects_invalid_records() {
        let compacted = Topic { compacted: true, ..build_topic() };
        let too_large = |size| Err(SinkRejection::TooLarge { size, limit: 200 });
        for (topic, record, expected) in [
            (&build_topic(), build_record(&[0; 103], NOW_MS + 100), Ok(())),
            (&build_topic(), build_record(&[0; 104], NOW_MS), too_large(201)),
            (&build_topic(), build_record(&[0; 103], NOW_MS - 501), too_large(238)),
            (&build_topic(), build_record(b"", NOW_MS + 101), Err(SinkRejection::TimestampOutOfRange)),
            (&compacted, build_record(b"", NOW_MS), Err(SinkRejection::KeyRequired)),
            (&compacted, Record { key: Some(b""), ..build_record(b"", NOW_MS) }, Ok(())),
        ] {
            assert_eq!(validate_record(topic, &record, NOW_MS), expected);
        }
    }

    #[test]
    fn old_timestamp_is_replaced_and_kept_in_one_header() {
        let headers = [Header { name: ORIGINAL_TIMESTAMP_HEADER, value: Some(b"1") }];
        let recent = Record { headers: &headers, ..build_record(b"", NOW_MS - 500) };
        with_valid_timestamp(&build_topic(), &recent, NOW_MS, |written| assert_eq!(*written, recent));

        let old = Record { timestamp: Some(NOW_MS - 501), ..recent };
        with_valid_timestamp(&build_topic(), &old, NOW_MS, |written| {
            assert_eq!(written.timestamp, Some(NOW_MS));
            assert_eq!(written.headers, [Header { name: ORIGINAL_TIMESTAMP_HEADER, value: Some(b"999499") }]);
        });
    }
}
