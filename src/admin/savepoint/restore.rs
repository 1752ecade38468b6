//! Loads a savepoint into a new generation of state topics, and then switches the job to it.

use std::path::{Component, Path, PathBuf};

use crate::admin::Admin;
use crate::admin::deploy::{DeployKind, DeployRequest, parse_offset_spec};
use crate::api::{ApiError, RestoreQuery, RestoreResponse};
use crate::broker::{OffsetSpec, ProduceError};
use crate::format::record_batch::WireRecord;
use crate::model::{JobError, Record, Topic};
use crate::plan::Plan;
use crate::processors::records::split_summary_key;
use crate::registry::{App, DeployCommand, InvalidatedReplays, StateNamespaces, TopicOffsets};
use crate::state::savepoint::{InvalidSavepoint, SavepointReader};

impl From<InvalidSavepoint> for ApiError {
    fn from(error: InvalidSavepoint) -> Self {
        Self::invalid(error)
    }
}

/// Joins `location` to `directory`, and rejects a path or symlink that leaves it. The error does not
/// reveal which files exist outside.
fn resolve_within(directory: &Path, location: &Path) -> Result<PathBuf, ApiError> {
    let path = directory.join(location);
    let root = directory.canonicalize().unwrap_or_else(|_| directory.into());
    let relative_path = path.strip_prefix(directory).or(path.strip_prefix(&root));
    let is_inside = relative_path.is_ok_and(|relative_path| {
        let ancestors = relative_path.ancestors().map(|ancestor| root.join(ancestor));
        relative_path.components().all(|component| matches!(component, Component::Normal(_)))
            && (ancestors.filter(|ancestor| ancestor.is_symlink()))
                .all(|symlink| symlink.canonicalize().is_ok_and(|target| target.starts_with(&root)))
    });
    if !is_inside {
        return Err(ApiError::invalid(format!(
            "{location:?} is outside the server's `savepointDirectory`; copy the file into {}",
            directory.display()
        )));
    }
    Ok(path)
}

impl Admin {
    /// Runs the deployed version from a savepoint, or the latest version if none is deployed.
    pub fn restore_savepoint(&self, query: &RestoreQuery) -> Result<RestoreResponse, ApiError> {
        let app = self.registry.get_app(&query.name)?;
        let version = app.get_current_version()?;
        let plan = self.get_plan(&app, version)?;
        let target = query.to.as_deref().map(parse_offset_spec).transpose()?;
        let mut savepoint = SavepointReader::open(&resolve_within(&self.savepoint_directory, &query.location)?)?;
        let request = DeployRequest {
            kind: DeployKind::Restore,
            name: &app.name,
            app: Some(&app),
            plan: &plan,
            drop_state: query.drop_state,
        };
        let mut unknown_topics = Vec::new();
        let outcome = self.execute_deploy(&request, |command| {
            command.version = version;
            command.start_offsets = savepoint.header.start_offsets.clone();
            for topic in self.list_input_topics(&plan)? {
                if command.start_offsets.get(&topic.name).is_none_or(|start| start.topic_id != topic.id) {
                    let start = self.resolve_unknown_topic_start(&topic, target)?;
                    command.start_offsets.insert(topic.name.clone(), start);
                    unknown_topics.push(topic.name);
                }
            }
            self.load_savepoint(&app, &plan, &mut savepoint, command)?;
            Ok(app.clone())
        })?;
        Ok(RestoreResponse {
            app: savepoint.header.app,
            version: savepoint.header.version,
            taken_at: savepoint.header.taken_at,
            unknown_topics,
            dropped_state: outcome.dropped_state,
            job: self.wait_for_job(&query.name)?,
        })
    }

