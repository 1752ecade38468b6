//! The records of the retry topics.
//!
//! A record contains the request as it was first sent, so that a retry runs no script, and the data for a dead letter.

use serde::{Deserialize, Serialize};

use crate::broker::{ProduceError, RecordSender};
use crate::model::{Event, Header, JobError, Record, versioned};

use crate::pipeline::{HttpRequestMetadata, RequestSource};
use crate::runtime::OutputTopic;
use crate::sink::http::RetryState;

const FORMAT_VERSION: u8 = 1;
/// Appended to the event's own headers for people who inspect the topic. The job reads only the value.
const RETRY_HEADERS: [&[u8]; 2] = [b"__processing.retry.attempt", b"__processing.retry.due"];

#[derive(Serialize, Deserialize)]
pub struct RetryRecord<'a> {
    pub egress_uid: &'a str,
    /// An encoded [`HttpRequestMetadata`].
    #[serde(with = "serde_bytes")]
    pub request_metadata: &'a [u8],
    /// `None` if the body equals the value of `source`.
    #[serde(borrow, with = "serde_bytes")]
    pub(crate) body: Option<&'a [u8]>,
    pub retry_state: RetryState,
    #[serde(borrow)]
    pub source: RequestSource<'a>,
}

impl<'a> RetryRecord<'a> {
    pub fn new(
        egress_uid: &'a str,
        request_metadata: &'a [u8],
        body: &'a [u8],
        retry_state: RetryState,
        source: RequestSource<'a>,
    ) -> Self {
        let body = (source.value() != Some(body)).then_some(body);
        Self { egress_uid, request_metadata, body, retry_state, source }
    }

    /// Returns the retry record in the value of `event`, and the enclosing Kafka record without the retry headers.
    pub fn decode(event: &Event<'a>) -> Result<(Self, Record<'a>), JobError> {
        let record = event.record;
        let (retry, _) = versioned::decode_binary(FORMAT_VERSION, record.value.unwrap_or_default())
            .map_err(|cause| versioned::build_corrupt_record_error(event, &cause))?;
        let headers = &record.headers[..record.headers.len().saturating_sub(RETRY_HEADERS.len())];
        Ok((retry, Record { headers, ..record }))
    }

    /// Appends this record to the only partition of `output`, with the source's `key` and `headers`.
    pub fn append_to(
        &self,
        output: OutputTopic,
        producer: &mut dyn RecordSender,
        key: Option<&[u8]>,
        headers: &[Header],
    ) -> Result<(), ProduceError> {
        let mut value = Vec::new();
        versioned::encode_binary(FORMAT_VERSION, self, &mut value);
        let header_values = [self.retry_state.retry_count.to_string(), self.retry_state.due_at_ms.to_string()];
        let retry_headers = (RETRY_HEADERS.iter().zip(&header_values))
            .map(|(name, value)| Header { name, value: Some(value.as_bytes()) });
        let record = Record {
            key,
            value: Some(&value),
            headers: &Vec::from_iter(headers.iter().copied().chain(retry_headers)),
            timestamp: None,
        };
        output.append(producer, 0, &record)
    }

    pub fn body(&self) -> &'a [u8] {
        self.body.or(self.source.value()).unwrap_or_default()
    }

    /// The index of the request among the source's results for the egress.
    pub fn result_index(&self) -> usize {
        HttpRequestMetadata::decode(self.request_metadata).map_or(0, |request| request.result_index)
    }
}
