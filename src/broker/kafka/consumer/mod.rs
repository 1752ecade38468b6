//! Consumes assigned partitions in batches.

mod group;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub use self::group::{KafkaGroupConsumer, derive_instance_id};
use super::admin::KafkaAdmin;
use super::config;
use super::context::{AssignmentChange, KafkaClientContext};
use super::native::FetchQueue;
use super::retry::retry_while;
use super::security::TokenRegistration;
use crate::broker::{Consumer, OffsetAndMetadata, PollVisitor, REQUEST_TIMEOUT};
use crate::model::{JobError, TopicPartition};

pub type SharedConsumer = Arc<BaseConsumer<KafkaClientContext>>;

const SHORT_POLL_TIMEOUT: Duration = Duration::from_millis(5);

pub struct KafkaConsumer {
    fetch_queue: FetchQueue,
    _token_registration: Option<TokenRegistration>,
    consumer: ConsumerCloseGuard,
    admin: Arc<KafkaAdmin>,
}

/// Leaves the group on drop, with a deadline. rdkafka's own drop would wait indefinitely.
struct ConsumerCloseGuard(SharedConsumer);

pub fn to_partition_list<'a>(offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let mut element = list.add_partition(&partition.topic, partition.index);
        element.set_offset(offset).expect("offsets are never negative");
    }
    list
}

pub fn to_offset_list(offsets: &[(TopicPartition, i64)]) -> TopicPartitionList {
    to_partition_list(offsets.iter().map(|(partition, offset)| (partition, Offset::Offset(*offset))))
}

impl KafkaConsumer {
    pub fn with_assignment(admin: Arc<KafkaAdmin>, start_offsets: &[(TopicPartition, i64)]) -> Result<Self, JobError> {
        // librdkafka requires `group.id` even if the consumer never joins the group.
        let group = format!("{}.reader", admin.settings.cluster);
        let config = config::build_consumer_config(&admin.settings, &group, "100");
        let mut consumer = Self::new(admin, &config)?;
        consumer.assign(start_offsets)?;
        Ok(consumer)
    }

    pub fn with_group(admin: Arc<KafkaAdmin>, group: &str, instance_id: Option<String>) -> Result<Self, JobError> {
        let mut config = config::enable_statistics(config::build_consumer_config(&admin.settings, group, "500"));
        config.extend(instance_id.map(|id| ("group.instance.id".to_owned(), id)));
        Self::new(admin, &config)
    }

    fn new(admin: Arc<KafkaAdmin>, config: &ClientConfig) -> Result<Self, JobError> {
        let consumer: BaseConsumer<KafkaClientContext> = config
            .create_with_context(KafkaClientContext::default())
            .map_err(|error| JobError::Misconfigured(format!("cannot create a Kafka consumer: {error}")))?;
        Ok(Self {
            _token_registration: admin.register_client(consumer.client())?,
            fetch_queue: FetchQueue::new(consumer.client()),
            consumer: ConsumerCloseGuard(Arc::new(consumer)),
            admin,
        })
    }

    pub fn client(&self) -> &SharedConsumer {
        &self.consumer.0
    }

    pub fn build_unavailable_error(&self, action: &str, error: impl std::fmt::Display) -> JobError {
        JobError::Unavailable(self.client().context().append_last_error(format_args!("cannot {action}: {error}")))
    }

