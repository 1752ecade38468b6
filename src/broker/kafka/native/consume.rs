//! Batch consumption from librdkafka's partition queues.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::{NativePointer, TopicHandle, copy_c_string, create_queue, to_slice};
use crate::broker::kafka::security::append_hint;
use crate::broker::{PollItem, PollVisitor};
use crate::model::{Event, Header, JobError, Record, TopicPartition};

/// The queue to which all assigned partitions are forwarded. Batch reads from the consumer's own queue
/// would discard its rebalance events.
pub struct FetchQueue {
    queue: NativePointer<sys::rd_kafka_queue_t>,
    group_events: Option<NativePointer<sys::rd_kafka_queue_t>>,
    topics: Vec<(String, TopicHandle)>,
    /// Boxed, as both queues hold its address.
    waiter: Box<WaitingThread>,
}

/// The thread to unpark when a queue becomes non-empty.
type WaitingThread = Mutex<Option<Thread>>;

/// librdkafka calls this when a queue is no longer empty.
unsafe extern "C" fn unpark_waiter(_: *mut sys::rd_kafka_t, waiter: *mut c_void) {
    // SAFETY: `FetchQueue::drop` unregisters this callback before `waiter` is freed.
    if let Some(thread) = &*unsafe { &*waiter.cast::<WaitingThread>() }.lock() {
        thread.unpark();
    }
}

impl Drop for FetchQueue {
    fn drop(&mut self) {
        self.set_callback(None);
    }
}

/// Messages that are destroyed on drop.
struct MessageBatch(Vec<*mut sys::rd_kafka_message_t>);

impl Drop for MessageBatch {
    fn drop(&mut self) {
        for message in &self.0 {
            // SAFETY: each came from a batch read, and is destroyed only here.
            unsafe { sys::rd_kafka_message_destroy(*message) }
        }
    }
}

impl FetchQueue {
    pub fn new(client: &Client<impl ClientContext>) -> Self {
        // SAFETY: the client outlives the call, which returns an owned handle or null.
        let group_events = unsafe {
            let queue = sys::rd_kafka_queue_get_consumer(client.native_ptr());
            NativePointer::new(queue, sys::rd_kafka_queue_destroy)
        };
        let fetch_queue =
            Self { queue: create_queue(client), group_events, topics: Vec::new(), waiter: Box::default() };
        fetch_queue.set_callback(Some(unpark_waiter));
        fetch_queue
    }

    fn set_callback(&self, callback: Option<unsafe extern "C" fn(*mut sys::rd_kafka_t, *mut c_void)>) {
        let waiter = ptr::from_ref::<WaitingThread>(&self.waiter).cast_mut().cast();
        for queue in self.group_events.iter().chain([&self.queue]) {
            // SAFETY: the handles are alive. Callbacks run under the lock that this call takes.
            unsafe { sys::rd_kafka_queue_cb_event_enable(queue.ptr(), callback, waiter) }
        }
    }

    /// Parks for up to `timeout`, until either queue is non-empty or the thread is unparked.
    pub fn wait_for_events(&self, timeout: Duration) {
        *self.waiter.lock() = Some(std::thread::current());
        if is_empty(&self.queue) && !self.has_group_events() {
            std::thread::park_timeout(timeout);
        }
    }

    /// Whether the consumer's own queue has events to poll.
    pub fn has_group_events(&self) -> bool {
        self.group_events.as_ref().is_some_and(|queue| !is_empty(queue))
    }

    /// Forwards the partition's messages to this queue. Call it before assigning the partition.
    pub fn forward_partition(&mut self, client: &Client<impl ClientContext>, partition: &TopicPartition) -> Option<()> {
        if !self.topics.iter().any(|(name, _)| *name == partition.topic) {
            self.topics.push((partition.topic.clone(), TopicHandle::new(client, &partition.topic)?));
        }
        let topic = CString::new(partition.topic.as_str()).ok()?;
        // SAFETY: all arguments outlive the calls. Forwarding stays active after the source handle is destroyed.
        unsafe {
            let source = sys::rd_kafka_queue_get_partition(client.native_ptr(), topic.as_ptr(), partition.index);
            let source = NativePointer::new(source, sys::rd_kafka_queue_destroy)?;
            sys::rd_kafka_queue_forward(source.ptr(), self.queue.ptr());
        }
        Some(())
    }

