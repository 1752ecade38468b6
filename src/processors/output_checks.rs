//! Tells the pipeline which outputs their destinations reject, so that it can apply the error mode.

use crate::model::{Record, Topic};
use crate::pipeline::{SinkRejection, SinkValidator};
use crate::plan::EgressId;
use crate::runtime::{OutputTopics, TopicRejection};
use crate::sink;

/// Checks `record` against the limits of `topic`, and against the `rejections` found by bisecting.
#[inline]
pub fn check_topic_record(
    topic: &Topic,
    record: &Record,
    rejections: &[TopicRejection],
    now_ms: i64,
) -> Result<(), SinkRejection> {
    sink::kafka::validate_record(topic, record, now_ms)?;
    match rejections.iter().find(|rejection| rejection.topic == topic.name) {
        Some(rejection) => Err(SinkRejection::Broker(rejection.reason.clone())),
        None => Ok(()),
    }
}

/// The checks for the outputs of one event.
pub struct EventOutputChecks<'a> {
    pub outputs: &'a OutputTopics,
    pub topic_rejections: &'a [TopicRejection],
    pub max_internal_record_bytes: usize,
    pub now_ms: i64,
}

impl<'a> EventOutputChecks<'a> {
    /// Checks only the limits of the egress topics.
    #[inline]
    pub fn new(outputs: &'a OutputTopics, now_ms: i64) -> Self {
        Self { outputs, topic_rejections: &[], max_internal_record_bytes: usize::MAX, now_ms }
    }
}

impl SinkValidator for EventOutputChecks<'_> {
    #[inline]
    fn validate_record(&self, egress_id: EgressId, record: &Record) -> Result<(), SinkRejection> {
        check_topic_record(self.outputs.get_by_egress(egress_id).topic, record, self.topic_rejections, self.now_ms)
    }

    fn max_internal_record_bytes(&self) -> usize {
        self.max_internal_record_bytes
    }
}
