//! The namespaces under which an app's operations store their summaries. No I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The fingerprints of an app version's operations, keyed by uid.
pub type OperationFingerprints = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateNamespaces {
    /// Part of the names of the state topics.
    pub generation: u32,
    /// Keyed by operation uid.
    #[serde(rename = "kept")]
    pub by_uid: BTreeMap<String, StateNamespace>,
    /// The highest namespace id assigned so far.
    #[serde(rename = "count")]
    pub last_id: u32,
}

/// The state of one operation. It survives deploys as long as the uid and fingerprint are unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateNamespace {
    #[serde(rename = "number")]
    pub id: u32,
    pub fingerprint: String,
}

impl StateNamespaces {
    /// Returns empty namespaces whose state topics have never been used.
    pub fn with_random_generation() -> Self {
        Self { generation: uuid::Uuid::new_v4().as_fields().0, ..Self::default() }
    }

    /// Returns the uids whose state a deploy of `operations` would drop.
    pub fn find_dropped_uids(&self, operations: &OperationFingerprints) -> Vec<String> {
        let dropped =
            self.by_uid.iter().filter(|(uid, namespace)| operations.get(*uid) != Some(&namespace.fingerprint));
        dropped.map(|(uid, _)| uid.clone()).collect()
    }

    /// If all state is dropped, the generation is incremented: new topics avoid a tombstone per summary.
    pub fn apply_deploy(mut self, operations: &OperationFingerprints) -> Self {
        let dropped = self.find_dropped_uids(operations);
        if !dropped.is_empty() && dropped.len() == self.by_uid.len() {
            self.generation = self.generation.wrapping_add(1);
        }
        self.by_uid.retain(|uid, _| !dropped.contains(uid));
        for (uid, fingerprint) in operations {
            self.by_uid.entry(uid.clone()).or_insert_with(|| {
                self.last_id += 1;
                StateNamespace { id: self.last_id, fingerprint: fingerprint.clone() }
            });
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespace_is_kept_while_uid_and_fingerprint_match() {
        let mut namespaces = StateNamespaces::default();
        for (operations, dropped, ids, generation) in [
            (&[("a", "x"), ("b", "x")][..], &[][..], &[1, 2][..], 0),
            (&[("a", "x"), ("b", "x"), ("c", "x")], &[], &[1, 2, 3], 0),
            (&[("a", "y"), ("b", "x")], &["a", "c"], &[4, 2], 0),
            (&[("b", "x"), ("c", "x")], &["a"], &[2, 5], 0),
            (&[], &["b", "c"], &[], 1),
            (&[("b", "x")], &[], &[6], 1),
        ] {
            let operations = operations.iter().map(|&(uid, fingerprint)| (uid.into(), fingerprint.into())).collect();
            assert_eq!(namespaces.find_dropped_uids(&operations), dropped);
            namespaces = namespaces.apply_deploy(&operations);
            assert_eq!(Vec::from_iter(namespaces.by_uid.values().map(|namespace| namespace.id)), ids);
            assert_eq!(namespaces.generation, generation);
        }
    }
}
