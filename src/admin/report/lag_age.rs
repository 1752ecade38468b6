//! Computes `lag_seconds`, the age of the next event in a lagging partition. That requires reading the
//! event, so its timestamp is cached.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::{JobReport, PartitionReport};
use crate::broker::{Broker, PollItem};
use crate::model::{JobError, TopicPartition};

/// Samples that are still missing after this time are fetched for the next report.
const FETCH_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_POLL_RECORDS: usize = 256;
/// A sample is reused for later offsets for this long, so that an advancing job causes few reads.
const SAMPLE_REUSE_DURATION: Duration = Duration::from_secs(5);
const SAMPLE_TTL: Duration = Duration::from_secs(60);

#[derive(PartialEq, Eq, Hash)]
struct LagSampleKey {
    job_id: String,
    partition: TopicPartition,
}

impl LagSampleKey {
    fn new(job_id: &str, report: &PartitionReport) -> Self {
        Self { job_id: job_id.to_owned(), partition: TopicPartition::new(&report.topic, report.partition) }
    }
}

struct LagSample {
    offset: i64,
    /// `None` if only transaction markers and aborted records remain, or the event has no timestamp.
    timestamp_ms: Option<i64>,
    fetched_at: Instant,
}

impl LagSample {
    fn is_valid_for(&self, offset: i64) -> bool {
        (self.offset == offset && self.timestamp_ms.is_some())
            || (self.offset <= offset && self.fetched_at.elapsed() < SAMPLE_REUSE_DURATION)
    }
}

#[derive(Default)]
pub struct LagAgeCache(Mutex<HashMap<LagSampleKey, LagSample>>);

impl LagAgeCache {
    pub fn set_lag_seconds(&self, broker: &dyn Broker, jobs: &mut [JobReport]) {
        let deadline = Instant::now() + FETCH_TIMEOUT;
        let Some(mut samples) = self.0.try_lock_until(deadline) else {
            return;
        };
        samples.retain(|_, sample| sample.fetched_at.elapsed() < SAMPLE_TTL);
        let mut requests = Vec::new();
        for job in &*jobs {
            for partition in &job.partitions {
                let key = LagSampleKey::new(&job.jid, partition);
                let is_cached = samples.get(&key).is_some_and(|sample| sample.is_valid_for(partition.offset));
                if partition.lag == 0 || !is_cached {
                    samples.remove(&key);
                    requests.extend((partition.lag > 0).then_some((key, partition.offset)));
                }
            }
        }
        while !requests.is_empty() && Instant::now() < deadline {
            if let Err(error) = fetch_samples(broker, &mut requests, &mut samples, deadline) {
                tracing::debug!("cannot compute the lag in seconds: {error}");
                break;
            }
        }

        let now_ms = jiff::Timestamp::now().as_millisecond();
        let to_age_seconds = |timestamp_ms: i64| (now_ms.saturating_sub(timestamp_ms) / 1000).max(0) as u64;
        for job in jobs {
            for partition in job.partitions.iter_mut().filter(|partition| partition.lag > 0) {
                let sample = samples.get(&LagSampleKey::new(&job.jid, partition));
                partition.lag_seconds = sample.map(|sample| sample.timestamp_ms.map_or(0, to_age_seconds));
            }
            let mut ages = job.partitions.iter().map(|partition| partition.lag_seconds);
            job.lag_seconds = ages.try_fold(0, |max_age, age| Some(age?.max(max_age)));
        }
    }
}

/// Reads the event at each requested offset, and removes the completed `requests`. A consumer has one
/// position per partition, so jobs that share a partition may need several calls.
fn fetch_samples(
    broker: &dyn Broker,
    requests: &mut Vec<(LagSampleKey, i64)>,
    samples: &mut HashMap<LagSampleKey, LagSample>,
    deadline: Instant,
) -> Result<(), JobError> {
    let mut pending_offsets =
        BTreeMap::from_iter(requests.iter().map(|(key, offset)| (key.partition.clone(), *offset)));
    let mut consumer = broker.create_consumer(&Vec::from_iter(pending_offsets.clone()))?;
    while !pending_offsets.is_empty() && Instant::now() < deadline {
        let timeout = deadline.saturating_duration_since(Instant::now());
        consumer.poll(timeout, MAX_POLL_RECORDS, &mut |item| {
            let (topic, index, timestamp_ms) = match item {
                PollItem::Event(event) => (event.topic, event.partition, event.record.timestamp),
                PollItem::PartitionEof { topic, partition, .. } | PollItem::OffsetOutOfRange { topic, partition } => {
                    (topic, partition, None)
                }
            };
            if let Some((partition, offset)) = pending_offsets.remove_entry(&TopicPartition::new(topic, index)) {
                let completed =
                    requests.extract_if(.., |(key, requested)| key.partition == partition && *requested == offset);
                for (key, _) in completed {
                    samples.insert(key, LagSample { offset, timestamp_ms, fetched_at: Instant::now() });
                }
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(())
}
