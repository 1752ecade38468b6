//! Bindings to the librdkafka calls that rdkafka lacks: batch consumption, binary header names, a flush that
//! does not sleep, topic ids and configs, offset listing, and setting OAuth tokens. All `unsafe` code is here.
//!
//! Handles have no lifetime but must be dropped before their client, so declare them in earlier fields.

mod admin;
mod consume;
mod oauth;
mod produce;

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;
use std::time::Duration;

pub use admin::{ConnectionError, describe_topic_configs, describe_topics, drain_connection_errors, list_offsets};
pub use consume::{FetchQueue, is_current_member};
pub use oauth::OAuthClientHandle;
pub use produce::{flush, produce};
use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};

/// An owned librdkafka pointer and its destructor.
struct NativePointer<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: librdkafka's objects are not tied to a thread.
unsafe impl<T> Send for NativePointer<T> {}

impl<T> NativePointer<T> {
    /// # Safety
    /// `pointer` is null, or the caller owns it and `destroy` is its destructor.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for NativePointer<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { (self.1)(self.ptr()) }
    }
}

/// Avoids a topic lookup by name for each record.
pub struct TopicHandle(NativePointer<sys::rd_kafka_topic_t>);

impl TopicHandle {
    pub fn new(client: &Client<impl ClientContext>, name: &str) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the client and the name outlive the call, which returns a counted reference.
        unsafe {
            let topic = sys::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), std::ptr::null_mut());
            NativePointer::new(topic, sys::rd_kafka_topic_destroy).map(Self)
        }
    }
}

fn create_queue(client: &Client<impl ClientContext>) -> NativePointer<sys::rd_kafka_queue_t> {
    // SAFETY: the client outlives the call, and the caller owns the new queue.
    unsafe { NativePointer::new(sys::rd_kafka_queue_new(client.native_ptr()), sys::rd_kafka_queue_destroy) }
        .expect("librdkafka aborts rather than fail to allocate")
}

fn to_millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// # Safety
/// `text` is null or a C string.
unsafe fn copy_c_string(text: *const c_char) -> String {
    // SAFETY: by this function's contract.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null, or points at `count` values that live for `'a`.
unsafe fn to_slice<'a, T>(pointer: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: by this function's contract.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, count) })
}
