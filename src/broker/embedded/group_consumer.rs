//! Consumer groups whose members are threads of this process, with round-robin assignment.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::EmbeddedState;
use super::consumer::EmbeddedConsumer;
use crate::broker::{Consumer, GroupConfig, GroupConsumer, PollVisitor, RebalanceEvent};
use crate::model::{JobError, Topic, TopicPartition};

pub struct EmbeddedGroupConsumer {
    shared: Arc<EmbeddedState>,
    group: String,
    id: Uuid,
    partitions: Vec<TopicPartition>,
    consumer: EmbeddedConsumer,
    has_initial_assignment: bool,
}

impl EmbeddedGroupConsumer {
    pub fn join(shared: Arc<EmbeddedState>, group_config: &GroupConfig) -> Self {
        let (group, id) = (group_config.group_id.to_owned(), Uuid::new_v4());
        let mut catalog = shared.catalog.lock();
        let group_state = catalog.groups.entry(group.clone()).or_default();
        group_state.unpark_members();
        group_state.members.push((id, std::thread::current()));
        drop(catalog);
        Self {
            partitions: group_config.inputs.iter().flat_map(Topic::all_partitions).collect(),
            consumer: EmbeddedConsumer::new(shared.clone()),
            has_initial_assignment: false,
            shared,
            group,
            id,
        }
    }
}

impl GroupConsumer for EmbeddedGroupConsumer {
    fn poll_rebalance(&mut self) -> Result<Option<RebalanceEvent>, JobError> {
        let mut catalog = self.shared.catalog.lock();
        let group = catalog.groups.get_mut(&self.group).expect("a group outlives its members");
        let (mut revoked, mut assigned) = (Vec::new(), Vec::new());
        for (partition, (target_owner, _)) in self.partitions.iter().zip(group.members.iter().cycle()) {
            match group.owners.get(partition) {
                Some(owner) if *owner == self.id && *target_owner != self.id => revoked.push(partition.clone()),
                None if *target_owner == self.id => assigned.push(partition.clone()),
                _ => {}
            }
        }
        if !revoked.is_empty() {
            for partition in &revoked {
                group.owners.remove(partition);
                self.consumer.unassign(partition);
            }
            group.unpark_members();
            return Ok(Some(RebalanceEvent::Revoked(revoked)));
        }
        if std::mem::replace(&mut self.has_initial_assignment, true) && assigned.is_empty() {
            return Ok(None);
        }
        group.owners.extend(assigned.iter().map(|partition| (partition.clone(), self.id)));
        drop(catalog);

        let mut committed: std::collections::HashMap<_, _> =
            self.shared.store.load_offsets(&self.group)?.into_iter().collect();
        let assignment = assigned.into_iter().map(|partition| {
            let offset = committed.remove(&partition);
            (partition, offset)
        });
        Ok(Some(RebalanceEvent::Assigned(assignment.collect())))
    }

    fn assign(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.consumer.seek(offsets)
    }
}

impl Consumer for EmbeddedGroupConsumer {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        self.consumer.poll(timeout, max_records, visit)
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        self.consumer.seek(offsets)
    }
}

impl Drop for EmbeddedGroupConsumer {
    fn drop(&mut self) {
        let mut catalog = self.shared.catalog.lock();
        let Some(group) = catalog.groups.get_mut(&self.group) else {
            return;
        };
        group.members.retain(|(member, _)| *member != self.id);
        group.owners.retain(|_, owner| *owner != self.id);
        group.unpark_members();
        if group.members.is_empty() {
            catalog.groups.remove(&self.group);
        }
    }
}
