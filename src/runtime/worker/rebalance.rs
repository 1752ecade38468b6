//! Applies the consumer group's assignments and revocations. Runs only between transactions.

use std::ops::Range;

use super::{Worker, build_superseded_error};
use crate::broker::{OffsetAndMetadata, OffsetSpec, RebalanceEvent};
use crate::model::{JobError, TopicPartition};
use crate::runtime::{AssignedPartition, Bisector, LifecycleEvent, PartitionState, Processor, StopCondition};

impl<P: Processor> Worker<'_, P> {
    pub(super) fn handle_rebalances(&mut self) -> Result<(), JobError> {
        while let Some(rebalance) = self.session.consumer.poll_rebalance()? {
            match rebalance {
                RebalanceEvent::Assigned(assigned) => self.assign_partitions(assigned)?,
                RebalanceEvent::Revoked(revoked) => self.revoke_partitions(&revoked)?,
            }
        }
        Ok(())
    }

    fn revoke_partitions(&mut self, revoked: &[TopicPartition]) -> Result<(), JobError> {
        self.assignment.remove(revoked);
        // Another worker may commit the records being bisected, so the known rejections could match the wrong event.
        self.bisector = Bisector::new(self.sub_topology.kind);
        self.processor.on_lifecycle_event(LifecycleEvent::Revoked(revoked))?;
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.invalidate()?;
            self.processor.on_lifecycle_event(LifecycleEvent::Rewound)?;
        }
        Ok(())
    }

    fn assign_partitions(
        &mut self,
        mut assigned: Vec<(TopicPartition, Option<OffsetAndMetadata>)>,
    ) -> Result<(), JobError> {
        // The group assigns all partitions of a topic, including those that the ingress excludes.
        assigned.retain(|(partition, _)| self.sub_topology.sources.includes_partition(partition));
        let partitions = Vec::from_iter(assigned.iter().map(|(partition, _)| partition.clone()));
        let start_offsets = self.job.broker().list_offsets(&partitions, OffsetSpec::Earliest)?;
        let end_offsets = self.job.broker().list_offsets(&partitions, OffsetSpec::HighWatermark)?;
        let mut fetch_offsets = Vec::new();
        for (((partition, committed), start), end) in assigned.into_iter().zip(start_offsets).zip(end_offsets) {
            let partition = self.resume_partition(partition, committed.as_ref(), start..end)?;
            fetch_offsets.push((partition.topic_partition.clone(), partition.fetch_offset));
            self.has_stop_conditions |= partition.stop_condition.is_some();
            self.processor.on_lifecycle_event(LifecycleEvent::Assigned(&partition.topic_partition))?;
            self.assignment.add(partition);
        }
        // Without transactions, a crashed or replaced member may have left the offset store behind the group's offsets.
        if self.job.plan.settings.is_at_least_once {
            self.assignment.mark_all_dirty();
        }
        self.has_joined = true;
        self.session.consumer.assign(&fetch_offsets)
    }

    fn resume_partition(
        &self,
        partition: TopicPartition,
        committed: Option<&OffsetAndMetadata>,
        available_offsets: Range<i64>,
    ) -> Result<AssignedPartition, JobError> {
        let (app, sub_topology) = (&self.job.app, self.sub_topology);
        let committed = committed.map(PartitionState::decode).transpose()?;
        if committed.as_ref().is_some_and(|committed| committed.metadata.epoch > app.epoch) {
            return Err(build_superseded_error());
        }
        let input = (sub_topology.find_input(&partition.topic)).expect("the group assigns only subscribed topics");
        let (topic, reset) = (sub_topology.input(input), sub_topology.find_reset(&partition.topic));
        let end_offset = available_offsets.end;
        let (mut state, reset_reason) =
            PartitionState::resolve(committed, topic, partition.index, reset, available_offsets);
        let (next_offset, has_stopped) = (state.next_offset, state.metadata.has_stopped_in(app.epoch));
        (state.metadata.epoch, state.metadata.has_stopped) = (app.epoch, has_stopped);

        let mut assigned = AssignedPartition::new(partition, input, state);
        assigned.stop_condition = match sub_topology.sources.find_stop_condition(topic, assigned.index()) {
            Some(_) if has_stopped => Some(StopCondition::at_offset(next_offset)),
            stop_condition => stop_condition,
        };
        if let Some(reason) = reset_reason {
            let partition = &assigned.topic_partition;
            tracing::warn!(app = app.name, "{partition}: {reason}; resuming at offset {next_offset}");
            assigned.mark_dirty();
        } else {
            // A stopped or fully processed partition has nothing to commit.
            assigned.has_committed = has_stopped || next_offset >= end_offset;
        }
        Ok(assigned)
    }
}
