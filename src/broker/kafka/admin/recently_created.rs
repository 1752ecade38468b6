//! Tracks recently created topics. Metadata propagates asynchronously, so one broker may report a topic
//! as missing that another has already described.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::kafka::retry::{RETRY_BACKOFF, retry_while};
use crate::model::JobError;

/// For each topic name, the deadline until which the topic is assumed to exist.
#[derive(Default)]
pub struct RecentlyCreatedTopics(Mutex<HashMap<String, Instant>>);

impl RecentlyCreatedTopics {
    pub fn insert(&self, name: &str, timeout: Duration) {
        let (mut topics, now) = (self.0.lock(), Instant::now());
        topics.retain(|_, deadline| now < *deadline);
        topics.insert(name.to_owned(), now + timeout);
    }

    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// Repeats `request` while it reports a recently created topic as missing.
    pub fn retry_while_missing<T>(&self, request: impl FnMut() -> Result<T, JobError>) -> Result<T, JobError> {
        let is_recent = |name: &str| self.0.lock().get(name).is_some_and(|deadline| Instant::now() < *deadline);
        retry_while(
            RETRY_BACKOFF,
            request,
            |result| matches!(result, Err(JobError::MissingTopic(name)) if is_recent(name)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_recently_created_topics_are_retried() {
        let topics = RecentlyCreatedTopics::default();
        topics.insert("new", Duration::from_secs(60));
        topics.insert("deleted", Duration::from_secs(60));
        topics.remove("deleted");
        topics.insert("old", Duration::ZERO);
        for (name, is_found) in [("new", true), ("deleted", false), ("old", false), ("other", false)] {
            let missing = || Err(JobError::MissingTopic(name.into()));
            let mut responses = [missing(), missing(), Ok(())].into_iter();
            assert_eq!(topics.retry_while_missing(|| responses.next().unwrap()).is_ok(), is_found, "{name}");
        }
    }
}
