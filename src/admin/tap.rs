//! Samples the events that a job has just committed. A tap reads the topics independently of the job, so
//! it adds no cost to the workers, and covers the partitions of all servers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::Admin;
use crate::api::ApiError;
use crate::broker::{OffsetSpec, read_ranges};
use crate::local::{TapSample, TapSampler};
use crate::model::{JobError, Topic, TopicPartition};
use crate::pipeline::PipelineInput;
use crate::plan::{IngressId, OperationId, Plan};
use crate::processors::records::split_summary_key;
use crate::registry::{App, CommandRejection, Registry};
use crate::runtime::SubTopology;
use crate::supervisor::Supervisor;

/// The maximum number of offsets that one poll reads from a partition.
const MAX_POLL_OFFSETS: i64 = 1000;

pub struct Tap {
    supervisor: Arc<Supervisor>,
    registry: Arc<Registry>,
    uid: String,
    app: Arc<App>,
    plan: Arc<Plan>,
    sampler: TapSampler,
    /// The end offsets of the previous poll.
    last_offsets: HashMap<TopicPartition, i64>,
    /// The rate and the capacity of a token bucket, in which each sample costs one token.
    samples_per_second: f64,
    tokens: f64,
    refilled_at: Instant,
}

/// The offsets of one topic that were committed since the previous poll.
struct UnreadRanges {
    topic: Topic,
    /// `None` for the changelog.
    ingress_id: Option<IngressId>,
    by_partition: Vec<Range<i64>>,
}

fn create_sampler(supervisor: &Supervisor, app: &App, uid: &str) -> Result<(Arc<Plan>, TapSampler), ApiError> {
    app.require_deployment()?;
    let plan = supervisor.get_deployed_plan(app)?;
    let sampler = TapSampler::new(&plan, &app.name, uid).map_err(ApiError::invalid)?;
    Ok((plan, sampler))
}

impl Admin {
    /// Samples what the job commits at the ingress, operation or egress `uid` after this call.
    pub fn open_tap(&self, app: Arc<App>, uid: &str, samples_per_second: u32) -> Result<Tap, ApiError> {
        let (plan, sampler) = create_sampler(&self.supervisor, &app, uid)?;
        let mut tap = Tap {
            supervisor: self.supervisor.clone(),
            registry: self.registry.clone(),
            uid: uid.into(),
            app,
            plan,
            sampler,
            last_offsets: HashMap::new(),
            samples_per_second: samples_per_second.into(),
            tokens: samples_per_second.into(),
            refilled_at: Instant::now(),
        };
        tap.advance_offsets()?;
        Ok(tap)
    }
}

impl Tap {
    /// Calls `on_sample` with samples that are evenly spaced over the events since the previous poll.
    pub fn poll(&mut self, mut on_sample: impl FnMut(TapSample) -> Result<(), ApiError>) -> Result<(), ApiError> {
        self.refresh_deployment()?;
        let new_tokens = self.samples_per_second * self.refilled_at.elapsed().as_secs_f64();
        self.tokens = self.samples_per_second.min(self.tokens + new_tokens);
        self.refilled_at = Instant::now();
        if self.tokens < 1.0 {
            return Ok(());
        }
        let unread_topics = self.advance_offsets()?;
        let ranges = unread_topics.iter().flat_map(|unread| &unread.by_partition);
        let offset_count: i64 = ranges.map(|range| (range.end - range.start).max(0)).sum();
        let (sampling_ratio, mut samples_due) = (self.tokens.floor() / offset_count as f64, 1.0);
        let (operation_ids, server) = (self.map_sampled_operations(), &self.supervisor.server);
        let now_ms = jiff::Timestamp::now().as_millisecond();
        for mut unread in unread_topics {
            read_ranges(&*server.broker, &unread.topic, &mut unread.by_partition, |event| {
                samples_due += sampling_ratio;
                let sample = match unread.ingress_id {
                    _ if samples_due < 1.0 || self.tokens < 1.0 => None,
                    Some(ingress_id) => {
                        let input = PipelineInput {
                            topic_id: &unread.topic.id,
                            ..PipelineInput::new(ingress_id, event, now_ms)
                        };
                        server.settings.schema_resolver.load_schema(&mut self.sampler.pipeline, &input)?;
                        self.sampler.sample_event(&input)
                    }
                    None => event.record.key.and_then(|key| {
                        let (namespace_id, correlation_id) = split_summary_key(key)?;
                        let operation_id = *operation_ids.get(&namespace_id)?;
                        (self.sampler).sample_summary(operation_id, correlation_id, event.record.value?, now_ms)
                    }),
                };
                sample.map_or(Ok(()), |sample| {
                    samples_due -= 1.0;
                    self.tokens -= 1.0;
                    on_sample(sample)
                })
            })?;
        }
        Ok(())
    }

    fn refresh_deployment(&mut self) -> Result<(), ApiError> {
        let app = (self.registry.get_cached_app(&self.app.name))
            .ok_or_else(|| CommandRejection::NoSuchApp(self.app.name.clone()))?;
        app.require_deployment()?;
        if (&app.id, app.epoch) != (&self.app.id, self.app.epoch) {
            (self.plan, self.sampler) = create_sampler(&self.supervisor, &app, &self.uid)?;
            self.app = app;
        }
        Ok(())
    }

    /// Maps the state namespace of each operation whose summaries are sampled to that operation.
    fn map_sampled_operations(&self) -> HashMap<u32, OperationId> {
        (self.plan.operation_ids())
            .filter(|&id| self.sampler.samples_operation(id))
            .map(|id| (self.app.state_namespaces.by_uid[&self.plan[id].uid].id, id))
            .collect()
    }

    /// Moves `last_offsets` to the job's committed offsets, and returns the ranges in between.
    fn advance_offsets(&mut self) -> Result<Vec<UnreadRanges>, JobError> {
        let (server, broker) = (&self.supervisor.server, &*self.supervisor.server.broker);
        let ingest = SubTopology::for_ingest(&server.settings.cluster, &self.app, &self.plan).resolve_topics(broker)?;
        let committed_offsets = ingest.fetch_committed_offsets(broker)?;
        let mut end_offsets: HashMap<_, _> = ingest.input_partitions().into_iter().zip(committed_offsets).collect();
        let mut topics = Vec::new();
        for topic in ingest.inputs {
            let ingress_id = self.plan.find_ingress(&topic.name);

            if ingress_id.is_some_and(|id| self.sampler.samples_ingress(id)) {
                topics.push((topic, ingress_id));
            }
        }
        if !self.map_sampled_operations().is_empty() {
            let names = server.internal_names(&self.app);
            let changelog = broker.describe_topic(&names.changelog_topic(self.app.state_namespaces.generation))?;
            let partitions = Vec::from_iter(changelog.all_partitions());
            let offsets = broker.list_offsets(&partitions, OffsetSpec::LastStable)?;
            end_offsets.extend(partitions.into_iter().zip(offsets));
            topics.push((changelog, None));
        }
        let unread_topics = topics.into_iter().map(|(topic, ingress_id)| {
            let ranges = topic.all_partitions().map(|partition| {
                // A partition that the ingress's `partitions` excludes always has an empty range.
                let end = end_offsets.get(&partition).copied().unwrap_or(0);
                let start = self.last_offsets.insert(partition, end).unwrap_or(end);
                start.max(end - MAX_POLL_OFFSETS)..end
            });
            UnreadRanges { by_partition: ranges.collect(), topic, ingress_id }
        });
        Ok(unread_topics.collect())
    }
}
