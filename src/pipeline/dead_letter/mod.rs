//! Dead letters: how they are built, parsed from their error headers, and replayed.

mod builder;
pub(crate) mod replay;
use crate::model::{Header, Record};
use crate::pipeline::outbox_entry::SummaryStatus;
pub use builder::{DeadLetterBuilder, HEADER_PREFIX};
pub use replay::{OperationOrigin, ReplayContext, parse_result_indices};

pub type DeadLetterId = [u8; 16];

/// The parsed error headers of a dead letter.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeadLetter<'a> {
    pub id: DeadLetterId,
    pub app: &'a str,
    jid: Option<&'a str>,
    pub version: u32,
    /// See [`super::JobIdentity::reset_epoch`].
    pub reset_epoch: u64,
    pub stage: &'a str,
    pub code: &'a str,
    pub uid: &'a str,
    /// `file:line`, or empty if no script failed.
    pub script: &'a str,
    /// May quote the event.
    pub message: &'a str,
    /// The id of the dead letter whose failed replay produced this one.
    pub previous_id: Option<&'a str>,
    /// Whether the value holds the event's coordinates instead of the event.
    pub is_pointer: bool,
    pub replay: ReplayContext<'a>,
}

pub fn parse_dead_letter_id(text: &str) -> Option<DeadLetterId> {
    let mut id = DeadLetterId::default();
    hex::decode_to_slice(text, &mut id).ok().map(|()| id)
}

/// Returns the headers of `record` without the error headers.
pub fn strip_error_headers<'a>(record: &Record<'a>) -> impl Iterator<Item = Header<'a>> + use<'a> {
    let headers = record.headers.iter().copied();
    headers.filter(|header| !header.name.starts_with(HEADER_PREFIX.as_bytes()))
}

impl<'a> DeadLetter<'a> {
    /// Returns `None` if `record` has no valid error headers.
    pub fn from_record(record: &Record<'a>) -> Option<Self> {
        let mut dead_letter = Self::default();
        let (mut origin, mut has_offset) = (OperationOrigin::default(), false);
        for Header { name, value } in record.headers {
            let Some(name) = name.strip_prefix(HEADER_PREFIX.as_bytes()) else {
                continue;
            };
            let (text, replay) = (str::from_utf8((*value)?).ok()?, &mut dead_letter.replay);
            match name {
                b"id" => replay.id = text,
                b"app" => dead_letter.app = text,
                b"jid" => dead_letter.jid = Some(text),
                b"version" => dead_letter.version = text.parse().ok()?,
                b"reading" => dead_letter.reset_epoch = text.parse().ok()?,
                b"stage" => dead_letter.stage = text,
                b"code" => dead_letter.code = text,
                b"uid" => dead_letter.uid = text,
                b"script" => dead_letter.script = text,
                b"message" => dead_letter.message = text,
                b"previous" => dead_letter.previous_id = Some(text),
                b"pointer" => dead_letter.is_pointer = true,
                b"ingress" => replay.origin.ingress = text,
                b"topic" => replay.origin.topic = text,
                b"topic-id" => replay.origin.topic_id = text,
                b"partition" => replay.origin.partition = text.parse().ok().filter(|index| *index >= 0)?,
                b"offset" => (replay.origin.offset, has_offset) = (text.parse().ok()?, true),
                b"timestamp" => replay.origin.timestamp = Some(text.parse().ok()?).filter(|time| *time >= 0),
                b"replays" => replay.replay_count = text.parse().ok()?,
                b"first-processed" => replay.first_processed_ms = text.parse().ok()?,
                b"missed" => replay.undelivered = text,
                b"unreached" => replay.unreached = Some(text),
                b"operation" => origin.operation_uid = text,
                b"summary" => {
                    let statuses = [SummaryStatus::Open, SummaryStatus::Completed, SummaryStatus::Expired];
                    origin.summary_status = Some(statuses.into_iter().find(|status| status.as_str() == text)?);
                }
                b"summary-born" => origin.instance_id = text.parse().ok()?,
                b"kafka" => origin.kafka_json = *value,
                _ => {}
            }
        }
        dead_letter.id = parse_dead_letter_id(dead_letter.replay.id).filter(|_| has_offset)?;
        dead_letter.replay.operation_origin = (!origin.operation_uid.is_empty()).then_some(origin);
        if dead_letter.stage == "deliver" {
            dead_letter.replay.unreached.get_or_insert("");
        }
        Some(dead_letter)
    }

    /// Comparing `jid` excludes the dead letters of a deleted app, or of another cluster's app, with the same name.
    pub fn belongs_to_job(&self, app: &str, jid: &str) -> bool {
        self.app == app && self.jid.is_none_or(|recorded| recorded == jid)
    }
}