    pub fn poll(&mut self, max_records: usize, visit: &mut PollVisitor) -> Result<(), JobError> {
        let batch = self.consume_batch(max_records);
        let mut headers = Vec::new();
        for &pointer in &batch.0 {
            // SAFETY: a message and all that it points at live until `batch` is dropped.
            let message = unsafe { &*pointer };
            let topic = self.topics.iter().find(|(_, handle)| handle.0.ptr() == message.rkt);
            let topic = topic.map(|(name, _)| name.as_str());
            let (partition, offset) = (message.partition, message.offset);
            let flow = match (message.err, topic) {
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR, Some(topic)) => {
                    // SAFETY: as above.
                    let record = unsafe { to_record(pointer, &mut headers) }?;
                    visit(PollItem::Event(&Event { topic, partition, offset, record }))
                }
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF, Some(topic)) => {
                    visit(PollItem::PartitionEof { topic, partition, offset })
                }
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET, Some(topic)) => {
                    visit(PollItem::OffsetOutOfRange { topic, partition })
                }
                _ => {
                    // SAFETY: as above.
                    let cause = unsafe { copy_c_string(sys::rd_kafka_message_errstr(pointer)) };
                    let topic = topic.unwrap_or("a topic");
                    return Err(JobError::Unavailable(append_hint(format!("cannot read {topic}: {cause}"))));
                }
            };
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn consume_batch(&self, max_records: usize) -> MessageBatch {
        let mut messages = Vec::with_capacity(max_records);
        // SAFETY: librdkafka writes at most `max_records` pointers, which fit, and returns their count.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, messages.as_mut_ptr(), max_records);
            messages.set_len(count.max(0) as usize);
        }
        MessageBatch(messages)
    }
}

fn is_empty(queue: &NativePointer<sys::rd_kafka_queue_t>) -> bool {
    // SAFETY: the handle is alive.
    unsafe { sys::rd_kafka_queue_length(queue.ptr()) == 0 }
}

/// # Safety
/// `message` holds a record, and lives for `'m`.
unsafe fn to_record<'m, 'h>(
    message: *mut sys::rd_kafka_message_t,
    headers: &'h mut Vec<Header<'m>>,
) -> Result<Record<'h>, JobError> {
    headers.clear();
    // SAFETY: by this function's contract; names and values belong to the message.
    unsafe {
        let mut list = ptr::null_mut();
        match sys::rd_kafka_message_headers(message, &mut list) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {
                for index in 0..sys::rd_kafka_header_cnt(list) {
                    let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
                    sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size);
                    let name = CStr::from_ptr(name).to_bytes();
                    headers.push(Header { name, value: to_slice(value.cast(), size) });
                }
            }
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => {}
            error => {
                let code = RDKafkaErrorCode::from(error);
                return Err(JobError::Corrupt(format!("cannot read a record's headers: {code}")));
            }
        }
        let timestamp = sys::rd_kafka_message_timestamp(message, ptr::null_mut());
        let message = &*message;
        Ok(Record {
            key: to_slice(message.key.cast(), message.key_len),
            value: to_slice(message.payload.cast(), message.len),
            headers,
            timestamp: (timestamp >= 0).then_some(timestamp),
        })
    }
}

/// Whether the consumer has a generation and a member id. The broker does not fence a commit that has
/// neither, so such a commit must not be sent.
pub fn is_current_member(client: &Client<impl ClientContext>) -> bool {
    // SAFETY: the client outlives the calls; the metadata is an owned copy that contains the id.
    unsafe {
        let metadata = sys::rd_kafka_consumer_group_metadata(client.native_ptr());
        NativePointer::new(metadata, sys::rd_kafka_consumer_group_metadata_destroy).is_some_and(|metadata| {
            sys::rd_kafka_consumer_group_metadata_generation_id(metadata.ptr()) >= 0
                && !copy_c_string(sys::rd_kafka_consumer_group_metadata_member_id(metadata.ptr())).is_empty()
        })
    }
}
