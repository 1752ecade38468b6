//! Builds the request of an `http` egress: its path, idempotency key and trace headers.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Payload, document};
use crate::model::Header;
use crate::pipeline::SinkRejection;
use crate::pipeline::route::{RouteSource, ValueRouter};
use crate::plan::{HttpEndpoint, validate_request_path};

/// The length that W3C Trace Context requires implementations to propagate.
const MAX_TRACE_HEADER_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRequestMetadata<'a> {
    /// Relative to the connection's URL.
    pub path: &'a str,
    pub idempotency_key: &'a str,
    /// The zero-based index among the transformer's results.
    pub result_index: usize,
    pub traceparent: Option<&'a str>,
    pub tracestate: Option<&'a str>,
    /// The status of the summary in the body, if the body is one.
    pub summary_status: Option<&'a str>,
}

impl<'a> HttpRequestMetadata<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl<'a, V, O> ValueRouter<'a, '_, V, O> {
    /// `computed_path` is the result of the egress's `path` script, if it has one.
    #[inline(never)]
    pub(super) fn build_request(
        &self,
        uid: &str,
        endpoint: &'a HttpEndpoint,
        result_index: usize,
        computed_path: Option<&[u8]>,
        body: &'a [u8],
    ) -> Result<Payload<'a>, SinkRejection> {
        let (input, arena) = (self.event.record, self.arena);
        let (size, limit) = (body.len(), self.plan.limits.event_bytes);
        if size > limit {
            return Err(SinkRejection::BodyTooLarge { size, limit });
        }
        let computed_path = computed_path.map(|path| &*arena.alloc_str(&String::from_utf8_lossy(path)));
        if let Some(path) = computed_path {
            validate_request_path(path).map_err(SinkRejection::InvalidPath)?;
        }

        let mut summary_status = None;
        let hash = match self.source {
            RouteSource::Event { id_prefix, .. } => {
                let id = document::build_default_id(id_prefix, self.event, uid, result_index, self.arena);
                Sha256::new_with_prefix(id)
            }
            // Each update of a summary is a separate request, and one event can cause several updates.
            RouteSource::Summary { compute_id, status } => {
                summary_status = Some(status.as_str());
                let coordinates = (self.event.topic, self.event.partition, self.event.offset);
                let identity = postcard::to_vec(&(compute_id(), uid, result_index, summary_status, coordinates));
                Sha256::new_with_prefix(identity.expect("the tuple is serializable")).chain_update(body)
            }
        };
        let find_header = |name: &[u8]| {
            let mut headers = input.headers.iter();
            headers.rfind(|header| header.name == name).and_then(to_http_header_value)
        };
        let metadata = HttpRequestMetadata {
            path: computed_path.unwrap_or(&endpoint.path),
            idempotency_key: arena.alloc_str(&hex::encode(&hash.finalize()[..16])),
            result_index,
            traceparent: find_header(b"traceparent"),
            tracestate: find_header(b"traceparent").and(find_header(b"tracestate")),
            summary_status,
        };
        Ok(Payload::Request { key: input.key, body, metadata: arena.alloc(metadata) })
    }
}

/// Returns the value of `header` if it is printable ASCII within the length limit.
fn to_http_header_value<'a>(header: &Header<'a>) -> Option<&'a str> {
    let is_valid =
        |value: &&[u8]| value.len() <= MAX_TRACE_HEADER_BYTES && value.iter().all(|byte| (b' '..=b'~').contains(byte));
    str::from_utf8(header.value.filter(is_valid)?).ok()
}
