//! A batch of documents queued for a bulk worker, copied out of the pipeline's arena.

use std::ops::Range;

use crate::sink::router::SinkRecord;

/// Larger bulk requests add little throughput.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Also limits the ids per search, which must stay below an index's `max_result_window`.
const MAX_BATCH_DOCUMENTS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexWriteKind {
    /// Overwrites any document with the same id.
    Event,
    /// Skipped if a later event has written the same id.
    Replay,
    /// Written to the index for uncompleted summaries, unless that index has a later version of the document.
    OpenSummary,
    /// Written to the main index, then deleted from the uncompleted index.
    CompletedSummary,
    /// Deleted from the uncompleted index.
    ExpiredSummary,
}

#[derive(Default)]
pub(super) struct DocumentBatch {
    documents: Vec<BatchedDocument>,
    ids: String,
    bodies: Vec<u8>,
}

struct BatchedDocument {
    metadata: SinkRecord<'static>,
    id_range: Range<usize>,
    body_range: Range<usize>,
}

impl DocumentBatch {
    pub fn push(&mut self, document: &SinkRecord) {
        let (id_start, body_start) = (self.ids.len(), self.bodies.len());
        self.ids.push_str(document.id);
        self.bodies.extend_from_slice(document.body);
        // The bulk format is newline-delimited. In JSON a raw line break is only whitespace.
        if memchr::memchr(b'\n', document.body).is_some() {
            let line_breaks = self.bodies[body_start..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r'));
            line_breaks.for_each(|byte| *byte = b' ');
        }
        let metadata = SinkRecord { id: "", body: &[], request_metadata: &[], ..*document };
        self.documents.push(BatchedDocument {
            metadata,
            id_range: id_start..self.ids.len(),
            body_range: body_start..self.bodies.len(),
        });
    }

    pub fn is_full(&self) -> bool {
        self.size_bytes() >= MAX_BATCH_BYTES || self.documents.len() >= MAX_BATCH_DOCUMENTS
    }

    pub fn size_bytes(&self) -> usize {
        self.ids.len() + self.bodies.len()
    }

    pub fn first_sequence_number(&self) -> Option<u64> {
        self.documents.first().map(|document| document.metadata.sequence_number)
    }

    pub fn documents(&self) -> impl Iterator<Item = SinkRecord<'_>> {
        self.documents.iter().map(|BatchedDocument { metadata, id_range, body_range }| SinkRecord {
            id: &self.ids[id_range.clone()],
            body: &self.bodies[body_range.clone()],
            ..*metadata
        })
    }
}
