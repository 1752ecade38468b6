//! Sets a client's OAuth token from another thread.

use std::ffi::CString;

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::types::RDKafkaRespErr;

use super::copy_c_string;
use crate::broker::kafka::security::OAuthToken;

pub struct OAuthClientHandle(*mut sys::rd_kafka_t);

// SAFETY: librdkafka guards a client's token with a lock of its own.
unsafe impl Send for OAuthClientHandle {}

/// Returns an empty string if `text` contains a NUL byte.
fn to_c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl OAuthClientHandle {
    pub fn from_client(client: &Client<impl ClientContext>) -> Self {
        Self(client.native_ptr())
    }

    pub fn set_token(&self, token: &OAuthToken) -> Result<(), String> {
        let extensions = Vec::from_iter(token.extensions.iter().map(|text| to_c_string(text)));
        let mut pointers = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
        let mut error_buffer = [0; 256];
        // SAFETY: the client outlives its handles. All strings are copied; the buffer's length is passed with it.
        unsafe {
            match sys::rd_kafka_oauthbearer_set_token(
                self.0,
                to_c_string(&token.value).as_ptr(),
                token.expires_at_ms,
                to_c_string(&token.principal).as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                error_buffer.as_mut_ptr(),
                error_buffer.len(),
            ) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
                _ => Err(format!("the OAuth token cannot be used: {}", copy_c_string(error_buffer.as_ptr()))),
            }
        }
    }

    /// Makes the client report `cause` as an authentication error.
    pub fn set_token_failure(&self, cause: &str) {
        // SAFETY: the client outlives its handles, and the text is copied.
        unsafe { sys::rd_kafka_oauthbearer_set_token_failure(self.0, to_c_string(cause).as_ptr()) };
    }
}
