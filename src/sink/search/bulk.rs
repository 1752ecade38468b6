//! The state machine of a bulk write: builds each request, and requeues actions according to the response. No I/O.

use std::collections::HashSet;

use jslt::json::write_string;

use super::classify::{BulkItemClass, BulkResponseClass};
use crate::pipeline::SinkRejection;

/// The approximate size of an action line, excluding the index name and id.
const ACTION_BYTES: usize = 100;

pub struct BulkAction<'a> {
    pub index: &'a str,
    pub id: &'a str,
    /// `None` for a delete.
    pub body: Option<&'a [u8]>,
    pub version: Option<i64>,
    /// Whether a version conflict is retried with the stored document's version.
    pub retry_on_conflict: bool,
}

#[derive(Default)]
pub struct BulkOperation<'a> {
    actions: Vec<BulkAction<'a>>,
    /// Indexes into `actions`, in send order.
    pending: Vec<usize>,
    last_request_action_count: usize,
    last_request_bytes: usize,
    /// Limits the actions per request while a rejected request is bisected.
    max_actions: Option<usize>,
    /// Each rejection with its index into `actions`.
    pub rejected: Vec<(usize, SinkRejection)>,
    /// The concrete indices that were written, each with the indexes into `actions` that it stores.
    pub stored: Vec<(String, Vec<usize>)>,
}

/// The result of one request.
#[derive(Debug, PartialEq, Eq)]
pub struct BulkProgress {
    pub has_progress: bool,
    /// If set, the caller backs off before the next request.
    pub retry_cause: Option<String>,
}

