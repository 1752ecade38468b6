//! Tracks the documents of an open summary in the indices for uncompleted summaries.
//!
//! Selectors and `docId` are evaluated again for each update of a summary, so an update can write other ids than
//! the previous one. The list of written documents is stored after the summary, to delete those left behind.

use crate::pipeline::OutputRecord;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::plan::{EgressId, Operation, Plan};

/// An index name and a document id.
type OpenDocument<'a> = (&'a str, &'a [u8]);

#[derive(Default)]
pub struct OpenDocumentUpdate {
    /// The list to store after the summary. Empty if the summary has no open documents.
    pub encoded_list: Vec<u8>,
    pub deletions: Vec<DocumentDeletion>,
}

pub struct DocumentDeletion {
    /// An egress that writes the document's index.
    pub egress_id: EgressId,
    pub document_id: String,
}

pub fn has_open_documents(plan: &Plan, operation: &Operation) -> bool {
    (operation.open_summary_egresses.iter()).any(|&egress_id| find_uncompleted_index(plan, egress_id).is_some())
}

fn find_uncompleted_index(plan: &Plan, egress_id: EgressId) -> Option<&str> {
    plan[egress_id].search_index()?.uncompleted_alias.as_deref()
}

/// Updates `stored_list` with the `outputs` of a summary update. An open summary keeps its documents in each index
/// that `outputs` does not write to. Returns `None` if `stored_list` is corrupt.
pub fn update_open_documents(
    plan: &Plan,
    stored_list: &[u8],
    outputs: &[OutputRecord],
    status: SummaryStatus,
) -> Option<OpenDocumentUpdate> {
    let previous: Vec<OpenDocument> = match stored_list {
        [] => Vec::new(),
        _ => postcard::from_bytes(stored_list).ok()?,
    };
    let written: Vec<OpenDocument> = (outputs.iter())
        .filter_map(|output| Some((find_uncompleted_index(plan, output.egress_id)?, output.payload.key()?)))
        .collect();
    let (mut list, mut deletions) = (Vec::new(), Vec::new());
    for document @ (index, id) in previous {
        if status == SummaryStatus::Open && written.iter().all(|&(written_index, _)| written_index != index) {
            list.push(document);
        } else if !written.contains(&document) {
            let egress_id = plan.egress_ids().find(|&egress_id| find_uncompleted_index(plan, egress_id) == Some(index));
            deletions.extend(
                egress_id
                    .map(|egress_id| DocumentDeletion { egress_id, document_id: String::from_utf8_lossy(id).into() }),
            );
        }
    }
    if status == SummaryStatus::Open {
        list.extend(written);
    }
    let encoded_list = match list[..] {
        [] => Vec::new(),
        _ => postcard::to_vec(&list).ok()?,
    };
    Some(OpenDocumentUpdate { encoded_list, deletions })
}
