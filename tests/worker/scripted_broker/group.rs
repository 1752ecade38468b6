//! A consumer group with cooperative rebalancing: a partition is assigned only after its owner has released it.

use std::collections::{BTreeMap, BTreeSet};

use millrace::broker::{OffsetAndMetadata, RebalanceEvent};
use millrace::model::TopicPartition;

#[derive(Default)]
struct GroupMember {
    /// The last generation that the member has synchronized with. Zero until its first assignment.
    generation: u64,
    partitions: BTreeSet<TopicPartition>,
    must_revoke_all: bool,
}

#[derive(Default)]
pub struct ConsumerGroup {
    pub committed_offsets: BTreeMap<TopicPartition, OffsetAndMetadata>,
    generation: u64,
    /// Shifts the round-robin assignment by this many members.
    rotation: usize,
    members: BTreeMap<String, GroupMember>,
}

impl ConsumerGroup {
    pub fn add_member(&mut self, member_name: &str) {
        self.members.insert(member_name.into(), GroupMember::default());
        self.generation += 1;
    }

    pub fn remove_member(&mut self, member_name: &str) {
        self.members.remove(member_name);
        self.generation += 1;
    }

    pub fn rotate_assignment(&mut self) {
        self.rotation += 1;
        self.generation += 1;
    }

    pub fn request_revocation(&mut self, member_name: &str) {
        if let Some(member) = self.members.get_mut(member_name) {
            member.must_revoke_all = true;
        }
    }

    /// Whether the member is in the current generation, which a commit requires.
    pub fn is_current_member(&self, member_name: &str) -> bool {
        self.members.get(member_name).is_some_and(|member| member.generation == self.generation)
    }

    pub fn count_members_with_partitions(&self) -> usize {
        self.members.values().filter(|member| !member.partitions.is_empty()).count()
    }

    /// Returns the member's next assignment change. `consumed` are the partitions that its consumer still reads.
    pub fn poll_rebalance(
        &mut self,
        member_name: &str,
        subscribed: &[TopicPartition],
        consumed: Vec<TopicPartition>,
    ) -> Option<RebalanceEvent> {
        let Some(member_index) = self.members.keys().position(|name| name == member_name) else {
            // An evicted member has lost its partitions, and rejoins.
            self.add_member(member_name);
            return Some(RebalanceEvent::Revoked(consumed));
        };
        let (member_count, rotation) = (self.members.len(), self.rotation);
        let is_target =
            |partition: &TopicPartition| (partition.index as usize + rotation) % member_count == member_index;
        let is_unowned = |partition| self.members.values().all(|member| !member.partitions.contains(partition));
        let assigned =
            Vec::from_iter(subscribed.iter().filter(|partition| is_target(partition) && is_unowned(*partition)));

        let member = self.members.get_mut(member_name).unwrap();
        let must_revoke_all = std::mem::take(&mut member.must_revoke_all);
        let revoked =
            Vec::from_iter(member.partitions.extract_if(.., |partition| must_revoke_all || !is_target(partition)));
        if !revoked.is_empty() {
            return Some(RebalanceEvent::Revoked(revoked));
        }
        let is_first_assignment = std::mem::replace(&mut member.generation, self.generation) == 0;
        member.partitions.extend(assigned.iter().copied().cloned());
        let with_offset =
            |partition: &TopicPartition| (partition.clone(), self.committed_offsets.get(partition).cloned());
        (is_first_assignment || !assigned.is_empty())
            .then(|| RebalanceEvent::Assigned(assigned.into_iter().map(with_offset).collect()))
    }
}
