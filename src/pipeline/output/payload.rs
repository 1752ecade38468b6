//! The types of output: a Kafka record, a document of a search index, or an HTTP request.

use super::HttpRequestMetadata;
use crate::model::Record;
use crate::pipeline::SinkRejection;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::plan::{EgressId, Plan};

/// One output of an event or a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputRecord<'a> {
    pub egress_id: EgressId,
    pub payload: Payload<'a>,
}

/// A result that its destination rejects permanently.
#[derive(Clone, Debug)]
pub struct OutputRejection {
    pub egress_id: EgressId,
    pub result_index: usize,
    pub reason: SinkRejection,
}

/// A Kafka record is written in the transaction. The other variants go to an asynchronous sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    KafkaRecord(Record<'a>),
    Document {
        id: &'a [u8],
        body: &'a [u8],
        /// The zero-based index among the transformer's results.
        result_index: usize,
        /// Set if the body is a summary.
        summary_status: Option<SummaryStatus>,
    },
    Request {
        /// The input record's key. Requests with the same key are sent in order.
        key: Option<&'a [u8]>,
        body: &'a [u8],
        metadata: &'a HttpRequestMetadata<'a>,
    },
}

impl OutputRecord<'_> {
    /// Returns the egress's index for uncompleted summaries, if this output belongs there.
    pub fn uncompleted_index<'p>(&self, plan: &'p Plan) -> Option<&'p str> {
        match self.payload {
            Payload::Document { summary_status: Some(SummaryStatus::Open | SummaryStatus::Expired), .. } => {
                plan[self.egress_id].search_index()?.uncompleted_alias.as_deref()
            }
            _ => None,
        }
    }
}

impl<'a> Payload<'a> {
    /// The key of a record or a request, or the id of a document.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::KafkaRecord(Record { key, .. }) | Self::Request { key, .. } => key,
            Self::Document { id, .. } => Some(id),
        }
    }

    /// The value of a record, which is `None` for a tombstone, or the body of a document or a request.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        match *self {
            Self::KafkaRecord(record) => record.value,
            Self::Document { body, .. } | Self::Request { body, .. } => Some(body),
        }
    }

    #[inline]
    pub fn as_kafka_record(&self) -> Option<&Record<'a>> {
        if let Self::KafkaRecord(record) = self { Some(record) } else { None }
    }

    #[inline]
    pub fn request_metadata(&self) -> Option<&'a HttpRequestMetadata<'a>> {
        if let Self::Request { metadata, .. } = self { Some(metadata) } else { None }
    }

    /// Returns the metadata of a request as the outbox and retry topics store it. Empty for other variants.
    pub fn encode_request_metadata(&self) -> Vec<u8> {
        let encode = |metadata| postcard::to_vec(metadata).expect("the metadata is serializable");
        self.request_metadata().map(encode).unwrap_or_default()
    }
}
