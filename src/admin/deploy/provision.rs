//! Creates the topics that a plan names, and creates and deletes a job's internal topics.

use std::collections::BTreeSet;
use std::panic::resume_unwind;

use crate::admin::Admin;
use crate::model::{JobError, Retention, Topic, TopicSpec};
use crate::plan::Plan;
use crate::registry::{App, RetryDelayUpdate, RetryTopicUsage};
use crate::runtime::{IngressSources, SubTopology};

/// Creating a topic mostly waits for metadata to propagate, so several are created in parallel.
const MAX_CONCURRENT_CREATIONS: usize = 32;

impl Admin {
    /// The existing topics that the plan's ingresses name or match.
    pub fn list_input_topics(&self, plan: &Plan) -> Result<Vec<Topic>, JobError> {
        IngressSources::new(&self.cluster, plan).describe_existing_topics(&*self.broker)
    }

    /// Whether `topic` is an internal topic of any app, such as its changelog.
    pub fn is_job_internal_topic(&self, topic: &str) -> bool {
        let is_owner = |app: &App| topic.starts_with(&self.server.internal_names(app).topic_prefix());
        topic.starts_with(&self.cluster) && self.registry.list_cached_apps().iter().any(|app| is_owner(app))
    }

    /// The topics that [`Self::create_missing_topics`] would create.
    pub(super) fn list_missing_topics(&self, plan: &Plan) -> Result<Vec<String>, JobError> {
        let mut missing_topics = Vec::new();
        for name in BTreeSet::from_iter(plan.input_topics().chain(plan.output_topics())) {
            match self.broker.describe_topic(name) {
                Err(JobError::MissingTopic(_)) if self.topic_defaults.auto_create => {
                    missing_topics.push(name.to_owned())
                }
                result => _ = result?,
            }
        }
        Ok(missing_topics)
    }

    /// Returns the names of the input and output topics that it created.
    pub(super) fn create_missing_topics(&self, plan: &Plan) -> Result<Vec<String>, JobError> {
        let names = Vec::from_iter(plan.input_topics().chain(plan.output_topics()));
        match self.broker.describe_topics(&names) {
            Err(JobError::MissingTopic(_)) if self.topic_defaults.auto_create => {}
            Err(JobError::MissingTopic(name)) => {
                return Err(JobError::Misconfigured(format!(
                    "topic {name:?} does not exist, and `topics.create` is off; create it first"
                )));
            }
            result => return result.map(|_| Vec::new()),
        }
        let dead_letter_topic =
            plan.egresses.iter().find(|egress| egress.is_dead_letter_queue).and_then(|egress| egress.topic());
        let create_if_missing = |name: &str| {
            let mut spec = self.topic_defaults.build_spec(name);
            if dead_letter_topic == Some(name) {
                spec.retention = Retention::Unlimited;
            }
            let (_, is_created) = self.broker.ensure_topic(&spec)?;
            Ok::<_, JobError>(is_created.then_some(spec.name))
        };
        let mut created_topics = Vec::new();
        for chunk in names.chunks(MAX_CONCURRENT_CREATIONS) {
            std::thread::scope(|scope| {
                for thread in Vec::from_iter(chunk.iter().map(|name| scope.spawn(|| create_if_missing(name)))) {
                    created_topics.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
                }
                Ok::<_, JobError>(())
            })?;
        }
        Ok(created_topics)
    }

    pub(in crate::admin) fn ensure_internal_topic(
        &self,
        name: &str,
        retention: Retention,
        partition_count: Option<i32>,
    ) -> Result<Topic, JobError> {
        let spec = TopicSpec { retention, partition_count, ..self.topic_defaults.build_spec(name) };
        Ok(self.broker.ensure_topic(&spec)?.0)
    }

    /// Returns the changelog. Its partition count is at least that of the largest input topic at creation,
    /// and never changes, since it determines the partition of each summary.
    pub(in crate::admin) fn ensure_state_topics(
        &self,
        app: &App,
        plan: &Plan,
        generation: u32,
    ) -> Result<Topic, JobError> {
        let names = self.server.internal_names(app);
        let input_partition_counts = self.list_input_topics(plan)?.into_iter().map(|topic| topic.partition_count);
        let partition_count = input_partition_counts.max().max(self.topic_defaults.partition_count);
        let changelog =
            self.ensure_internal_topic(&names.changelog_topic(generation), Retention::Compacted, partition_count)?;
        let outbox = plan.needs_outbox().then(|| names.outbox_topic());
        for name in [names.repartition_topic(generation)].into_iter().chain(outbox) {
            self.ensure_internal_topic(&name, Retention::Unlimited, Some(changelog.partition_count))?;
        }
        Ok(changelog)
    }

    pub(in crate::admin) fn ensure_retry_topic(
        &self,
        app: &App,
        plan: &Plan,
        delay_ms: i64,
    ) -> Result<Topic, JobError> {
        let defaults = self.topic_defaults.build_spec(&self.server.internal_names(app).retry_topic(delay_ms));
        let spec = TopicSpec {
            partition_count: Some(1),
            retention: Retention::Unlimited,
            // A retry record contains both the request and its source event.
            max_record_bytes: defaults.max_record_bytes + plan.limits.event_bytes,
            ..defaults
        };
        Ok(self.broker.ensure_topic(&spec)?.0)
    }

    /// Creates the retry topics that the job needs with `plan`. Adds to `delays` those that `plan` writes,
    /// and those that earlier versions wrote and that are now drained.
    pub(super) fn ensure_retry_topics(
        &self,
        app: &App,
        plan: &Plan,
        delays: &mut RetryDelayUpdate,
    ) -> Result<(), JobError> {
        let broker = &*self.broker;
        delays.active.extend(plan.retry_delays_ms());
        for delay_ms in (app.retry_topics.list_delays(RetryTopicUsage::Draining)).chain(plan.retry_delays_ms()) {
            self.ensure_retry_topic(app, plan, delay_ms)?;
            if !delays.active.contains(&delay_ms) {
                let retry_topology = SubTopology::for_retry(&self.cluster, app, delay_ms).resolve_topics(broker)?;
                if retry_topology.has_committed_up_to(broker, &retry_topology.fetch_end_offsets(broker)?)? {
                    delays.drained.insert(delay_ms);
                }
            }
        }
        Ok(())
    }

    pub(in crate::admin) fn delete_state_topics(&self, app: &App, generation: u32) {
        let names = self.server.internal_names(app);
        self.delete_unused_topics([names.repartition_topic(generation), names.changelog_topic(generation)]);
    }

    /// Logs failures instead of returning them, since the operation has already taken effect.
    pub(in crate::admin) fn delete_unused_topics(&self, names: impl IntoIterator<Item = String>) {
        for name in names {
            match self.broker.delete_topic(&name) {
                Ok(()) | Err(JobError::MissingTopic(_)) => {}
                Err(error) => tracing::warn!("cannot delete the unused topic {name:?}: {error}"),
            }
        }
    }
}
