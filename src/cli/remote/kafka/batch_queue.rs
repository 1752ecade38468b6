//! Passes records from the reader thread to the sender thread.
//!
//! The sender takes all records that accumulated during its last request, so a file is sent in large
//! batches and an interactively typed line is sent immediately.

use parking_lot::{Condvar, Mutex};

use crate::format::record_batch::{self, BATCH_BYTES, ProduceRecord};

#[derive(Default)]
pub struct PendingBatch {
    pub encoded_records: Vec<u8>,
    /// The input line on which each record starts.
    pub line_numbers: Vec<u64>,
}

#[derive(Default)]
pub struct BatchQueue {
    state: Mutex<BatchQueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct BatchQueueState {
    current: PendingBatch,
    is_closed: bool,
}

impl BatchQueue {
    /// Blocks while the current batch is full.
    pub fn push(&self, line_number: u64, record: &ProduceRecord) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.current.encoded_records.len() >= BATCH_BYTES);
        record_batch::encode_value(record, &mut state.current.encoded_records);
        state.current.line_numbers.push(line_number);
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Blocks until there is at least one record. Returns `None` once the queue is closed and empty.
    pub fn take_batch(&self) -> Option<PendingBatch> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.current.line_numbers.is_empty() && !state.is_closed);
        self.changed.notify_one();
        // Under load the next batch is as large as this one.
        let encoded_records = Vec::with_capacity(state.current.encoded_records.len());
        let batch = std::mem::replace(&mut state.current, PendingBatch { encoded_records, line_numbers: Vec::new() });
        (!batch.line_numbers.is_empty()).then_some(batch)
    }
}