    /// Fetches the group's committed offsets from the group coordinator.
    pub fn fetch_committed_offsets(
        &self,
        partitions: &[TopicPartition],
        timeout: Duration,
    ) -> Result<Vec<(TopicPartition, Option<OffsetAndMetadata>)>, JobError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let to_job_error = |error| self.build_unavailable_error("fetch the committed offsets", error);
        let requested = to_partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        let committed = self.client().committed_offsets(requested, timeout).map_err(to_job_error)?;
        let mut offsets = Vec::new();
        for element in committed.elements() {
            element.error().map_err(to_job_error)?;
            let offset = match element.offset() {
                Offset::Offset(offset) => Some(OffsetAndMetadata { offset, metadata: element.metadata().to_owned() }),
                _ => None,
            };
            offsets.push((TopicPartition::new(element.topic(), element.partition()), offset));
        }
        Ok(offsets)
    }

    pub fn assign(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        for (partition, _) in offsets {
            let forwarded = self.fetch_queue.forward_partition(self.consumer.0.client(), partition);
            forwarded.ok_or_else(|| self.build_unavailable_error("read", partition))?;
        }
        self.client()
            .incremental_assign(&to_offset_list(offsets))
            .map_err(|error| self.build_unavailable_error("assign partitions", error))
    }

    /// Handles errors and log events, and queues rebalance events in the client context.
    pub fn poll_events(&self) -> Result<(), JobError> {
        loop {
            match self.client().poll(Duration::ZERO) {
                None => {}
                Some(Ok(_)) => {
                    return Err(JobError::Internal("a record arrived on the consumer's event queue".into()));
                }
                Some(Err(error)) => self.handle_poll_error(&error)?,
            }
            if !self.fetch_queue.has_group_events() {
                return Ok(());
            }
        }
    }

    fn handle_poll_error(&self, error: &KafkaError) -> Result<(), JobError> {
        use RDKafkaErrorCode::{AllBrokersDown, BrokerTransportFailure, OperationTimedOut, PollExceeded, Resolve};
        match error {
            // Also reported when the only open connection was closed as idle, so verify with a request.
            KafkaError::MessageConsumption(AllBrokersDown) => self.admin.list_topics().map(drop),
            // librdkafka recovers from these by itself.
            KafkaError::MessageConsumption(BrokerTransportFailure | Resolve | OperationTimedOut | PollExceeded) => {
                Ok(())
            }
            error => Err(self.build_unavailable_error("read", error)),
        }
    }
}

impl Consumer for KafkaConsumer {
    fn poll(&mut self, timeout: Duration, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        // The whole group is blocked until a pending assignment change is handled.
        let is_rebalancing = !self.client().context().pending_changes.lock().is_empty();
        self.fetch_queue.wait_for_events(if is_rebalancing { timeout.min(SHORT_POLL_TIMEOUT) } else { timeout });
        self.poll_events()?;
        self.fetch_queue.poll(max_records, visit)
    }

    fn seek(&mut self, offsets: &[(TopicPartition, i64)]) -> Result<(), JobError> {
        if offsets.is_empty() {
            return Ok(());
        }
        let try_seek = || {
            let list = self.client().seek_partitions(to_offset_list(offsets), REQUEST_TIMEOUT)?;
            list.elements().iter().try_for_each(|element| element.error())
        };
        // Seeking fails for a short time after a partition is assigned.
        retry_while(SHORT_POLL_TIMEOUT, try_seek, Result::is_err)
            .map_err(|error| self.build_unavailable_error("seek", error))
    }
}

/// Polls a closing consumer once. Returns whether it is closed.
fn poll_close(consumer: &BaseConsumer<KafkaClientContext>) -> bool {
    consumer.poll(SHORT_POLL_TIMEOUT);
    while let Some(change) = consumer.context().pending_changes.lock().pop_front() {
        // Either call only acknowledges the rebalance, so that the close can proceed.
        let _ = match change {
            AssignmentChange::Assign(_) => consumer.incremental_assign(&TopicPartitionList::new()),
            AssignmentChange::Revoke(partitions) => unassign_partitions(consumer, &partitions),
        };
    }
    consumer.closed()
}

pub fn unassign_partitions(
    consumer: &BaseConsumer<KafkaClientContext>,
    partitions: &[TopicPartition],
) -> Result<(), KafkaError> {
    // The revoked partitions may include some that were never passed to `incremental_assign`.
    let assignment = consumer.assignment()?;
    let assigned =
        partitions.iter().filter(|partition| assignment.find_partition(&partition.topic, partition.index).is_some());
    consumer.incremental_unassign(&to_partition_list(assigned.map(|partition| (partition, Offset::Invalid))))
}

impl Drop for ConsumerCloseGuard {
    fn drop(&mut self) {
        let consumer = self.0.clone();
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut closed = consumer.close_queue().is_err();
        while !closed && Instant::now() < deadline {
            closed = poll_close(&consumer);
        }
        if !closed {
            std::thread::spawn(move || while !poll_close(&consumer) {});
        }
    }
}
