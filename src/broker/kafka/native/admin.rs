//! Admin requests that rdkafka does not expose, or whose errors it hides.

use std::collections::HashMap;
use std::ffi::CString;

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::types::{RDKafkaAdminOp, RDKafkaErrorCode, RDKafkaRespErr};

use super::{NativePointer, copy_c_string, create_queue, to_millis, to_slice};
use crate::broker::REQUEST_TIMEOUT;
use crate::model::TopicPartition;

type AdminResult<T> = Result<T, RDKafkaErrorCode>;

fn to_result<T>(error: RDKafkaRespErr, value: impl FnOnce() -> T) -> AdminResult<T> {
    match error {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(value()),
        error => Err(error.into()),
    }
}

/// Calls `send` to start an admin request with the given options and queue, and waits for the result event.
fn send_admin_request(
    client: &Client<impl ClientContext>,
    operation: RDKafkaAdminOp,
    send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
) -> AdminResult<NativePointer<sys::rd_kafka_event_t>> {
    let queue = create_queue(client);
    // SAFETY: this function owns the options and the event; the buffer's length is passed with it.
    unsafe {
        let options = sys::rd_kafka_AdminOptions_new(client.native_ptr(), operation);
        let options =
            NativePointer::new(options, sys::rd_kafka_AdminOptions_destroy).ok_or(RDKafkaErrorCode::InvalidArgument)?;
        let mut error_buffer = [0; 128];
        let timeout = to_millis(REQUEST_TIMEOUT);
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options.ptr(),
            timeout,
            error_buffer.as_mut_ptr(),
            error_buffer.len(),
        );
        send(options.ptr(), queue.ptr());
        let event = sys::rd_kafka_queue_poll(queue.ptr(), timeout + 500);
        let event =
            NativePointer::new(event, sys::rd_kafka_event_destroy).ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        to_result(sys::rd_kafka_event_error(event.ptr()), || event)
    }
}

/// Returns each topic's id and partition count, by name. `names` must be distinct.
pub fn describe_topics(
    client: &Client<impl ClientContext>,
    names: &[&str],
) -> AdminResult<HashMap<String, AdminResult<(String, i32)>>> {
    let names: Result<Vec<_>, _> = names.iter().map(|name| CString::new(*name)).collect();
    let names = names.map_err(|_| RDKafkaErrorCode::InvalidTopic)?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: librdkafka copies the names. All that is read from the result lives in `event`.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = NativePointer::new(topics, sys::rd_kafka_TopicCollection_destroy)
            .ok_or(RDKafkaErrorCode::InvalidArgument)?;
        let event = send_admin_request(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| {
            sys::rd_kafka_DescribeTopics(client.native_ptr(), topics.ptr(), options, queue);
        })?;
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event.ptr());
        let array = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        let described = to_slice(array, count).unwrap_or_default().iter().map(|&topic| {
            let error = sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic));
            let description = to_result(error, || {
                let id = sys::rd_kafka_TopicDescription_topic_id(topic);
                let high = sys::rd_kafka_Uuid_most_significant_bits(id);
                let low = sys::rd_kafka_Uuid_least_significant_bits(id);
                let mut partition_count = 0;
                sys::rd_kafka_TopicDescription_partitions(topic, &mut partition_count);
                (format!("{high:016x}{low:016x}"), partition_count as i32)
            });
            (copy_c_string(sys::rd_kafka_TopicDescription_name(topic)), description)
        });
        Ok(described.collect())
    }
}

