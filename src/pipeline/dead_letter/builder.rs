//! Builds a dead letter: the original record, with headers that describe where and why it failed.

use bumpalo::collections::Vec as ArenaVec;
use jslt::json::{Bump, JsonValue};
use sha2::{Digest, Sha256};

use super::{DeadLetterId, OperationOrigin, ReplayContext, strip_error_headers};
use crate::model::{Header, Record};
use crate::pipeline::error_handler::ErrorContext;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::pipeline::{AppIdentity, JobIdentity, RecordError, SinkRejection};

macro_rules! header_name {
    ($name:literal) => {
        concat!("__processing.errors.", $name)
    };
}

macro_rules! header {
    ($name:literal, $value:expr) => {
        Header { name: header_name!($name).as_bytes(), value: Some($value.as_bytes()) }
    };
}

/// The prefix of all error headers.
pub const HEADER_PREFIX: &str = header_name!("");

pub struct DeadLetterBuilder<'a, 'r> {
    pub identity: &'a AppIdentity,
    pub context: &'r ErrorContext<'a>,
    pub topic_id: &'r str,
    pub operation_origin: Option<OperationOrigin<'a>>,
    pub error: &'a RecordError,
    /// See [`ReplayContext::undelivered`].
    pub undelivered: &'r str,
    /// See [`ReplayContext::unreached`].
    pub unreached: Option<&'r str>,
    /// Set if this dead letter replaces one whose replay failed.
    pub replay: Option<&'a ReplayContext<'a>>,
}

impl<'a> DeadLetterBuilder<'a, '_> {
    /// Returns the dead letter and the result of `validate` for it. Uses the first of these forms that fits: the full
    /// record, a pointer (the event's coordinates as the value), or a pointer without the original key and headers.
    pub fn build(
        &self,
        arena: &'a Bump,
        validate: impl Fn(&Record) -> Result<(), SinkRejection>,
    ) -> (Record<'a>, Result<(), SinkRejection>) {
        let mut original = self.context.event.record;
        original.value = (self.replay.and_then(|replay| replay.original_value)).or(original.value);
        let mut headers = ArenaVec::with_capacity_in(original.headers.len() + 24, arena);
        headers.extend(strip_error_headers(&original));
        let (original_header_count, id) = (headers.len(), self.compute_id(arena));
        self.add_headers(id, &mut headers);
        headers.push(header!("pointer", "true"));
        let headers = headers.into_bump_slice();

        // With the event's timestamp, a topic with a short retention would delete an old event's dead letter at once.
        let full = Record { headers: &headers[..headers.len() - 1], timestamp: Some(self.context.now_ms), ..original };
        let validation = validate(&full);
        if !matches!(validation, Err(SinkRejection::TooLarge { .. })) && !self.context.is_value_missing {
            return (full, validation);
        }
        let pointer = Record { headers, value: Some(self.build_pointer_value(arena)), ..full };
        if validate(&pointer).is_ok() {
            return (pointer, Ok(()));
        }
        let minimal = Record { headers: &headers[original_header_count..], key: Some(id.as_bytes()), ..pointer };
        (minimal, validate(&minimal))
    }

    fn add_headers(&self, id: &'a str, headers: &mut ArenaVec<'a, Header<'a>>) {
        let (event, error, replay) = (&self.context.event, self.error, self.replay);
        let arena = headers.bump();
        let copy = |text: &str| -> &'a str { arena.alloc_str(text) };
        let format_number = |number: i64| copy(itoa::Buffer::new().format(number));
        let replay_count = replay.map_or(0, |replay| i64::from(replay.replay_count) + 1);
        let first_processed_ms = replay.map_or(self.context.now_ms, |replay| replay.first_processed_ms);
        headers.extend([
            header!("app", self.identity.app),
            header!("version", format_number(self.identity.version.cast_signed())),
            header!("topic", event.topic),
            header!("partition", format_number(event.partition.into())),
            header!("offset", format_number(event.offset)),
            // Kafka uses -1 for a record without a timestamp.
            header!("timestamp", format_number(event.record.timestamp.unwrap_or(-1))),
            header!("stage", error.stage.as_str()),
            header!("uid", error.uid),
            header!("code", error.code.as_str()),
            header!("message", copy(&error.format_message(true))),
            header!("replays", format_number(replay_count)),
            header!("id", id),
            header!("ingress", self.context.ingress_uid),
            header!("first-processed", format_number(first_processed_ms)),
            header!("missed", copy(self.undelivered)),
        ]);
        if let Some(JobIdentity { jid, reset_epoch }) = &self.identity.job {
            if *reset_epoch > 0 {
                headers.push(header!("reading", format_number(reset_epoch.cast_signed())));
            }
            headers.extend([header!("jid", jid), header!("topic-id", copy(self.topic_id))]);
        }
        headers.extend(error.script_location().map(|location| header!("script", copy(&location))));
        headers.extend(self.unreached.map(|uids| header!("unreached", copy(uids))));
        headers.extend(replay.map(|replay| header!("previous", replay.id)));
        if let Some(origin) = self.operation_origin {
            headers.push(header!("operation", origin.operation_uid));
            if let Some(status) = origin.summary_status {
                headers.push(header!("summary", status.as_str()));
                headers.push(header!("summary-born", format_number(origin.instance_id)));
            }
            let kafka = origin.kafka_json.and_then(|json| str::from_utf8(json).ok());
            headers.extend(kafka.map(|json| header!("kafka", json)));
        }
    }

    /// The id is the same whenever this failure is written, and different for any other failure.
    fn compute_id(&self, arena: &'a Bump) -> &'a str {
        let mut hash = Sha256::new();
        let AppIdentity { app, job, .. } = self.identity;
        let (job_id, reset_epoch) = job.as_ref().map_or((app, 0), |job| (&job.jid, job.reset_epoch));
        let mut add_part = |part: &[u8]| {
            hash.update(part);
            hash.update([0]);
        };
        let previous_id = self.replay.map_or("", |replay| replay.id);
        // Sinks can reject the results of one event at different times, and each rejection needs its own id.
        let rejected_results = self.unreached.map_or("", |_| self.undelivered);
        for part in [job_id, self.topic_id, &self.error.uid, rejected_results, previous_id] {
            add_part(part.as_bytes());
        }
        let event = &self.context.event;
        // One event can fail in several operations, and its summary with several statuses.
        if let Some(origin) = self.operation_origin {
            add_part(origin.operation_uid.as_bytes());
            add_part(origin.summary_status.map_or("", SummaryStatus::as_str).as_bytes());
            [event.record.key, event.record.value].into_iter().flatten().for_each(add_part);
        }
        for number in [event.partition.into(), event.offset, reset_epoch.cast_signed()] {
            hash.update(number.to_be_bytes());
        }
        let digits = arena.alloc([0; 2 * size_of::<DeadLetterId>()]);
        let _ = hex::encode_to_slice(&hash.finalize()[..size_of::<DeadLetterId>()], digits);
        str::from_utf8(&*digits).expect("hex digits are ASCII")
    }

    fn build_pointer_value(&self, arena: &'a Bump) -> &'a [u8] {
        let event = &self.context.event;
        let coordinates = [
            ("topic", JsonValue::String(event.topic)),
            ("partition", JsonValue::Int(event.partition.into())),
            ("offset", JsonValue::Int(event.offset)),
        ];
        let json = JsonValue::Object(&[("pointer", JsonValue::Object(&coordinates))]).to_string();
        arena.alloc_str(&json).as_bytes()
    }
}
