//! `stopAt`: a worker stops each partition and commits `has_stopped` for it. The job is finished once all
//! partitions have stopped and its internal topics are drained.

use super::{AssignedPartition, Assignment, JobContext, ServerContext, SubTopologyKind};
use crate::broker::{Broker, OffsetSpec};
use crate::model::{Event, JobError, Topic, TopicPartition, current_time_ms};
use crate::registry::App;

const UNKNOWN_OFFSET: i64 = i64::MAX;

/// Where the job stops reading a partition.
#[derive(Clone, Copy, Debug)]
pub struct StopCondition {
    /// The first offset that is not read, or `i64::MAX` until that is known.
    pub offset: i64,
    /// The partition stops at the first record with this or a later timestamp. The broker's lookup by timestamp
    /// cannot find that record, because it also matches transaction markers, which carry the current time.
    timestamp_ms: Option<i64>,
    has_seeked_to_end: bool,
}

impl StopCondition {
    pub(super) fn at_offset(offset: i64) -> Self {
        Self { offset, timestamp_ms: None, has_seeked_to_end: false }
    }

    pub(super) fn at_timestamp(timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..Self::at_offset(UNKNOWN_OFFSET) }
    }

    /// Returns whether `event` is at or after the stop. Sets `offset` if `event` has reached `timestamp_ms`.
    pub(super) fn check_reached(&mut self, event: &Event) -> bool {
        if self.timestamp_ms.is_some() && event.record.timestamp >= self.timestamp_ms {
            self.offset = self.offset.min(event.offset);
        }
        event.offset >= self.offset
    }
}

/// Marks the partitions that have reached their stop, for the next commit. Called after each poll.
pub(super) fn mark_stopped_partitions(assignment: &mut Assignment, broker: &dyn Broker) -> Result<(), JobError> {
    let now_ms = current_time_ms();
    // Once the stop timestamp has passed, the partition stops at its end without waiting for a later record.
    let is_overdue = |partition: &AssignedPartition| {
        partition.stop_condition.is_some_and(|stop| {
            stop.offset == UNKNOWN_OFFSET && stop.timestamp_ms.is_some_and(|stop_ms| stop_ms <= now_ms)
        })
    };
    let overdue = assignment.iter().filter(|partition| is_overdue(partition));
    let overdue = Vec::from_iter(overdue.map(|partition| partition.topic_partition.clone()));
    let end_offsets = broker.list_offsets(&overdue, OffsetSpec::HighWatermark)?;
    let overdue = assignment.iter_mut().filter(|partition| is_overdue(partition));
    for (stop, end_offset) in overdue.flat_map(|partition| &mut partition.stop_condition).zip(end_offsets) {
        stop.offset = end_offset;
    }
    for partition in assignment.iter_mut() {
        if partition.stop_condition.is_some_and(|stop| partition.state.next_offset >= stop.offset) {
            partition.mark_stopped();
        }
    }
    Ok(())
}

/// Returns the end offsets of newly stopped partitions. Seeking there avoids fetching the records after the stop.
pub(super) fn take_seek_offsets(
    assignment: &mut Assignment,
    broker: &dyn Broker,
) -> Result<Vec<(TopicPartition, i64)>, JobError> {
    let mut stopped = Vec::new();
    for partition in assignment.iter_mut() {
        if partition.committed().metadata.has_stopped
            && let Some(stop) = &mut partition.stop_condition
            && !std::mem::replace(&mut stop.has_seeked_to_end, true)
        {
            stopped.push(partition.topic_partition.clone());
        }
    }
    let end_offsets = broker.list_offsets(&stopped, OffsetSpec::LastStable)?;
    Ok(stopped.into_iter().zip(end_offsets).collect())
}

/// Checks the sub-topologies in data-flow order, so that no event can move past the checks unnoticed.
pub fn is_job_finished(job: &JobContext) -> Result<bool, JobError> {
    let (broker, topology) = (job.broker(), &job.topology);
    if !topology.ingest.sources.is_bounded()
        || !topology.ingest.has_stopped(broker)?
        || ReplayProgress::fetch_pending(job)?.is_some()
    {
        return Ok(false);
    }
    let fetch_all_end_offsets = || -> Result<Vec<_>, JobError> {
        topology.downstream().map(|sub_topology| sub_topology.fetch_end_offsets(broker)).collect()
    };
    let all_end_offsets = fetch_all_end_offsets()?;
    for (sub_topology, end_offsets) in topology.downstream().zip(&all_end_offsets) {
        let has_timers = sub_topology.kind == SubTopologyKind::Aggregate;
        if !sub_topology.has_committed_up_to(broker, end_offsets)?
            || (has_timers && !sub_topology.has_stopped(broker)?)
        {
            return Ok(false);
        }
    }
    // Compare again, because a request may have moved to a retry topic after that topic was checked.
    Ok(fetch_all_end_offsets()? == all_end_offsets)
}

/// The offsets of the replay commands topic, indexed by partition.
pub struct ReplayProgress {
    pub committed_offsets: Vec<i64>,
    pub end_offsets: Vec<i64>,
}

impl ReplayProgress {
    pub fn fetch(server: &ServerContext, app: &App, commands_topic: &Topic) -> Result<Self, JobError> {
        let (broker, group) = (&server.broker, server.internal_names(app).replay_group());
        let partitions = Vec::from_iter(commands_topic.all_partitions());
        let mut committed_offsets = broker.list_offsets(&partitions, OffsetSpec::Earliest)?;
        for (partition, committed) in broker.get_cached_offsets(&group)? {
            if let Some(offset) = committed_offsets.get_mut(partition.index as usize) {
                *offset = committed.offset.max(*offset);
            }
        }
        let end_offsets = broker.list_offsets(&partitions, OffsetSpec::HighWatermark)?;
        Ok(Self { committed_offsets, end_offsets })
    }

    /// Returns `None` unless the job has commands left to execute.
    pub fn fetch_pending(job: &JobContext) -> Result<Option<Self>, JobError> {
        if job.plan.dead_letter_queue.is_none() {
            return Ok(None);
        }
        let topic_name = job.server.internal_names(&job.app).replay_commands_topic();
        let topic = match job.broker().describe_topic(&topic_name) {
            Err(JobError::MissingTopic(_)) => return Ok(None),
            result => result?,
        };
        let progress = Self::fetch(&job.server, &job.app, &topic)?;
        let has_lag = (progress.committed_offsets.iter().zip(&progress.end_offsets))
            .any(|(committed_offset, end_offset)| committed_offset < end_offset);
        Ok(has_lag.then_some(progress))
    }
}