/// Returns each topic's configs, by name. `names` must be distinct. rdkafka's version hides per-topic errors.
pub fn describe_topic_configs(
    client: &Client<impl ClientContext>,
    names: &[&str],
) -> AdminResult<HashMap<String, AdminResult<HashMap<String, String>>>> {
    let create_resource = |name: &&str| {
        let name = CString::new(*name).ok()?;
        let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        // SAFETY: the name is copied, and the caller owns the resource.
        unsafe {
            NativePointer::new(
                sys::rd_kafka_ConfigResource_new(kind, name.as_ptr()),
                sys::rd_kafka_ConfigResource_destroy,
            )
        }
    };
    let resources: Option<Vec<_>> = names.iter().map(create_resource).collect();
    let resources = resources.ok_or(RDKafkaErrorCode::InvalidTopic)?;
    let mut pointers: Vec<_> = resources.iter().map(NativePointer::ptr).collect();
    // SAFETY: librdkafka copies the resources. All that is read from the result lives in `event`.
    unsafe {
        let event = send_admin_request(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |options, queue| {
            sys::rd_kafka_DescribeConfigs(client.native_ptr(), pointers.as_mut_ptr(), pointers.len(), options, queue);
        })?;
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeConfigs_result(event.ptr());
        let array = sys::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
        let described = to_slice(array, count).unwrap_or_default().iter().map(|&topic| {
            let configs = to_result(sys::rd_kafka_ConfigResource_error(topic), || {
                let mut count = 0;
                let array = sys::rd_kafka_ConfigResource_configs(topic, &mut count);
                let entries = to_slice(array, count).unwrap_or_default().iter();
                HashMap::from_iter(entries.map(|&entry| {
                    (
                        copy_c_string(sys::rd_kafka_ConfigEntry_name(entry)),
                        copy_c_string(sys::rd_kafka_ConfigEntry_value(entry)),
                    )
                }))
            });
            (copy_c_string(sys::rd_kafka_ConfigResource_name(topic)), configs)
        });
        Ok(described.collect())
    }
}

/// Resolves the logical offset or timestamp in each element of `requested`.
/// `None` means that no record has that timestamp or a later one.
pub fn list_offsets(
    client: &Client<impl ClientContext>,
    requested: &TopicPartitionList,
    read_committed: bool,
) -> AdminResult<HashMap<TopicPartition, AdminResult<Option<i64>>>> {
    // SAFETY: librdkafka copies the list. All that is read from the result lives in `event`.
    unsafe {
        let event = send_admin_request(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_LISTOFFSETS, |options, queue| {
            if read_committed {
                let level = sys::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED;
                let error = sys::rd_kafka_AdminOptions_set_isolation_level(options, level);
                drop(NativePointer::new(error, sys::rd_kafka_error_destroy));
            }
            sys::rd_kafka_ListOffsets(client.native_ptr(), requested.ptr(), options, queue);
        })?;
        let mut count = 0;
        let result = sys::rd_kafka_event_ListOffsets_result(event.ptr());
        let array = sys::rd_kafka_ListOffsets_result_infos(result, &mut count);
        let listed = to_slice(array, count).unwrap_or_default().iter().map(|&info| {
            let element = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            let partition = TopicPartition { topic: copy_c_string(element.topic), index: element.partition };
            // When the request to a leader fails, librdkafka reports no error for its partitions,
            // and leaves their offsets at `RD_KAFKA_OFFSET_INVALID` (-1001).
            let offset = match to_result(element.err, || element.offset) {
                Ok(-1) => Ok(None),
                Ok(..0) => Err(RDKafkaErrorCode::BrokerTransportFailure),
                offset => offset.map(Some),
            };
            (partition, offset)
        });
        Ok(listed.collect())
    }
}

#[derive(Clone)]
pub struct ConnectionError {
    pub message: String,
    /// The broker is reachable, but the TLS handshake or SASL authentication failed.
    pub is_auth_failure: bool,
}

/// Drains the client's error queue, which rdkafka's admin client never polls.
pub fn drain_connection_errors(client: &Client<impl ClientContext>) -> Vec<ConnectionError> {
    use RDKafkaErrorCode::{AllBrokersDown, Authentication, SSL};
    let mut errors = Vec::new();
    // SAFETY: this function owns the queue handle and each event.
    unsafe {
        let queue = sys::rd_kafka_queue_get_main(client.native_ptr());
        let queue = NativePointer::new(queue, sys::rd_kafka_queue_destroy);
        while let Some(queue) = &queue
            && let Some(event) =
                NativePointer::new(sys::rd_kafka_queue_poll(queue.ptr(), 0), sys::rd_kafka_event_destroy)
        {
            let code = RDKafkaErrorCode::from(sys::rd_kafka_event_error(event.ptr()));
            if sys::rd_kafka_event_type(event.ptr()) == sys::RD_KAFKA_EVENT_ERROR && code != AllBrokersDown {
                errors.push(ConnectionError {
                    message: copy_c_string(sys::rd_kafka_event_error_string(event.ptr())),
                    is_auth_failure: matches!(code, Authentication | SSL),
                });
            }
        }
    }
    errors
}
