//! The information from a dead letter that the pipeline needs to replay it.

use serde::{Deserialize, Serialize};

use crate::model::EventOrigin;
use crate::pipeline::outbox_entry::SummaryStatus;
use crate::plan::{IngressId, Plan};

/// Marks a dead letter that contains an operation's input or summary, keyed by correlation id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperationOrigin<'a> {
    /// The uid of the operation.
    pub operation_uid: &'a str,
    /// Set if the dead letter contains the summary.
    pub summary_status: Option<SummaryStatus>,
    /// Distinguishes that summary from others with the same correlation id.
    pub instance_id: i64,
    /// `$kafka` as JSON, if the operation reads the key or headers, which the dead letter lacks.
    #[serde(with = "serde_bytes")]
    pub kafka_json: Option<&'a [u8]>,
}

/// Accompanies a replayed event through the pipeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayContext<'a> {
    /// The id of the dead letter.
    pub id: &'a str,
    pub origin: EventOrigin<'a>,
    /// The number of earlier replays of the event.
    pub replay_count: u32,
    pub first_processed_ms: i64,
    /// The targets that did not receive the event: a comma-separated list of `uid` or `uid#result_index`.
    pub undelivered: &'a str,
    /// Set only if a sink rejected the event: the uids in `undelivered` that received none of its results.
    pub unreached: Option<&'a str>,
    pub operation_origin: Option<OperationOrigin<'a>>,
    /// Whether to replay the event even if its summary is no longer stored.
    pub force: bool,
    /// The value before the user edited it for the replay. If the replay fails, the new dead letter contains this.
    #[serde(with = "serde_bytes")]
    pub original_value: Option<&'a [u8]>,
}

/// Returns the result indices that the `undelivered` list contains for `uid`.
pub fn parse_result_indices<'a>(undelivered: &'a str, uid: &'a str) -> impl Iterator<Item = usize> + 'a {
    find_suffixes(undelivered, uid).filter_map(|suffix| suffix.strip_prefix('#')?.parse().ok())
}

/// Returns the suffix after `uid` of each item of `list` that starts with it. A uid may contain commas.
fn find_suffixes<'a>(list: &'a str, uid: &'a str) -> impl Iterator<Item = &'a str> + 'a {
    let starts = std::iter::once(0).chain(list.match_indices(',').map(|(index, _)| index + 1));
    starts.filter_map(move |start| list[start..].strip_prefix(uid)?.split(',').next())
}

impl<'a> ReplayContext<'a> {
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        postcard::to_extend(self, buffer).expect("a replay is serializable");
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, String> {
        postcard::from_bytes(bytes).map_err(|error| format!("its replay context is corrupt ({error})"))
    }

    /// Whether egress `uid` receives the result at `result_index`, or any result if that is `None`.
    ///
    /// An egress that received nothing receives all results, because a fix may rename egresses or change results.
    pub fn targets_result(&self, uid: &str, result_index: Option<usize>) -> bool {
        self.targets_all_results(uid)
            || parse_result_indices(self.undelivered, uid)
                .any(|index| result_index.is_none_or(|requested| requested == index))
    }

    pub fn targets_all_results(&self, uid: &str) -> bool {
        self.unreached.is_none_or(|unreached| find_suffixes(unreached, uid).any(str::is_empty))
    }

    /// Returns the ingress that processes the replay, or the reason why `plan` cannot replay it.
    pub fn resolve_ingress(&self, plan: &Plan) -> Result<IngressId, String> {
        let describe_missing = |component: String| {
            format!(
                "the deployed version has no {component}; deploy a version that has one, or discard the dead letter"
            )
        };
        if plan.dead_letter_queue.is_none() {
            return Err(describe_missing("dead-letter queue".into()));
        }
        let uid = self.origin.ingress;
        let ingress = (plan.ingress_ids().find(|&id| plan[id].uid == uid))
            .or((plan.ingresses.len() == 1).then_some(IngressId::new(0)))
            .ok_or_else(|| describe_missing(format!("ingress {uid}")))?;
        let egresses = match self.operation_origin {
            None => &plan[ingress].egresses,
            Some(OperationOrigin { operation_uid: operation, .. }) => {
                let found = plan.operations.iter().find(|candidate| candidate.uid == operation);
                let found = found.ok_or_else(|| describe_missing(format!("operation {operation}")))?;
                &found.egresses
            }
        };
        if self.unreached.is_some() {
            // Counts the comma-separated parts of `undelivered` that name one of `egresses`. Uids may contain commas.
            let routable_counts = plan.egress_uids(egresses).map(|uid| {
                let commas = uid.matches(',').count();
                parse_result_indices(self.undelivered, uid).count() * (commas + 1)
            });
            if routable_counts.sum::<usize>() < self.undelivered.split(',').count() {
                return Err(describe_missing(format!("route to all of {}", self.undelivered)));
            }
        }
        Ok(ingress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replay_targets_only_undelivered_results() {
        for (undelivered, unreached, uid, result_index, expected) in [
            ("E1,E2", None, "renamed", Some(3), true),
            ("E1#0", Some("E1"), "E1", Some(1), true),
            ("E1#0", Some("E1"), "E", None, false),
            ("E10#0", Some("E10"), "E1", None, false),
            ("E1#1,E1#12", Some(""), "E1", Some(12), true),
            ("E1#1,E1#12", Some(""), "E1", Some(2), false),
            ("E1#1", Some(""), "E1", None, true),
            ("A#0,a,b#2", Some("A"), "a,b", Some(2), true),
            ("A#0,a,b#2", Some("A"), "a", None, false),
        ] {
            let replay = ReplayContext { undelivered, unreached, ..ReplayContext::default() };
            assert_eq!(replay.targets_result(uid, result_index), expected, "{undelivered} {uid}");
        }
    }
}
