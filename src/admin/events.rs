//! Reads individual events for display: the original of a dead letter, or the event that canceled a job.

use jslt::json::{self, Bump, Projection};

use super::Admin;
use crate::api::{ApiError, ErrorCode, EventContent, FailedEvent, HeaderPairs};
use crate::broker::OffsetSet;
use crate::format::avro;
use crate::format::record_batch::JsonBytes;
use crate::model::{JobError, Limits, OwnedRecord, Record};
use crate::registry::RecordCoordinates;

/// Returns the byte offset of the first JSON syntax error.
pub fn find_syntax_error(bytes: &[u8], limits: &Limits) -> Option<usize> {
    let (arena, projection) = (Bump::new(), Projection::empty());
    let error = json::parse(bytes, &arena, &projection, limits.nesting).err();
    error.map(|error| error.offset)
}

pub(super) fn to_header_pairs<'a, 'b>(
    record: &Record<'a>,
    convert: impl Fn(&'a [u8]) -> JsonBytes<'b>,
) -> HeaderPairs<'b> {
    record.headers.iter().map(|header| (convert(header.name), header.value.map(&convert))).collect()
}

impl Admin {
    pub fn build_event_content(&self, record: &Record) -> EventContent {
        // A decoding error is ignored, so that the event is shown while the Schema Registry is down.
        let decoded = self.schemas.decode_to_json(record.value, &self.limits);
        let plain_value = record.value.filter(|bytes| avro::parse_confluent_frame(bytes).is_none());
        EventContent {
            key: record.key.map(JsonBytes::copy_from_slice),
            headers: to_header_pairs(record, JsonBytes::copy_from_slice),
            raw: record.value.map(JsonBytes::copy_from_slice),
            decoded: decoded.ok().flatten().map(|json| String::from_utf8_lossy(&json).into()),
            syntax_error_offset: plain_value.and_then(|bytes| find_syntax_error(bytes, &self.limits)),
        }
    }

    /// Returns `None` if the record or its topic was deleted, or if the topic's id is not `topic_id`.
    pub fn read_record(
        &self,
        coordinates: &RecordCoordinates,
        topic_id: Option<&str>,
    ) -> Result<Option<OwnedRecord>, JobError> {
        let (mut offsets, mut record) = (OffsetSet::default(), None);
        offsets.insert(coordinates.partition.index, coordinates.offset);
        match self.broker.describe_topic(&coordinates.partition.topic) {
            Ok(topic) if topic_id.is_none_or(|id| id == topic.id) => {
                offsets.read_records(&*self.broker, &topic, |event| {
                    record = Some(OwnedRecord::from_record(&event.record));
                    Ok::<_, JobError>(())
                })?
            }
            Ok(_) | Err(JobError::MissingTopic(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(record)
    }

    /// Returns the event that canceled the job. For a failure in an operation, it is the ingress event.
    pub fn get_failed_event(&self, name: &str) -> Result<FailedEvent, ApiError> {
        let app = self.registry.get_app(name)?;
        let cancellation = app.require_deployment()?.cancellation.as_ref();
        let coordinates =
            cancellation.and_then(|cancellation| cancellation.failed_record.as_ref()).ok_or_else(|| {
                let message =
                    format!("no event has canceled the job of {name:?}; `processing-jobs describe` has its state");
                ApiError::new(ErrorCode::Conflict, message)
            })?;
        let RecordCoordinates { partition, offset } = coordinates;
        if self.is_job_internal_topic(&partition.topic) {
            let message = format!(
                "the job of {name:?} was canceled by a summary or a retry, and not by an event of \
                 its ingresses; `processing-jobs describe` has the cause"
            );
            return Err(ApiError::new(ErrorCode::Conflict, message));
        }
        let record = self.read_record(coordinates, None)?.ok_or_else(|| {
            let message = format!(
                "the event at {partition} offset {offset} is no longer in its topic, because of \
                 retention or a deletion; `processing-jobs describe` still has the cause"
            );
            ApiError::new(ErrorCode::NotFound, message)
        })?;
        Ok(FailedEvent {
            topic: partition.topic.clone(),
            partition: partition.index,
            offset: *offset,
            content: self.build_event_content(&record.as_record(&record.headers())),
        })
    }
}