impl BulkAction<'_> {
    fn size_bytes(&self) -> usize {
        ACTION_BYTES + self.index.len() + self.id.len() + self.body.map_or(0, <[u8]>::len)
    }

    fn append_to(&self, request_body: &mut Vec<u8>) {
        request_body.extend_from_slice(match self.body {
            Some(_) => br#"{"index":{"_index":"#,
            None => br#"{"delete":{"_index":"#,
        });
        write_string(self.index, request_body);
        request_body.extend_from_slice(br#","_id":"#);
        write_string(self.id, request_body);
        if let Some(version) = self.version {
            request_body.extend_from_slice(br#","version_type":"external_gte","version":"#);
            request_body.extend_from_slice(itoa::Buffer::new().format(version).as_bytes());
        }
        request_body.extend_from_slice(b"}}\n");
        if let Some(document) = self.body {
            request_body.extend_from_slice(document);
            request_body.push(b'\n');
        }
    }
}

impl<'a> BulkOperation<'a> {
    pub fn new(actions: Vec<BulkAction<'a>>) -> Self {
        Self { pending: (0..actions.len()).collect(), actions, ..Self::default() }
    }

    /// Returns the next body and its action count. Only a single action may exceed `max_bytes`.
    pub fn next_request(&mut self, max_bytes: usize) -> Option<(Vec<u8>, usize)> {
        let actions = self.pending.iter().map(|&action_index| &self.actions[action_index]);
        let (mut count, mut size) = (0, 0);
        for action in actions.clone().take(self.max_actions.unwrap_or(usize::MAX)) {
            if count > 0 && size + action.size_bytes() > max_bytes {
                break;
            }
            (count, size) = (count + 1, size + action.size_bytes());
        }
        let mut body = Vec::with_capacity(size);
        actions.take(count).for_each(|action| action.append_to(&mut body));
        (self.last_request_action_count, self.last_request_bytes) = (count, size);
        (count > 0).then_some((body, count))
    }

    /// Applies the response to the last request. Lowers `max_bytes` if the request was too large.
    pub fn handle_response(&mut self, class: BulkResponseClass, max_bytes: &mut usize) -> BulkProgress {
        let (count, size) = (self.last_request_action_count, self.last_request_bytes);
        let retry_cause = match class {
            BulkResponseClass::Items(classes) => return self.handle_items(classes),
            BulkResponseClass::Bisect(rejection) if count == 1 => {
                self.max_actions = None;
                return self.handle_items(vec![BulkItemClass::Rejected(rejection)]);
            }
            BulkResponseClass::Bisect(SinkRejection::DocumentTooLarge) => {
                *max_bytes = size / 2;
                None
            }
            BulkResponseClass::Bisect(_) => {
                self.max_actions = Some(count / 2);
                None
            }
            BulkResponseClass::Retry(cause) => Some(cause),
        };
        BulkProgress { has_progress: false, retry_cause }
    }

    fn handle_items(&mut self, classes: Vec<BulkItemClass>) -> BulkProgress {
        let sent: Vec<_> = self.pending.drain(..classes.len()).collect();
        let overwritten = self.find_overwritten(&sent, &classes);
        let (mut retries, mut retried_ids) = (Vec::new(), HashSet::new());
        let mut retry_cause = None;
        for (&action_index, class) in sent.iter().zip(classes) {
            let action = &mut self.actions[action_index];
            let id = (action.index, action.id);
            match class {
                // A failed delete is not a record error.
                BulkItemClass::Rejected(rejection) if action.body.is_none() => {
                    retry_cause.get_or_insert(format!("a delete failed: {rejection}"));
                }
                BulkItemClass::Rejected(rejection) => {
                    self.rejected.push((action_index, rejection));
                    continue;
                }
                BulkItemClass::Retry(cause) => _ = retry_cause.get_or_insert(cause),
                BulkItemClass::VersionConflict { current, .. }
                    if action.retry_on_conflict && !overwritten.contains(&action_index) =>
                {
                    action.version = Some(current);
                }
                // An earlier action for this id is being retried, so this one must be repeated after it.
                _ if retried_ids.contains(&id) => {}
                BulkItemClass::Stored(index) | BulkItemClass::VersionConflict { index, .. } => {
                    match self.stored.iter_mut().find(|(name, _)| name == index) {
                        Some((_, action_indices)) => action_indices.push(action_index),
                        None => self.stored.push((index.to_owned(), vec![action_index])),
                    }
                    continue;
                }
            }
            retried_ids.insert(id);
            retries.push(action_index);
        }
        let has_progress = retries.len() < sent.len();
        self.pending.splice(..0, retries);
        BulkProgress { has_progress, retry_cause }
    }

    /// Returns the conflicting actions whose id a later action in the same request has written.
    fn find_overwritten(&self, sent: &[usize], classes: &[BulkItemClass]) -> HashSet<usize> {
        let (mut stored_ids, mut overwritten) = (HashSet::new(), HashSet::new());
        let first_conflict = classes.iter().position(|class| matches!(class, BulkItemClass::VersionConflict { .. }));
        for (&action_index, class) in sent.iter().zip(classes).skip(first_conflict.unwrap_or(sent.len())).rev() {
            let id = (self.actions[action_index].index, self.actions[action_index].id);
            match class {
                BulkItemClass::Stored(_) => _ = stored_ids.insert(id),
                BulkItemClass::VersionConflict { .. } if stored_ids.contains(&id) => {
                    _ = overwritten.insert(action_index)
                }
                _ => {}
            }
        }
        overwritten
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::Value;

    use super::*;

    type StoredDocuments = HashMap<String, (i64, u64)>;

    /// A mock server with external versions and a request size limit. It rejects every seventh document and
    /// any request that contains document 50, throttles at random, and drops some responses.
    fn simulate_server(
        documents: &mut StoredDocuments,
        body: &[u8],
        random: &mut fastrand::Rng,
    ) -> BulkResponseClass<'static> {
        let lines = serde_json::Deserializer::from_slice(body).into_iter();
        let lines: Vec<Value> = lines.map(Result::unwrap).collect();
        if body.len() > 3000 {
            return BulkResponseClass::Bisect(SinkRejection::DocumentTooLarge);
        } else if lines.contains(&50.into()) {
            return BulkResponseClass::Bisect(SinkRejection::NotAnObject);
        }
        let classes = lines.chunks(2).map(|pair| {
            let (action, source) = (&pair[0]["index"], pair[1].as_u64().unwrap());
            let version = action["version"].as_i64().unwrap();
            let entry = documents.entry(action["_id"].as_str().unwrap().into()).or_default();
            if random.u8(..8) == 0 {
                BulkItemClass::Retry("throttled".into())
            } else if source % 7 == 0 {
                BulkItemClass::Rejected(SinkRejection::NotAnObject)
            } else if version < entry.0 {
                BulkItemClass::VersionConflict { index: "i", current: entry.0 }
            } else {
                *entry = (version, source);
                BulkItemClass::Stored("i")
            }
        });
        let classes = classes.collect();
        match random.u8(..8) {
            0 => BulkResponseClass::Retry("timed out".into()),
            _ => BulkResponseClass::Items(classes),
        }
    }

    #[test]
    fn last_valid_write_wins_despite_server_failures() {
        let sources: Vec<_> = (0..100).map(|number| number.to_string()).collect();
        let is_invalid = |number: &usize| number.is_multiple_of(7) || *number == 50;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ids: Vec<_> = (0..100).map(|_| format!("\"{}\n", random.u8(..12))).collect();
            let actions = ids.iter().zip(&sources).map(|(id, source)| BulkAction {
                index: "i-write",
                id,
                body: Some(source.as_bytes()),
                version: Some(random.i64(0..20)),
                retry_on_conflict: true,
            });
            let (mut bulk, mut documents, mut max_bytes) =
                (BulkOperation::new(actions.collect()), StoredDocuments::new(), usize::MAX);
            let mut request_count = 0;
            while let Some((body, _)) = bulk.next_request(max_bytes) {
                bulk.handle_response(simulate_server(&mut documents, &body, &mut random), &mut max_bytes);
                request_count += 1;
                assert!(request_count < 500, "seed {seed}");
            }

            let valid = (0..100).filter(|number| !is_invalid(number));
            let last: HashMap<_, _> = valid.clone().map(|number| (&ids[number], number)).collect();
            for (id, number) in last {
                assert_eq!(documents[id].1, number as u64, "seed {seed}");
            }
            let mut rejected: Vec<_> = bulk.rejected.iter().map(|(action_index, _)| *action_index).collect();
            rejected.sort();
            assert_eq!(rejected, Vec::from_iter((0..100).filter(is_invalid)), "seed {seed}");
            assert_eq!(bulk.stored[0].1.len(), valid.count(), "seed {seed}");
        }
    }
}
