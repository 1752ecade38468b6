//! Producing and flushing without rdkafka's per-record overhead.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::bindings::rd_kafka_vtype_t::{
    RD_KAFKA_VTYPE_END, RD_KAFKA_VTYPE_HEADERS, RD_KAFKA_VTYPE_KEY, RD_KAFKA_VTYPE_MSGFLAGS, RD_KAFKA_VTYPE_PARTITION,
    RD_KAFKA_VTYPE_RKT, RD_KAFKA_VTYPE_TIMESTAMP, RD_KAFKA_VTYPE_VALUE,
};
use rdkafka::client::{Client, ClientContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::{NativePointer, TopicHandle, to_millis};
use crate::model::Record;

fn to_raw_parts(bytes: Option<&[u8]>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr().cast(), bytes.len()))
}

/// Enqueues a copy of `record`. `topic` must have been created from `client`.
pub fn produce(
    client: &Client<impl ClientContext>,
    topic: &TopicHandle,
    partition: i32,
    record: &Record,
) -> Result<(), RDKafkaErrorCode> {
    let ((key, key_size), (value, value_size)) = (to_raw_parts(record.key), to_raw_parts(record.value));
    // SAFETY: each tag is followed by the types that `rd_kafka_producev` reads for it. All bytes
    // are copied during the calls. librdkafka takes ownership of the headers only on success.
    unsafe {
        let count = record.headers.len();
        let list = if count == 0 { ptr::null_mut() } else { sys::rd_kafka_headers_new(count) };
        let headers = NativePointer::new(list, sys::rd_kafka_headers_destroy);
        for header in record.headers {
            let (name, (value, size)) = (header.name, to_raw_parts(header.value));
            sys::rd_kafka_header_add(list, name.as_ptr().cast(), name.len() as isize, value, size as isize);
        }
        #[rustfmt::skip]
        let error = sys::rd_kafka_producev(
            client.native_ptr(),
            RD_KAFKA_VTYPE_RKT, topic.0.ptr(),
            RD_KAFKA_VTYPE_PARTITION, partition,
            RD_KAFKA_VTYPE_MSGFLAGS, sys::RD_KAFKA_MSG_F_COPY,
            RD_KAFKA_VTYPE_KEY, key, key_size,
            RD_KAFKA_VTYPE_VALUE, value, value_size,
            RD_KAFKA_VTYPE_TIMESTAMP, record.timestamp.unwrap_or(0),
            RD_KAFKA_VTYPE_HEADERS, list,
            RD_KAFKA_VTYPE_END,
        );
        if error != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(error.into());
        }
        std::mem::forget(headers);
    }
    Ok(())
}

/// Sends all queued records, and returns whether the queue emptied within `timeout`. Failed records stay
/// queued until the producer is polled.
pub fn flush(client: &Client<impl ClientContext>, timeout: Duration) -> bool {
    // SAFETY: the client outlives the call.
    let error = unsafe { sys::rd_kafka_flush(client.native_ptr(), to_millis(timeout)) };
    error == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
}
