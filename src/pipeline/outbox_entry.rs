//! The record format of the outbox topic, which holds summaries for egresses that are not topics.
//!
//! Reprocessing can fire timers differently and produce other summaries, so they are committed here before
//! they are sent. Records are keyed by correlation id, which keeps the updates of one summary in order.

use serde::{Deserialize, Serialize};

use crate::model::{EventOrigin, versioned};

const FORMAT_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SummaryStatus {
    Open,
    Completed,
    Expired,
}

impl SummaryStatus {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Completed => "completed",
            Self::Expired => "expired",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutboxEntry<'a> {
    pub egress_uid: &'a str,
    /// The name of the target search index, if the egress has one.
    pub index_name: Option<&'a str>,
    pub operation_uid: &'a str,
    pub correlation_id: &'a str,
    pub document_id: &'a str,
    /// The zero-based index among the transformer's results.
    pub result_index: usize,
    pub status: SummaryStatus,
    /// The origin of the last event that updated the summary.
    pub origin: EventOrigin<'a>,
    /// JSON, after the egress's selector and transformer.
    #[serde(with = "serde_bytes")]
    pub summary: &'a [u8],
    /// For an HTTP egress, an encoded [`crate::pipeline::HttpRequestMetadata`]. It is appended after the other fields.
    #[serde(skip)]
    pub request_metadata: &'a [u8],
    #[serde(borrow)]
    pub dead_letter_data: DeadLetterData<'a>,
}

/// The data that is needed to build the dead letter of an outbox entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterData<'a> {
    /// Distinguishes the summary from others with the same correlation id.
    pub instance_id: i64,
    /// The summary before the egress's scripts, if they changed it and the app has a dead-letter queue.
    #[serde(borrow, with = "serde_bytes")]
    pub original_summary: Option<&'a [u8]>,
    /// An encoded [`crate::pipeline::ReplayContext`], if the summary comes from a dead letter.
    #[serde(borrow, with = "serde_bytes")]
    pub encoded_replay: Option<&'a [u8]>,
}

impl DeadLetterData<'_> {
    /// Sets `original_summary` to `None` if it equals `output`, and empties it if the total would exceed `max_bytes`.
    pub fn trim_to_fit(self, output: &[u8], max_bytes: usize) -> Self {
        let summary = self.original_summary.filter(|summary| *summary != output);
        let size = output.len() + self.encoded_replay.map_or(0, <[u8]>::len);
        Self { original_summary: summary.map(|json| if size + json.len() > max_bytes { &[] } else { json }), ..self }
    }
}

impl<'a> OutboxEntry<'a> {
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        versioned::encode_binary(FORMAT_VERSION, self, buffer);
        buffer.extend_from_slice(self.request_metadata);
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        versioned::decode_binary(FORMAT_VERSION, bytes)
            .map(|(entry, request)| Self { request_metadata: request, ..entry })
    }
}