    /// Resolves the start offsets of a topic whose id is not in the savepoint. `target` is required unless the topic
    /// is empty, since it may be a copy whose events the summaries already include.
    fn resolve_unknown_topic_start(&self, topic: &Topic, target: Option<OffsetSpec>) -> Result<TopicOffsets, ApiError> {
        let partitions = Vec::from_iter(topic.all_partitions());
        let offsets = self.broker.list_offsets(&partitions, target.unwrap_or(OffsetSpec::Earliest))?;
        if target.is_none() && offsets != self.broker.list_offsets(&partitions, OffsetSpec::LastStable)? {
            return Err(ApiError::invalid(format!(
                "{:?} is not the topic that the savepoint was taken on, and may contain events that were \
                 processed before; specify the start offsets with --to=earliest, latest or a timestamp",
                topic.name
            )));
        }
        Ok(TopicOffsets::new(topic, partitions.iter().zip(offsets)))
    }

    /// Writes the savepoint's records to the job's internal topics, and makes `command` refer to them.
    fn load_savepoint(
        &self,
        app: &App,
        plan: &Plan,
        savepoint: &mut SavepointReader,
        command: &mut DeployCommand,
    ) -> Result<(), ApiError> {
        let header = savepoint.header.clone();
        let is_same_job = header.jid == app.id;
        command.state_namespaces = Some(StateNamespaces {
            generation: StateNamespaces::with_random_generation().generation,
            ..header.state_namespaces
        });
        command.check_dropped_state(app)?;
        if plan.operations.is_empty() {
            // Skips the section of summaries.
            savepoint.read_section(|_, _| Ok::<_, InvalidSavepoint>(()))?;
        } else {
            if is_same_job {
                let invalidated_replays =
                    InvalidatedReplays { savepoint_time_ms: header.taken_at.as_millisecond(), epoch: app.epoch };
                command.invalidated_replays.insert(header.invalidated_replays).push(invalidated_replays);
            }
            let namespaces = command.resolve_state_namespaces(app);
            let changelog = self.ensure_state_topics(app, plan, namespaces.generation)?;
            self.load_summaries(&changelog, &namespaces, savepoint)
                .inspect_err(|_| self.delete_state_topics(app, namespaces.generation))?;
        }
        // The job that took the savepoint still has its pending retries in its retry topics.
        if !is_same_job {
            for delay_ms in header.retry_delays_ms {
                self.load_retries(self.ensure_retry_topic(app, plan, delay_ms)?, savepoint)?;
                command.retry_delays.active.insert(delay_ms);
            }
        }
        Ok(())
    }

    /// Skips the summaries that belong to none of `namespaces`.
    fn load_summaries(
        &self,
        changelog: &Topic,
        namespaces: &StateNamespaces,
        savepoint: &mut SavepointReader,
    ) -> Result<(), ApiError> {
        let namespace_ids = Vec::from_iter(namespaces.by_uid.values().map(|namespace| namespace.id));
        let mut producer = self.broker.create_producer(std::slice::from_ref(changelog))?;
        savepoint.read_section(|key, summary| {
            if let Some((namespace_id, correlation_id)) = split_summary_key(key)
                && namespace_ids.contains(&namespace_id)
            {
                let record = Record { key: Some(key), value: Some(summary), ..Record::default() };
                let partition = changelog.compute_partition(Some(correlation_id.as_bytes()), 0);
                producer.send(0, partition, &record).map_err(ProduceError::into_job_error)?;
            }
            Ok::<_, ApiError>(())
        })?;
        Ok(producer.flush().map_err(ProduceError::into_job_error)?)
    }

    /// Writes the savepoint's next section to `retry_topic`.
    fn load_retries(&self, retry_topic: Topic, savepoint: &mut SavepointReader) -> Result<(), ApiError> {
        let mut producer = self.broker.create_producer(&[retry_topic])?;
        savepoint.read_section(|_, encoded| {
            let record: WireRecord = postcard::from_bytes(encoded)
                .map_err(|error| JobError::Corrupt(format!("cannot decode a request in the savepoint: {error}")))?;
            record.with_record(|record| producer.send(0, 0, record)).map_err(ProduceError::into_job_error)?;
            Ok::<_, ApiError>(())
        })?;
        Ok(producer.flush().map_err(ProduceError::into_job_error)?)
    }
}
